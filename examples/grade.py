"""Grades a submission that nobody trusts: under limits, with no network, and afresh for each case.

python examples/grade.py SUBMISSION.py

The submission is to read a number and print its square. The answers never enter the sandbox.
"""

import sys

from spacebox import Result, Sandbox

CASES = {"3": "9", "-12": "144", "100000": "10000000000"}


def verdict(result: Result, expected: str) -> str:
    if result.status == "timed_out":
        return "too slow"
    if result.cause:
        return result.cause.replace("_", " ")
    if not result.ok:
        return "crashed"
    return "passed" if result.stdout.strip() == expected else "wrong answer"


def main(submission: str) -> int:
    verdicts = []
    with Sandbox.create(memory_mib=128, disk_mib=64, cpus=1, max_lifetime="10m") as box:
        box.files.upload(submission, "submission.py")
        clean = box.checkpoint()
        for given, expected in CASES.items():
            if verdicts:
                box.rollback(clean)  # whatever the last run has left or broken
            result = box.run(["python3", "submission.py"], input=given, timeout=5, max_output=2**20)
            verdicts.append(verdict(result, expected))
            print(f"{given}: {verdicts[-1]}")
    return int(set(verdicts) != {"passed"})


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]) if len(sys.argv) == 2 else __doc__)
