"""On `seed` in a microVM, which may be an emulated one: no call has a deadline."""

from common import equal
from e2b import Sandbox, Volume

PATIENT = {"request_timeout": 0}


def workday():
    volume = Volume.create("shared", **PATIENT)
    volume.write_file("/a", "one", **PATIENT)
    box = Sandbox.create("seed", timeout=3600, volume_mounts={"/data": volume}, **PATIENT)
    box.files.write("note", "two")
    box.pause()
    box = box.connect(timeout=3600)
    said = box.commands.run(
        "uname -r; cat /data/a note; echo three > /data/b", user="root", cwd="/home/user", timeout=0
    )
    equal(said.stdout.rpartition("-cloud-amd64\n")[1:], ("-cloud-amd64\n", "onetwo"))
    equal(volume.read_file("/b", **PATIENT), "three\n")
    box.kill()
    equal(volume.read_file("/b", **PATIENT), "three\n")
    assert Volume.destroy(volume.volume_id, **PATIENT)
