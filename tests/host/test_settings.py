"""Settings from variables and from config.toml, as people and their editors write it."""

import os
import pwd
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from spacebox.host import settings
from spacebox.host.settings import Settings
from spacebox.host.values import Address
from spacebox.model.errors import SpaceError
from spacebox.model.shapes import RuntimeName

SAMPLE = """\
# the build machine
listen = "127.0.0.1:9000"
cache = "/srv/café cache"
console_password = "pässword one"
runtime_fallback = "gvisor"
default_memory_mib = 1024
memory_overcommit = 1.5
"""


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def load(tmp_path, warnings):
    def run(config=None, **variables):
        if config is not None:
            (tmp_path / "config.toml").write_bytes(config if isinstance(config, bytes) else config.encode())
        return settings.load({"HOME": "/home/ada", "SPACE_HOME": str(tmp_path), **variables}, warnings.append)

    return run


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(SAMPLE, id="plain"),
        pytest.param(SAMPLE.replace("\n", "\r\n"), id="CRLF"),
        pytest.param(SAMPLE.replace("\n", "\r"), id="CR"),
        pytest.param(SAMPLE.encode("utf-8-sig"), id="byte-order mark"),
        pytest.param(SAMPLE.encode("utf-16"), id="UTF-16"),
        pytest.param(f"```toml\n{SAMPLE}```\n", id="code fence"),
        pytest.param(SAMPLE.replace(" = ", "\xa0=\xa0"), id="no-break spaces"),
        pytest.param(SAMPLE.replace("gvisor", "gVisor"), id="letter case"),
        pytest.param(SAMPLE.replace("gvisor", "\uff47\uff56"), id="full-width letters"),
        pytest.param(SAMPLE.replace("1024", '"1024"').replace("1.5", '"1.5"'), id="numbers as text"),
        pytest.param(SAMPLE.replace("1024", "1_024.0"), id="a whole float"),
        pytest.param(
            SAMPLE.replace("listen", "SPACE_LISTEN").replace("y_over", "y-over"), id="key spellings"
        ),
    ],
)
def test_the_file_reads_the_same_however_it_was_saved(load, tmp_path, warnings, config):
    assert load(config) == Settings(
        home=tmp_path,
        listen=Address("127.0.0.1", 9000),
        cache=Path("/srv/café cache"),
        console_password="pässword one",
        runtime_fallback=RuntimeName.GVISOR,
        default_memory_mib=1024,
        memory_overcommit=1.5,
    )
    assert warnings == []


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ("\nlog_level = debug\n", r'line 2.*key = "text"'),
        ("log_level = \u201cdebug\u201d", "curly quote"),
        ('log_level = "debug"\xa0\n', r"U\+00A0"),
        ('cache = "C:\\Users"\n', "single quotes"),
        ('\ncache = "é"'.encode("latin-1"), "line 2 .* not UTF-8"),
        ('log_level = "debug."', "log_level in .*config.toml must be one of debug, .*got 'debug.'"),
        ('lisen = "a:1"', "did you mean listen"),
        ('[server]\nlisten = "a:1"', "not a table"),
        ('home = "/x"', "set SPACE_HOME"),
        ("max_vcpu = 2\nMAX_VCPU = 3", "sets max_vcpu twice"),
        ("default_disk_mib = 4.000", "digits alone; got '4.000'"),
        ("max_vcpu = true", "whole number"),
        ("memory_overcommit = nan", "above zero"),
        ("console_password = true", "put it in quotes"),
        ("api_token = 0x10", "put it in quotes"),
        ("cache = false", "put it in quotes"),
        ('cache = "a\\u0000"', "NUL"),
        ("max_memory_mib = 256", "SPACE_DEFAULT_MEMORY_MIB is above SPACE_MAX_MEMORY_MIB"),
    ],
)
def test_a_faulty_file_is_refused_with_the_cause(load, config, cause):
    with pytest.raises(SpaceError, match=cause):
        load(config)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *(("SPACE_LISTEN", text) for text in ("8080", "host:65536", "::1:80", "http://host:80")),
        *(("SPACE_API_URL", text) for text in ("host:80", "http://host:port", "http://host?x")),
        *(("SPACE_DEFAULT_MEMORY_MIB", text) for text in ("127", "1G", "1,024", "512.5", "-512")),
        *(("SPACE_MEMORY_OVERCOMMIT", text) for text in ("0", "1,5", "inf", "1e999")),
        ("SPACE_RUNTIME_FALLBACK", "fc"),
        ("SPACE_CGROUP_PARENT", "/a/../b"),
    ],
)
def test_a_faulty_variable_is_refused_by_name(load, name, text):
    with pytest.raises(SpaceError, match=f"^{name} must be .*; got '"):
        load(**{name: text})


def test_a_variable_wins_over_the_file_unless_it_is_empty(load):
    loaded = load(SAMPLE, SPACE_DEFAULT_MEMORY_MIB=" 256\r", SPACE_MEMORY_OVERCOMMIT="")
    assert (loaded.default_memory_mib, loaded.memory_overcommit) == (256, 1.5)


@pytest.mark.parametrize("config", [None, "", 'cache = ""\nconsole_password = " "'])
def test_a_missing_or_empty_file_or_value_gives_the_defaults(load, tmp_path, config):
    assert load(config) == Settings(home=tmp_path, cache=Path("/home/ada/.cache/spacebox"))


def test_the_folders_follow_xdg(tmp_path):
    loaded = settings.load({"XDG_DATA_HOME": f"{tmp_path}/d", "XDG_CACHE_HOME": f"{tmp_path}/c"})
    assert (loaded.home, loaded.cache) == (tmp_path / "d/spacebox", tmp_path / "c/spacebox")


def test_under_sudo_the_folders_are_the_invoking_users(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    monkeypatch.setattr(pwd, "getpwuid", {4321: pwd.struct_passwd(("", "", 0, 0, "", str(tmp_path), ""))}.get)
    loaded = settings.load({"HOME": "/root", "XDG_DATA_HOME": "/root/d", "SUDO_UID": "4321", "SUDO_GID": "1"})
    assert loaded.home == tmp_path / ".local/share/spacebox"


def test_a_uid_with_no_account_needs_only_space_home(tmp_path, monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    with pytest.raises(SpaceError, match="no home directory; set SPACE_HOME"):
        settings.load({})
    assert settings.load({"SPACE_HOME": str(tmp_path)}).cache.is_relative_to(tmp_path)


def test_a_relative_path_starts_at_the_file_or_at_the_working_directory(load, tmp_path):
    loaded = load('cache = "c"', SPACE_RUNSC="r")
    assert (loaded.cache, loaded.runsc) == (tmp_path / "c", Path.cwd() / "r")


def test_a_path_with_accents_works_under_an_ascii_locale(tmp_path):
    (tmp_path / "config.toml").write_text('cache = "café"')
    program = "import os; from spacebox.host.settings import load; load(os.environ).cache.mkdir()"
    environment = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0", "SPACE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-B", "-c", program], env=environment, check=True)
    assert (tmp_path / "café").is_dir()


@pytest.mark.parametrize("name", ["SPACE_MAX_VCPUS", "SPACE_max_vcpu"])
def test_an_unknown_variable_is_ignored_with_a_suggestion(load, warnings, name):
    assert load(**{name: "2"}).max_vcpu == 32
    assert warnings == [f"{name} is not a setting and is ignored; did you mean SPACE_MAX_VCPU?"]


def test_a_password_is_kept_as_typed_with_a_warning_for_an_invisible_character(load, warnings):
    assert load('console_password = " open\xa0sesame "').console_password == " open\xa0sesame "
    (warning,) = warnings
    assert "U+00A0" in warning and "sesame" not in warning


@pytest.mark.parametrize("config", ['api_token = "se cret"', "console_password = cret"])
def test_no_error_shows_a_secret(load, tmp_path, config):
    with pytest.raises(SpaceError) as refusal:
        load(config)
    assert "cret" not in refusal.value.message.replace(str(tmp_path), "")


def test_a_printed_settings_object_shows_no_secret():
    assert "hunter2" not in repr(Settings(api_token="hunter2", console_password="hunter2"))


def test_settings_survive_the_trip_to_another_process(load):
    loaded = replace(load(SAMPLE), listen=Address("::1", 0), memory_overcommit=1e-05, control_uid=7)
    assert settings.parse(loaded.as_text()) == loaded


@pytest.mark.parametrize(
    ("listen", "url"),
    [("0.0.0.0:80", "http://127.0.0.1:80"), ("[::]:80", "http://[::1]:80"), ("box:80", "http://box:80")],
)
def test_a_client_reaches_a_wildcard_address_over_loopback(load, listen, url):
    assert load(SPACE_LISTEN=listen).listen.url == url


@pytest.mark.parametrize("written", ['"gVisor, fc"', '"firecracker gvisor"', '["gv", "firecracker", "fc"]'])
def test_runtimes_are_a_list_in_any_spelling_and_order(load, written):
    loaded = load(f"runtimes = {written}\nfirecracker_console = true")
    assert (loaded.runtimes, loaded.firecracker_console) == (Settings.runtimes, True)
    assert settings.parse(loaded.as_text()) == loaded


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('runtimes = "firecracker, docker"', "firecracker, gvisor, or both"),
        ('runtimes = ","', "firecracker, gvisor, or both"),
        ("runtimes = []", "not a table or list"),
        ('runtimes = "fc"\nruntime_fallback = "gvisor"', "a runtime that SPACE_RUNTIMES forbids"),
    ],
)
def test_runtimes_that_make_no_sense_are_refused(load, config, cause):
    with pytest.raises(SpaceError, match=cause):
        load(config)


def test_allowed_hosts_may_name_addresses_too(load):
    written = "Boxes.internal, 10.0.0.5,[::1]"
    assert load(SPACE_ALLOWED_HOSTS=written).allowed_hosts == ("boxes.internal", "10.0.0.5", "::1")
