"""Suspends a job until a person has approved it. The wait costs no memory, however long it is.

python examples/approval.py start           # prints what the job has changed so far, and its id
python examples/approval.py approve ID      # the very same process goes on
python examples/approval.py reject ID
"""

import sys

from spacebox import Sandbox

JOB = """
plan = [f"report-{year}.txt" for year in (2025, 2026)]
with open("plan.txt", "w") as file:
    print(*plan, file=file)
print("planned", flush=True)
import os, time
while not os.path.exists("approved"):
    time.sleep(0.05)
print("published", *plan)
"""


def start() -> None:
    box = Sandbox.create(suspended_retention="7d")
    next(iter(box.spawn(["python3", "-c", JOB])))  # its first line
    for change in box.diff():
        print(change.change, ascii(change.path))
    box.suspend()
    print(box.id)


def approve(box: Sandbox) -> None:
    box.wake()
    (job,) = box.processes()
    box.files.write("approved", "")
    print(box.process(job.id).wait().stdout, end="")
    box.delete()


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["start"]:
            start()
        case ["approve", name]:
            approve(Sandbox.connect(name))
        case ["reject", name]:
            Sandbox.connect(name).delete()
        case _:
            sys.exit(__doc__)
