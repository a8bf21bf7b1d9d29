"""Every setting, declared once: each is a SPACE_* variable and a key in SPACE_HOME/config.toml."""

import difflib
import json
import os
import pwd
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from spacebox.host import egress_values, typed_files, values
from spacebox.host.cluster_settings import ClusterSettings
from spacebox.host.declaring import setting
from spacebox.host.egress_values import Parsed, Proxy
from spacebox.host.oversight_settings import OversightSettings
from spacebox.host.values import Address
from spacebox.model import limits
from spacebox.model.builds import registries
from spacebox.model.egress.credentials import Declared
from spacebox.model.egress.policy import Destination
from spacebox.model.egress.profiles import Profile
from spacebox.model.errors import SpaceError, excerpt, invalid
from spacebox.model.shapes import RuntimeName, Size


@dataclass(frozen=True)
class Settings(ClusterSettings, OversightSettings):
    home: Path = setting(
        Path("~/.local/share/spacebox"), values.path, "The folder that holds all state. A variable only."
    )
    cache: Path = setting(
        Path("~/.cache/spacebox"),
        values.path,
        "Fetched programs and built templates. May be shared or deleted.",
    )
    listen: Address = setting(Address("127.0.0.1", 8080), values.address, "Where the API listens.")
    data_plane_listen: Address = setting(
        Address("127.0.0.1", 8090), values.address, "Where the data plane listens."
    )
    public_url: str | None = setting(
        None, values.origin, "The address by which remote clients reach the API. See remote.md."
    )
    tls: str = setting(
        "auto",
        values.choice("auto", "on", "off"),
        "Whether the listeners speak TLS: `on`, `off`, or `auto` as remote.md says.",
    )
    tls_certificate: Path | None = setting(
        None, values.path, "The server's certificate chain, in PEM. Else one is generated."
    )
    tls_key: Path | None = setting(None, values.path, "Its key, if that is not in the same file.")
    allowed_hosts: tuple[str, ...] | None = setting(
        None, values.several(values.host_name), "Further names by which the API may be reached, with commas."
    )
    allowed_origins: tuple[str, ...] | None = setting(
        None, values.several(values.origin), "Origins of other sites' pages that may call it, with commas."
    )
    preview_domain: str = setting(
        "localhost", values.domain, "The wildcard domain under which each port has its host name."
    )
    console_password: str | None = setting(
        None, values.password, "The password of `root@local`. Generated at first start if unset.", secret=True
    )
    api_url: str | None = setting(None, values.url, "For clients: the API, if it is not this home's server.")
    data_plane_url: str | None = setting(
        None, values.url, "For clients: the data plane, if it is not at the API's origin."
    )
    api_token: str | None = setting(
        None, values.token, "For clients: the key, if it is not this home's.", secret=True
    )
    api_ca_file: Path | None = setting(
        None, values.path, "For clients: the certificates to trust for the API, in place of the usual ones."
    )
    template: str = setting(
        "seed:latest", str, "A client's default template, and the one that the server keeps warm."
    )
    runtimes: tuple[RuntimeName, ...] = setting(
        (RuntimeName.FIRECRACKER, RuntimeName.GVISOR),
        values.runtimes,
        "The runtimes that sandboxes may have. `firecracker` alone forbids gVisor altogether.",
    )
    runtime_fallback: RuntimeName | None = setting(
        None, values.fallback, "`gvisor` accepts gVisor in place of a runtime that this host lacks."
    )
    runsc: Path | None = setting(None, values.path, "The runsc to use. Else one from PATH, else Debian's.")
    gvisor_platform: str = setting(
        "systrap",
        values.choice("systrap", "ptrace", "kvm"),
        "How gVisor catches system calls: `systrap`, `ptrace` or `kvm`. See performance.md first.",
    )
    firecracker: Path | None = setting(
        None,
        values.path,
        "The firecracker to use, with its jailer beside it. Else from PATH, else downloaded.",
    )
    firecracker_mirror: str = setting(
        "https://github.com/firecracker-microvm/firecracker/releases/download",
        values.url,
        "Where set-up downloads Firecracker's release from.",
    )
    firecracker_console: bool = setting(
        False,
        values.switch,
        "For debugging: turns on new microVMs' consoles, and logs the last lines of one that ends.",
    )
    firecracker_silence_seconds: int = setting(
        300, values.whole(5), "How long a microVM may fail to answer before it is killed."
    )
    firecracker_first_uid: int = setting(
        0x70000000,
        values.whole(65536, 2**31 - 2**24),
        "Each microVM gets one of the 2^24 uids and gids from here on.",
    )
    kvm_trial_seconds: int = setting(
        8,
        values.whole(1, 3600),
        "How long a trial microVM may take to boot before KVM counts as not working.",
    )
    disk_mib_per_second: int = setting(
        512,
        values.whole(0, 2**20),
        "How fast a microVM may read and write each of its drives. 0 is no limit.",
    )
    disk_operations_per_second: int = setting(
        20000, values.whole(0), "The same, counted in requests. 0 is no limit."
    )
    network_mib_per_second: int = setting(
        256,
        values.whole(0, 2**20),
        "How fast a microVM may send, and receive, commands' streams included. 0 is no limit.",
    )
    egress_private_ranges: tuple[str, ...] | None = setting(
        None, egress_values.ranges, "Private ranges that every tenant's policy may allow: CIDRs, with commas."
    )
    egress_refused_ranges: tuple[str, ...] | None = setting(
        None,
        egress_values.ranges,
        "Ranges that no policy can allow, such as the host's address behind a NAT.",
    )
    egress_profiles: Parsed[dict[str, Profile]] | None = setting(
        None, egress_values.profiles, "The operator's additions to policies, by name, as JSON. See egress.md."
    )
    egress_packages: bool = setting(
        True, values.switch, "Whether a policy may allow the package indexes that this host uses."
    )
    egress_connections: int = setting(
        512, values.whole(1, 16384), "Open connections from one sandbox to the outside."
    )
    egress_ca_file: Path | None = setting(
        None, values.path, "Certificates that intercepted origins are verified with, beside the host's."
    )
    tls_interception_exemptions: Parsed[tuple[Destination, ...]] | None = setting(
        None, egress_values.exemptions, "Names that no policy intercepts, as a JSON list of its entries."
    )
    dns_servers: tuple[Address, ...] | None = setting(
        None, egress_values.servers, "Where the gateway looks names up, with commas. Else as the host does."
    )
    upstream_proxy: Proxy | None = setting(
        None, egress_values.proxy, "The HTTP proxy that the gateway reaches public hosts by.", secret=True
    )
    upstream_proxy_by_name: bool = setting(
        False,
        values.switch,
        "Gives that proxy names, not addresses, and trusts it to keep them from leading inward.",
    )
    secrets: Parsed[dict[str, Declared]] | None = setting(
        None,
        egress_values.secrets,
        "Secrets in files or variables of the host. In config.toml only; see secrets.md.",
        secret=True,
    )
    debian_mirror: str | None = setting(
        None, values.url, "The mirror that set-up fetches Debian's packages from."
    )
    interpreter_extras: tuple[str, ...] | None = setting(
        None,
        values.several(values.choice("r", "java")),
        "Further languages for the template `code-interpreter-v1`: `r` and `java`, with commas.",
    )
    e2b_internet: bool = setting(
        True,
        values.switch,
        "Whether a sandbox made through E2B's API reaches the internet unless it says otherwise.",
    )
    e2b_volume_mib: int = setting(
        10240, values.whole(limits.MIN_VOLUME_MIB), "The size of a volume made through E2B's API."
    )
    image_registries: tuple[str, ...] | None = setting(
        None,
        values.several(values.checked(registries.read_place)),
        "The only registries that images may come from, with commas. See templates.md.",
    )
    image_mirrors: tuple[str, ...] | None = setting(
        None,
        values.several(values.checked(registries.read_mirror)),
        "Registries to pull from in the place of others, with commas. See templates.md.",
    )
    max_layer_mib: int = setting(16384, values.whole(1), "The largest layer or upload, once it is unpacked.")
    build_cache_mib: int = setting(
        10240, values.whole(0), "Disk for cached steps, pulled images and releases that nothing uses."
    )
    base_snapshots_mib: int = setting(
        4096, values.whole(0), "Disk for base snapshots. 0 turns them off, and the pools with them."
    )
    pool_slots: int = setting(
        8,
        values.whole(0, limits.POOL_SLOTS),
        "Warm instances that the pools share which follow demand. The operator's own come on top.",
    )
    default_vcpu: int = setting(1, values.whole(1, 1024), "CPUs of a sandbox that names none.")
    default_memory_mib: int = setting(
        512, values.whole(limits.MIN_MEMORY_MIB), "Memory of a sandbox that names none."
    )
    default_disk_mib: int = setting(4096, values.whole(1), "Disk of a sandbox that names none.")
    max_vcpu: int = setting(32, values.whole(1, 1024), "The most CPUs that a sandbox may ask for.")
    max_memory_mib: int = setting(
        8192, values.whole(limits.MIN_MEMORY_MIB), "The most memory that a sandbox may ask for."
    )
    max_disk_mib: int = setting(131072, values.whole(1), "The most disk that a sandbox may ask for.")
    max_volume_mib: int = setting(131072, values.whole(limits.MIN_VOLUME_MIB), "The largest volume.")
    max_lifetime_seconds: int | None = setting(
        None, values.whole(1), "The default and the most of a sandbox's `max_lifetime`."
    )
    suspended_retention_seconds: int | None = setting(
        None, values.whole(1), "The same for `suspended_retention`."
    )
    max_processes: int = setting(512, values.whole(16, 32768), "Processes and threads in one sandbox.")
    max_open_files: int = setting(
        8192, values.whole(256, 1048576), "Open descriptors of one process in a sandbox."
    )
    memory_overcommit: float = setting(
        8.0, values.positive, "The sandboxes' summed memory may reach this multiple of the host's."
    )
    min_free_memory_mib: int = setting(256, values.whole(0), "Host memory that sandboxes must leave free.")
    min_free_disk_mib: int = setting(
        1024, values.whole(0), "Disk under the home that sandboxes must leave free."
    )
    cgroup_parent: str | None = setting(
        None,
        values.cgroup_path,
        "The cgroup that holds the sandboxes' own. Else the root on v2, the server's on v1.",
    )
    control_uid: int | None = setting(
        None, values.whole(1), "The uid and gid of control. Else an unused one from 60710 to 60944."
    )
    gateway_uid: int | None = setting(None, values.whole(1), "The same for the gateway, from 60945 to 61179.")
    log_level: str = setting(
        "info",
        values.choice("debug", "info", "warning", "error"),
        "How much the server logs: `debug`, `info`, `warning` or `error`.",
    )

    @property
    def serves_tls(self) -> bool:
        if self.tls != "auto":
            return self.tls == "on"
        public = urlsplit(self.public_url or "")
        behind_a_proxy = self.listen.is_loopback and self.listen.port != (public.port or 443)
        return self.tls_certificate is not None or (public.scheme == "https" and not behind_a_proxy)

    @property
    def default_size(self) -> Size:
        return Size(self.default_vcpu, self.default_memory_mib, self.default_disk_mib)

    @property
    def largest_size(self) -> Size:
        return Size(self.max_vcpu, self.max_memory_mib, self.max_disk_mib)

    @property
    def profiles(self) -> dict[str, Profile]:
        return self.egress_profiles.value if self.egress_profiles else {}

    @property
    def declared_secrets(self) -> dict[str, Declared]:
        return self.secrets.value if self.secrets else {}

    def as_text(self) -> dict[str, str]:
        """What `parse` turns back into these settings."""
        return {name: spell(value) for name, value in vars(self).items() if value is not None}


def spell(value: object) -> str:
    if isinstance(value, tuple | list):
        return ",".join(map(str, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


_FIELDS = {declared.name: declared for declared in fields(Settings)}
# These may be a list or a table in config.toml.
_LISTS = (
    "runtimes",
    "allowed_hosts",
    "allowed_origins",
    "egress_private_ranges",
    "egress_refused_ranges",
    "dns_servers",
    "image_registries",
    "image_mirrors",
    "interpreter_extras",
    "webhook_ranges",
)
_DOCUMENTS = ("egress_profiles", "tls_interception_exemptions", "secrets", "mcp_network_policy")


def variable(name: str) -> str:
    return f"SPACE_{name.upper()}"


def parse(texts: Mapping[str, str], origins: Mapping[str, str] | None = None) -> Settings:
    parsed: dict[str, Any] = {}
    for name, text in texts.items():
        metadata, origin = _FIELDS[name].metadata, (origins or {}).get(name, variable(name))
        try:
            if "\0" in text:
                raise ValueError("free of NUL characters")
            parsed[name] = metadata["parse"](text)
        except ValueError as wanted:
            got = "" if metadata["secret"] else f"; got {excerpt(text)}"
            raise invalid(f"{origin} must be {wanted}{got}") from None
        except SpaceError as error:
            raise invalid(f"{origin}: {error.message}") from None
    settings = Settings(**parsed)
    if settings.runtime_fallback not in (None, *settings.runtimes):
        raise invalid(f"{variable('runtime_fallback')} names a runtime that {variable('runtimes')} forbids")
    if settings.gateway_uid and settings.gateway_uid == settings.control_uid:
        raise invalid(f"{variable('gateway_uid')} must differ from {variable('control_uid')}")
    if settings.tls_key and not settings.tls_certificate:
        raise invalid(f"{variable('tls_key')} needs {variable('tls_certificate')}")
    if settings.serves_tls and (settings.public_url or "").startswith("http:"):
        raise invalid(f"{variable('public_url')} must start with https://, since the server speaks TLS")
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


def _read_file(path: Path) -> Iterable[tuple[str, str]]:
    try:
        document = typed_files.read_toml(typed_files.decode(path.read_bytes(), path), path)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        raise invalid(f"cannot read {path}: {error.strerror}. Is SPACE_HOME another user's?") from None
    except ValueError as error:
        raise invalid(f"cannot read {path}: {error}") from None
    seen = set()
    for key, value in document.items():
        name = key.strip().lower().replace("-", "_").removeprefix("space_")
        if name in _DOCUMENTS and isinstance(value, dict | list):
            value = json.dumps(
                egress_values.anchored(value, path.parent) if name == "secrets" else value, default=str
            )
        if isinstance(value, dict) or (
            isinstance(value, list) and not (name in _LISTS and (value or name != "runtimes"))
        ):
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
        if parser in (str, values.path, values.password, values.token) and not isinstance(value, str):
            raise invalid(f"{name} in {path} must be text: put it in quotes")
        if parser is values.path and text.strip():
            text = str(path.parent / os.path.expanduser(text.strip()))
        yield name, text


def load(environ: Mapping[str, str], warn: Callable[[str], None] = lambda _: None) -> Settings:
    """A variable wins over the file, and an empty value counts as unset."""
    texts = _default_folders(environ)
    origins: dict[str, str] = {}

    def take(name: str, text: str, origin: str) -> None:
        if text.strip():
            texts[name] = text.rstrip("\r\n") if name == "console_password" else text.strip()
            origins[name] = origin
            if odd := typed_files.ODD_SPACE.search(texts[name]):
                warn(f"{origin} has the invisible character U+{ord(odd[0]):04X}, which counts as part of it")

    config = values.path(environ.get("SPACE_HOME", "").strip() or texts["home"]) / "config.toml"
    for name, text in _read_file(config):
        take(name, text, f"{name} in {config}")
    for key, text in environ.items():
        name = key.removeprefix("SPACE_").lower()
        if key == variable("secrets") and text.strip():
            raise invalid(f"{key} cannot be set; declare secrets in {config}")
        if key == variable(name) and name in _FIELDS:
            take(name, text, key)
        elif key.startswith("SPACE_"):
            warn(f"{key} is not a setting and is ignored{_suggestion(name, variable)}")
    return parse(texts, origins)
