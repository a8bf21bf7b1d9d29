"""Tries four fixes in four forks of one prepared sandbox, and keeps the best.

python examples/best_of_four.py
"""

import asyncio

from spacebox import AsyncSandbox

BROKEN = "def median(values):\n    return values[len(values) // 2]\n"
SCORE = """
from stats import median
cases = [([1], 1), ([3, 1, 2], 2), ([1, 2, 3, 4], 2.5), ([9, 1, 3, 5], 4)]
print(sum(median(values) == expected for values, expected in cases))
"""
# An agent would write these.
FIXES = {
    "sort": "def median(v):\n    return sorted(v)[len(v) // 2]\n",
    "mean": "def median(v):\n    return sum(v) / len(v)\n",
    "sort and average": "def median(v):\n    v, m = sorted(v), len(v) // 2\n    return (v[m] + v[~m]) / 2\n",
    "typo": "def median(v)\n",
}


async def attempt(box: AsyncSandbox, fix: str) -> int:
    await box.files.write("stats.py", fix)
    result = await box.run(["python3", "-B", "score.py"], timeout=60)
    return int(result.stdout) if result.ok else 0


async def main() -> None:
    async with await AsyncSandbox.create(max_lifetime="1h") as parent:
        await parent.files.write("stats.py", BROKEN)
        await parent.files.write("score.py", SCORE)
        forks = await parent.fork(len(FIXES))
    scores = await asyncio.gather(*map(attempt, forks, FIXES.values()))
    for name, score in zip(FIXES, scores, strict=True):
        print(f"{name}: {score} of 4")
    best = forks.pop(scores.index(max(scores)))
    await asyncio.gather(*(box.delete() for box in forks))
    print(f"kept {best.id}")


if __name__ == "__main__":
    asyncio.run(main())
