"""Files, on every runtime. Each test covers several promises, since a boot is dear under emulation."""

import hashlib
import io
import os
import socket
import tarfile
from urllib.parse import quote

from harness.api import key
from harness.files import b64, diff, done, entry, problem, read, tar_of, verb, write
from harness.waiting import until

ODD_NAMES = [
    b"a b",
    b"-rf",
    b"line\nbreak",
    b"tab\t\x1b[2J",
    b"\xff\xfe",
    "日本".encode(),
    b"C:\\x",
    b"%41+&#?",
    b"n" * 255,
]


def test_every_verb_does_what_it_says_with_the_rights_of_its_user(box):
    assert write(box, "work/a.txt", b"one", parents=True) == {"bytes_written": 3}
    write(box, "work/a.txt", b" two", append=True)
    assert verb(box, "read", path="work/a.txt", offset=4, length=100).content == b"two"
    assert verb(box, "read", path="work/a.txt", offset=99, length=1).content == b""
    assert b"Name:" in read(box, "/proc/self/status")
    batch = [{"path": f"work/deep/{name}", "data_base64": b64(name.encode())} for name in ("x", "y")]
    assert done(
        box, "write_batch", entries=[*batch, {"path": "work/empty", "data_base64": ""}], parents=True
    ) == {"files_written": 3}
    done(box, "mkdir", path="work/made/here")
    done(box, "mkdir", path="work/made/here")
    done(box, "rename", old_path="work/deep/y", new_path="work/z")
    box.sh("ln -s a.txt work/link; mkfifo work/pipe; chmod 750 work/a.txt")
    write(box, "work/link", b"through the link")
    assert (
        box.sh("cd work; cat a.txt z; stat -c ' %a %U' a.txt; readlink link")
        == "through the linky 750 user\na.txt"
    )

    info = done(box, "stat", path="work/link")["entry"]
    assert (info["path"], info["name"], info["file_type"], info["symlink_target"]) == (
        "/home/user/work/link",
        "link",
        "symlink",
        "a.txt",
    )
    listed = {each["name"]: each for each in done(box, "list", path="work")["entries"]}
    assert list(listed) == ["a.txt", "deep", "empty", "link", "made", "pipe", "z"]
    assert [listed["a.txt"][name] for name in ("size_bytes", "mode", "owner_uid")] == [16, 0o750, 1000]
    assert (listed["pipe"]["file_type"], listed["deep"]["file_type"]) == ("other", "directory")
    assert len(done(box, "list", path="work", depth=2)["entries"]) == 9

    missing = (404, "not_found", {"resource": "path"})
    assert problem(verb(box, "stat", path="absent")) == missing
    assert problem(verb(box, "write", path="absent/a", data_base64="")) == missing
    assert problem(verb(box, "mkdir", path="absent/a", parents=False)) == missing
    assert problem(verb(box, "rename", old_path="absent", new_path="b")) == missing
    for path in ("work/pipe", "work", "/dev/zero"):
        assert verb(box, "read", path=path, length=1).status_code == 400
    assert verb(box, "read", path="/etc/shadow", length=1).status_code == 403
    assert verb(box, "write", path="/etc/passwd", data_base64="").status_code == 403
    assert verb(box, "stat", path="/", user="nobody-here").status_code == 400
    write(box, "/etc/by-root", b"x", user="root", mode=0o666)
    write(box, "/etc/by-root", b"in place")  # the folder takes no new file of this user's
    assert box.sh("cat /etc/by-root; stat -c ' %U' /etc/by-root") == "in place root"
    done(box, "rename", old_path="/etc/apt", new_path="/etc/apt2", user="root")  # a folder of the template's
    box.sh("test -d /etc/apt2/apt.conf.d && ! test -e /etc/apt")

    assert verb(box, "remove", path="work").status_code == 409
    assert verb(box, "remove", path="/", recursive=True, user="root").status_code == 400
    box.sh("mkdir kept; touch kept/file; ln -s ../kept work/out")
    for _ in range(2):
        done(box, "remove", path="work", recursive=True)
    assert box.sh("ls; ls kept") == "kept\nfile"

    for name in ODD_NAMES:
        path = b"/tmp/odd/" + name
        assert box.api.put(f"{box.path}/files/content?path={quote(path)}", content=name).status_code == 200
        assert verb(box, "read", path_base64=b64(path), length=999).content == name
    listed = done(box, "list", path="/tmp/odd")["entries"]
    spelled = {each.get("path_base64") or b64(each["path"].encode()) for each in listed}
    assert spelled == {b64(b"/tmp/odd/" + name) for name in ODD_NAMES}
    packed = box.api.get(f"{box.path}/files/archive", params={"path": "/tmp/odd"}).content
    assert (
        box.api.put(f"{box.path}/files/archive", params={"path": "/tmp/even"}, content=packed).status_code
        == 200
    )
    box.sh("diff -r /tmp/odd /tmp/even")
    with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
        assert set(map(os.fsencode, archive.getnames())) == set(ODD_NAMES)

    once = key()
    for _ in range(2):
        assert verb(box, "write", once, path="log", data_base64=b64(b"x"), append=True).status_code == 200
    assert read(box, "log") == b"x"
    assert problem(verb(box, "write", once, path="log", data_base64=""))[:2] == (409, "idempotency_conflict")


def break_off(box, route, path, head, body):
    """Sends part of a body, waits until the guest has begun to write it, and hangs up."""
    url = box.api.base_url
    with socket.create_connection((url.host, url.port)) as sock:
        lines = f"PUT {box.path}/files/{route}?path={path} HTTP/1.1\r\nHost: localhost\r\n{head}\r\n"
        sock.sendall(f"{lines}Authorization: {box.api.headers['authorization']}\r\n\r\n".encode() + body)
        until(lambda: len(done(box, "list", path="/tmp/up")["entries"]) == 2)
    until(lambda: len(done(box, "list", path="/tmp/up")["entries"]) == 1)


def test_a_transfer_arrives_whole_or_leaves_the_old_file(api, runtime):
    box = api.create(runtime=runtime, resources={"disk_mib": 48})
    content, archive = f"{box.path}/files/content", f"{box.path}/files/archive"
    data = os.urandom(20 * 2**20 + 1)
    pieces = (data[start : start + 100_000] for start in range(0, len(data), 100_000))
    assert api.put(content, params={"path": "/tmp/up/big"}, content=pieces).json()["bytes_written"] == len(
        data
    )
    assert box.sh("sha256sum < /tmp/up/big").split()[0] == hashlib.sha256(data).hexdigest()
    assert read(box, "/tmp/up/big", offset=2**20) == data[2**20 :]

    break_off(box, "content", "/tmp/up/big", "Content-Length: 900000", bytes(500_000))
    break_off(box, "content", "/tmp/up/big", "Transfer-Encoding: chunked", b"5\r\nhello\r\n")
    break_off(box, "archive", "/tmp/up", "Content-Length: 900000", tar_of(("big", bytes(800_000)))[:500_000])
    full = (412, "failed_precondition", {"reason": "disk_full"})
    assert problem(api.put(content, params={"path": "/tmp/up/big"}, content=data * 2)) == full
    assert problem(api.put(content, params={"path": "/tmp/up/big"}, content=iter([data] * 2))) == full
    assert box.sh("ls -A /tmp/up; sha256sum < /tmp/up/big").split()[:2] == [
        "big",
        hashlib.sha256(data).hexdigest(),
    ]

    tree = tar_of(
        entry("./sub", tarfile.DIRTYPE),
        ("sub/" + "long" * 50, b"named at length"),
        ("implied/folders/file", b"x"),
        entry("link", tarfile.SYMTYPE, "/etc/passwd"),
        entry("twin", tarfile.LNKTYPE, "implied/folders/file"),
    )
    for _ in range(2):
        assert api.put(archive, params={"path": "tree"}, content=tree).json() == {
            "files_written": 2,
            "bytes_written": 16,
        }
    assert box.sh("cd tree; cat sub/* twin; readlink link; ls -A | wc -l") == "named at lengthx/etc/passwd\n4"
    for bad in (
        tar_of(("../out", b"")),
        tar_of(("/tmp/out", b"")),
        tree[:1024],
        tree[:512] + b"x" * 9728,
        b"\x1f\x8b" * 600,
        b"",
    ):
        assert api.put(archive, params={"path": "tree"}, content=bad).status_code == 400
    box.sh("! test -e out && ! test -e /tmp/out")
    assert api.get(archive, params={"path": "/root"}).status_code == 403
    box.sh("touch tree/closed; chmod 0 tree/closed")
    refused = api.get(archive, params={"path": "tree"})
    assert (refused.status_code, "'closed'" in refused.text) == (403, True)
    assert api.put(content, params={"path": "folder/"}, content=b"").status_code == 400


def changes(frames, until_path):
    found = []
    for frame in frames:
        if frame["type"] == "file_event":
            if frame["path"] == until_path:
                return found
            found.append((frame["path"].removeprefix("/home/user/w/"), frame["kind"]))
    raise AssertionError(found)


def test_changes_show_in_a_watch_in_the_record_and_in_the_diff(box):
    assert diff(box) == {}
    box.sh("mkdir -p w/old w/node_modules; echo 1 > w/old/file")
    assert done(box, "modified")["monitoring_enabled"] is False
    assert done(box, "changes_enable", exclude_globs=["*.tmp"])["monitoring_enabled"]
    watch = box.session("file-watch", path="w", recursive=True)
    with box.attach(watch) as frames:
        assert next(frames)["type"] == "attached"
        write(box, "w/old/file", b"2")
        write(box, "w/fresh", b"")
        box.sh("cd w; chmod 600 fresh; mv fresh moved; rm moved; mkdir -p new/deep; : > new/deep/x")
        box.sh(": > w/a.tmp; : > w/node_modules/y; : > w/end")
        seen = changes(frames, "/home/user/w/end")
        assert seen[:6] == [
            *(("old/file", "modified"), ("fresh", "created"), ("fresh", "chmod")),
            *(("fresh", "renamed"), ("moved", "created"), ("moved", "removed")),
        ]
        assert ("new/deep/x", "created") in seen
        first = done(box, "modified")
        box.act("suspend", "wake")
        assert (
            next(each for each in frames if each["type"] == "resync_required")["reason"]
            == "file_watch_restarted"
        )
        box.sh("echo 3 >> w/new/deep/x; : > w/last")
        assert changes(frames, "/home/user/w/last") == [("new/deep/x", "modified")]
        assert box.api.delete(f"{box.path}/sessions/{watch['id']}").json()["state"] == "revoked"
        assert list(frames)[-1] == {"type": "closed", "reason": "revoked"}

    recorded = {each["path"]: each["kinds"] for each in first["files"] if each["root"] == "/home/user"}
    assert recorded.keys() == {
        f"w/{name}" for name in ("old/file", "fresh", "moved", "new", "new/deep", "new/deep/x", "end")
    }
    assert (recorded["w/moved"], first["overflowed"]) == (["created", "removed"], False)
    assert [each["path"] for each in done(box, "modified", cursor=first["cursor"])["files"]] == [
        "w/new/deep/x",
        "w/last",
    ]
    assert done(box, "modified", since="2100-01-01T00:00:00Z")["files"] == []
    assert done(box, "changes_disable")["monitoring_enabled"] is False

    box.sh(
        """cd /etc; rm -r /home/user/w issue.net skel; mkdir skel; echo new > skel/.bashrc
        echo more >> issue; chmod 600 motd; touch debian_version; echo '1.2.3.4 x' >> hosts; mkdir -p /opt/a/b
        rm -r /usr/share/base-files""",
        user="root",
    )
    expected = {
        **dict.fromkeys(("/etc/issue", "/etc/motd", "/etc/skel/.bashrc"), "changed"),
        **dict.fromkeys(
            ("/etc/issue.net", "/etc/skel/.profile", "/etc/skel/.bash_logout", "/usr/share/base-files"),
            "removed",
        ),
        **dict.fromkeys(("/opt/a", "/opt/a/b"), "added"),
    }
    found = diff(box)
    assert found.pop("/etc/hosts")
    assert found == expected
    assert list(diff(box, limit=2)) == sorted([*expected, "/etc/hosts"], key=lambda path: path.split("/"))
    assert list(diff(box, path="/opt/a/b")) == ["/opt/a/b"]


def test_a_watch_on_one_file_outlasts_writes_that_replace_it(box):
    write(box, "lone", b"")
    with box.attach(box.session("file-watch", path="lone")) as frames:
        assert next(frames)["type"] == "attached"
        for data in (b"1", b"2"):  # each puts another file in its place
            write(box, "beside", data)
            write(box, "lone", data)
            assert next(each for each in frames if "path" in each)["path"] == "/home/user/lone"
        box.sh("rm lone")
        assert list(frames)[-1]["type"] == "closed"
