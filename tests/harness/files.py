"""The file routes of a sandbox, plainly."""

import base64
import io
import tarfile

from harness.api import key


def b64(data):
    return base64.b64encode(data).decode()


def verb(box, name, headers=None, **body):
    return box.api.post(f"{box.path}/files:{name}", json=body, headers=headers or key())


def done(box, name, **body):
    response = verb(box, name, **body)
    assert response.status_code == 200, response.text
    return response.json()


def write(box, path, data, **more):
    return done(box, "write", path=path, data_base64=b64(data), **more)


def read(box, path, **query):
    response = box.api.get(f"{box.path}/files/content", params={"path": path, **query})
    assert response.status_code == 200, response.text
    return response.content


def tar_of(*members):
    """Each is a name and bytes, or a TarInfo."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for member in members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
            else:
                (head := tarfile.TarInfo(member[0])).size = len(member[1])
                archive.addfile(head, io.BytesIO(member[1]))
    return buffer.getvalue()


def entry(name, kind, target=""):
    member = tarfile.TarInfo(name)
    member.type, member.linkname, member.mode = kind, target, 0o755
    return member


def diff(box, **query):
    found = {}
    while True:
        page = box.api.get(f"{box.path}/diff", params=query).raise_for_status().json()
        found |= {each["path"]: each["change"] for each in page["data"]}
        if not page["next_cursor"]:
            return found
        query["cursor"] = page["next_cursor"]


def problem(response):
    """The status, the code and the details of an error."""
    content = response.json().get("error") or response.json()
    return (
        response.status_code,
        content["code"],
        {each["key"]: each["value"] for each in content.get("details", ())},
    )
