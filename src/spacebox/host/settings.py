"""Every setting, declared once: each is a SPACE_* variable and a key in SPACE_HOME/config.toml."""

import difflib
import math
import os
import pwd
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from decimal import Decimal
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from spacebox.model import limits
from spacebox.model.errors import excerpt, invalid
from spacebox.model.shapes import RUNTIME_SPELLINGS, RuntimeName, Size

T = TypeVar("T")

# What a web page or a word processor puts where one sees a space, or nothing.
_ODD_SPACE = re.compile(r"[\u00a0\u2000-\u200b\u202f\u2060\u3000\ufeff]")
_CURLY_QUOTE = re.compile(r"[\u2018-\u201e]")


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def url(self) -> str:
        """Where a client on this host finds it."""
        return f"http://{Address({'0.0.0.0': '127.0.0.1', '::': '::1'}.get(self.host, self.host), self.port)}"


def _address(text: str) -> Address:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]+)):([0-9]{1,5})", text)
    if not match or int(match[3]) > 65535:
        raise ValueError("HOST:PORT, such as 127.0.0.1:8080")
    return Address(match[1] or match[2], int(match[3]))


def _url(text: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text, re.IGNORECASE):
        raise ValueError("an address that starts with http:// or https://")
    try:
        urlsplit(text).port  # noqa: B018 (reading it checks it)
    except ValueError:
        raise ValueError("an address with a valid port") from None
    return text.rstrip("/")


def _token(text: str) -> str:
    if not re.fullmatch(r"[!-~]+", text):
        raise ValueError("printable ASCII with no space")
    return text


def _password(text: str) -> str:
    if len(text.encode(errors="replace")) > limits.PASSWORD_BYTES:
        raise ValueError(f"at most {limits.PASSWORD_BYTES} bytes long")
    return text


def _whole(least: int, most: int = 2**31 - 1) -> Callable[[str], int]:
    def parse(text: str) -> int:
        # 4.000 is four to some and four thousand to others.
        if not re.fullmatch(r"[0-9]{1,10}(\.0)?", text) or not least <= float(text) <= most:
            raise ValueError(f"a whole number from {least} to {most}, in digits alone")
        return int(float(text))

    return parse


def _positive(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+([eE][+-]?[0-9]+)?", text) or not 0 < float(text) < math.inf:
        raise ValueError("a number above zero, such as 8 or 1.5")
    return float(text)


def _choice(*names: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        name = unicodedata.normalize("NFKC", text).lower()
        if name not in names:
            raise ValueError("one of " + ", ".join(names))
        return name

    return parse


def _fallback(text: str) -> RuntimeName:
    return RUNTIME_SPELLINGS[_choice("gvisor", "gv")(text)]


def _runtimes(text: str) -> tuple[RuntimeName, ...]:
    spelled = _choice("firecracker", "fc", "gvisor", "gv")
    try:
        named = {RUNTIME_SPELLINGS[spelled(word)] for word in re.findall(r"[^\s,]+", text)}
    except ValueError:
        named = set()
    if not named:
        raise ValueError("firecracker, gvisor, or both with a comma between them")
    return tuple(name for name in RuntimeName if name in named)


def _switch(text: str) -> bool:
    return _choice("true", "false", "1", "0", "yes", "no", "on", "off")(text) in ("true", "1", "yes", "on")


def _path(text: str) -> Path:
    try:
        os.fsencode(text)
    except UnicodeEncodeError:  # config.toml is UTF-8 whatever the locale is
        text = os.fsdecode(text.encode(errors="surrogateescape"))
    return Path(os.path.abspath(os.path.expanduser(text)))


def _cgroup_path(text: str) -> str:
    if not text.startswith("/") or ".." in text.split("/"):
        raise ValueError("a path in the cgroup tree that starts with /")
    return text


def _setting(default: T, parse: Callable[[str], T], meaning: str, *, secret: bool = False) -> T:
    metadata = {"parse": parse, "meaning": meaning, "secret": secret}
    return field(default=default, metadata=metadata, repr=not secret)


@dataclass(frozen=True)
class Settings:
    home: Path = _setting(
        Path("~/.local/share/spacebox"), _path, "The folder that holds all state. A variable only."
    )
    cache: Path = _setting(
        Path("~/.cache/spacebox"), _path, "Fetched programs and built templates. May be shared or deleted."
    )
    listen: Address = _setting(Address("127.0.0.1", 8080), _address, "Where the API listens.")
    data_plane_listen: Address = _setting(
        Address("127.0.0.1", 8090), _address, "Where the data plane listens."
    )
    console_password: str | None = _setting(
        None, _password, "The password of `root@local`. Generated at first start if unset.", secret=True
    )
    api_url: str | None = _setting(None, _url, "For clients: the API, if it is not this home's server.")
    data_plane_url: str | None = _setting(
        None, _url, "For clients: the data plane, if it is not at the API's origin."
    )
    api_token: str | None = _setting(
        None, _token, "For clients: the key, if it is not this home's.", secret=True
    )
    template: str = _setting("seed:latest", str, "For clients: the template of a new sandbox.")
    runtimes: tuple[RuntimeName, ...] = _setting(
        (RuntimeName.FIRECRACKER, RuntimeName.GVISOR),
        _runtimes,
        "The runtimes that sandboxes may have. `firecracker` alone forbids gVisor altogether.",
    )
    runtime_fallback: RuntimeName | None = _setting(
        None, _fallback, "`gvisor` accepts gVisor in place of a runtime that this host lacks."
    )
    runsc: Path | None = _setting(None, _path, "The runsc to use. Else one from PATH, else Debian's.")
    gvisor_platform: str = _setting(
        "systrap",
        _choice("systrap", "ptrace", "kvm"),
        "How gVisor catches system calls: `systrap`, `ptrace` or `kvm`. See performance.md first.",
    )
    firecracker: Path | None = _setting(
        None, _path, "The firecracker to use, with its jailer beside it. Else from PATH, else downloaded."
    )
    firecracker_mirror: str = _setting(
        "https://github.com/firecracker-microvm/firecracker/releases/download",
        _url,
        "Where set-up downloads Firecracker's release from.",
    )
    firecracker_console: bool = _setting(
        False,
        _switch,
        "For debugging: turns on new microVMs' consoles, and logs the last lines of one that ends.",
    )
    firecracker_silence_seconds: int = _setting(
        300, _whole(5), "How long a microVM may fail to answer before it is killed."
    )
    firecracker_first_uid: int = _setting(
        0x70000000,
        _whole(65536, 2**31 - 2**24),
        "Each microVM gets one of the 2^24 uids and gids from here on.",
    )
    kvm_trial_seconds: int = _setting(
        8, _whole(1, 3600), "How long a trial microVM may take to boot before KVM counts as not working."
    )
    disk_mib_per_second: int = _setting(
        512, _whole(0, 2**20), "How fast a microVM may read and write each of its drives. 0 is no limit."
    )
    disk_operations_per_second: int = _setting(
        20000, _whole(0), "The same, counted in requests. 0 is no limit."
    )
    network_mib_per_second: int = _setting(
        256,
        _whole(0, 2**20),
        "How fast a microVM may send, and receive, commands' streams included. 0 is no limit.",
    )
    debian_mirror: str | None = _setting(None, _url, "The mirror that set-up fetches Debian's packages from.")
    default_vcpu: int = _setting(1, _whole(1, 1024), "CPUs of a sandbox that names none.")
    default_memory_mib: int = _setting(
        512, _whole(limits.MIN_MEMORY_MIB), "Memory of a sandbox that names none."
    )
    default_disk_mib: int = _setting(4096, _whole(1), "Disk of a sandbox that names none.")
    max_vcpu: int = _setting(32, _whole(1, 1024), "The most CPUs that a sandbox may ask for.")
    max_memory_mib: int = _setting(
        8192, _whole(limits.MIN_MEMORY_MIB), "The most memory that a sandbox may ask for."
    )
    max_disk_mib: int = _setting(131072, _whole(1), "The most disk that a sandbox may ask for.")
    max_processes: int = _setting(512, _whole(16, 32768), "Processes and threads in one sandbox.")
    max_open_files: int = _setting(
        8192, _whole(256, 1048576), "Open descriptors of one process in a sandbox."
    )
    memory_overcommit: float = _setting(
        8.0, _positive, "The sandboxes' summed memory may reach this multiple of the host's."
    )
    min_free_memory_mib: int = _setting(256, _whole(0), "Host memory that sandboxes must leave free.")
    min_free_disk_mib: int = _setting(1024, _whole(0), "Disk under the home that sandboxes must leave free.")
    cgroup_parent: str | None = _setting(
        None,
        _cgroup_path,
        "The cgroup that holds the sandboxes' own. Else the root on v2, the server's on v1.",
    )
    control_uid: int | None = _setting(
        None, _whole(1), "The uid and gid of control. Else an unused one from 60710 to 61179."
    )
    log_level: str = _setting(
        "info",
        _choice("debug", "info", "warning", "error"),
        "How much the server logs: `debug`, `info`, `warning` or `error`.",
    )

    @property
    def default_size(self) -> Size:
        return Size(self.default_vcpu, self.default_memory_mib, self.default_disk_mib)

    @property
    def largest_size(self) -> Size:
        return Size(self.max_vcpu, self.max_memory_mib, self.max_disk_mib)

    def as_text(self) -> dict[str, str]:
        """What `parse` turns back into these settings."""
        return {name: spell(value) for name, value in vars(self).items() if value is not None}


def spell(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


_FIELDS = {declared.name: declared for declared in fields(Settings)}


def variable(name: str) -> str:
    return f"SPACE_{name.upper()}"


def parse(values: Mapping[str, str], origins: Mapping[str, str] | None = None) -> Settings:
    parsed: dict[str, Any] = {}
    for name, text in values.items():
        metadata = _FIELDS[name].metadata
        try:
            if "\0" in text:
                raise ValueError("free of NUL characters")
            parsed[name] = metadata["parse"](text)
        except ValueError as wanted:
            got = "" if metadata["secret"] else f"; got {excerpt(text)}"
            raise invalid(f"{(origins or {}).get(name, variable(name))} must be {wanted}{got}") from None
    settings = Settings(**parsed)
    if settings.runtime_fallback not in (None, *settings.runtimes):
        raise invalid(f"{variable('runtime_fallback')} names a runtime that {variable('runtimes')} forbids")
    for name in ("vcpu", "memory_mib", "disk_mib"):
        if getattr(settings.default_size, name) > getattr(settings.largest_size, name):
            raise invalid(f"{variable('default_' + name)} is above {variable('max_' + name)}")
    return settings


def invoking_user(environ: Mapping[str, str]) -> tuple[int, int]:
    """Under `sudo spacebox ...`, the one who typed it."""
    if os.geteuid() == 0 and environ.get("SUDO_UID", "").isdigit() and environ.get("SUDO_GID", "").isdigit():
        return int(environ["SUDO_UID"]), int(environ["SUDO_GID"])
    return os.getuid(), os.getgid()


def _default_folders(environ: Mapping[str, str]) -> dict[str, str]:
    uid, _ = invoking_user(environ)
    own = uid == os.getuid()
    try:
        home = (own and environ.get("HOME")) or pwd.getpwuid(uid).pw_dir
    except KeyError:  # a container run with a uid of its own
        if not (home := environ.get("SPACE_HOME", "").strip()):
            raise invalid(f"uid {uid} has no home directory; set SPACE_HOME") from None
    return {
        "home": f"{(own and environ.get('XDG_DATA_HOME')) or home + '/.local/share'}/spacebox",
        "cache": f"{(own and environ.get('XDG_CACHE_HOME')) or home + '/.cache'}/spacebox",
    }


def _suggestion(name: str, spelled: Callable[[str], str]) -> str:
    nearest = difflib.get_close_matches(name, _FIELDS, n=1)
    return f"; did you mean {spelled(nearest[0])}?" if nearest else ""


def _without_marks_of_pasting(text: str) -> str:
    """Drops a code fence around the whole, and odd spaces that come before a line's first quote."""
    text = re.sub(r"\A(\s*)```\w*[ \t]*(\n.*\n)[ \t]*```\s*\Z", r"\1\2", text, flags=re.DOTALL)
    return re.sub(r"(?m)^[^\"'\n]+", lambda start: _ODD_SPACE.sub(" ", start[0]), text)


def _advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    """Never quotes the line, which may hold a secret."""
    place = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(place[1]) - 1 if place else -1]
    if odd := _ODD_SPACE.search(line):
        return f"That line has the invisible character U+{ord(odd[0]):04X}; type it again"
    if _CURLY_QUOTE.search(line):
        return 'That line has a curly quote; use straight ones (")'
    if "\\" in line:
        return "Put text that has a backslash in single quotes"
    return 'Write each setting once, as key = "text" or key = 123'


def _document(data: bytes, path: Path) -> dict[str, Any]:
    try:
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object[: error.start].count(b"\n") + 1
        raise invalid(f"line {line} of {path} is not UTF-8; save the file in that encoding") from None
    text = re.sub(r"\r\n?", "\n", text)
    with suppress(tomllib.TOMLDecodeError):  # a valid file is read as it is
        return tomllib.loads(text, parse_float=Decimal)
    text = _without_marks_of_pasting(text)
    try:
        return tomllib.loads(text, parse_float=Decimal)
    except tomllib.TOMLDecodeError as error:
        raise invalid(f"{path} is not valid TOML: {error}. {_advice(text, error)}") from None


def _read_file(path: Path) -> Iterable[tuple[str, str]]:
    try:
        document = _document(path.read_bytes(), path)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}. Is SPACE_HOME another user's?") from None
    except ValueError as error:
        raise invalid(f"cannot read {path}: {error}") from None
    seen = set()
    for key, value in document.items():
        name = key.strip().lower().replace("-", "_").removeprefix("space_")
        if isinstance(value, dict) or (isinstance(value, list) and not (name == "runtimes" and value)):
            raise invalid(f"{excerpt(key)} in {path} must be one value at the top level, not a table or list")
        if name == "home":
            raise invalid(f"{path} cannot set home, which says where that file is; set SPACE_HOME")
        if name not in _FIELDS:
            raise invalid(f"{path} has an unknown setting {excerpt(key)}{_suggestion(name, str)}")
        if name in seen:
            raise invalid(f"{path} sets {name} twice")
        seen.add(name)
        text, parser = spell(value), _FIELDS[name].metadata["parse"]
        # These take any text, and TOML does not keep how `true`, `0x10` or `1_000` was spelled.
        if parser in (str, _path, _password, _token) and not isinstance(value, str):
            raise invalid(f"{name} in {path} must be text: put it in quotes")
        if parser is _path and text.strip():
            text = str(path.parent / os.path.expanduser(text.strip()))
        yield name, text


def load(environ: Mapping[str, str], warn: Callable[[str], None] = lambda _: None) -> Settings:
    """A variable wins over the file, and an empty value counts as unset."""
    values = _default_folders(environ)
    origins: dict[str, str] = {}

    def take(name: str, text: str, origin: str) -> None:
        if text.strip():
            values[name] = text.rstrip("\r\n") if name == "console_password" else text.strip()
            origins[name] = origin
            if odd := _ODD_SPACE.search(values[name]):
                warn(f"{origin} has the invisible character U+{ord(odd[0]):04X}, which counts as part of it")

    config = _path(environ.get("SPACE_HOME", "").strip() or values["home"]) / "config.toml"
    for name, text in _read_file(config):
        take(name, text, f"{name} in {config}")
    for key, text in environ.items():
        name = key.removeprefix("SPACE_").lower()
        if key == variable(name) and name in _FIELDS:
            take(name, text, key)
        elif key.startswith("SPACE_"):
            warn(f"{key} is not a setting and is ignored{_suggestion(name, variable)}")
    return parse(values, origins)
