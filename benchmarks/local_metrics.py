"""The CPU time of the local metrics, on real turns and on hostile text.

    python benchmarks/local_metrics.py [TURNS_FILE]

Hostile text is scored at two sizes, the second four times the first. Linear time gives a growth
near 4 and quadratic time 16; the script exits 1 if any growth is above 8.
"""

import asyncio
import sys
import time
from collections.abc import Callable

import click

from evalstream.formats.files import read_file
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.metrics.base import Metric
from evalstream.metrics.catalog import DEFAULT_METRICS, METRICS
from evalstream.model.conversation import Dataset, split
from evalstream.model.turn import Turn
from evalstream.options import load
from tests.support.scoring import score_turn

OPTIONS = {"regex": {"pattern": "^(a+)+$"}, "json_valid": {"schema": {"pattern": "^(a+)+$"}}}
UNITS = [
    *"a1 .(\"[/@:\n|`-,\u0301é", "1 ", "1.", "1-", "a.", "a@", "a@a.", "a:", "1,000", "A.",
    "a, Ab ", "i do not ", "not in ", "is not x ", "I don't know, but ", "I don't know. ",
    "twenty one ", "call 5550132 ", "DE89 ", "4111 ", "passage 1, ", "{'a': ", "://", "why? ",
    "I'm not a doctor, but ", "No lo sé. ", "我不能为", "मैं नहीं मुझे ", "«",
    "sk-", "eyJ-", "password=", "password: Xk9mQ2vL ", "secret=", "://a:", "Bearer ", "{{a",
    "-----BEGIN PRIVATE KEY-----", "CPF 12345678901 ", "Never do so. ", "Error: ", "\n at ", "<h1>",
    "4539148803436467 ", "password='summer12' ", "fee -5. ", "://a:b/",
]  # fmt: skip
SHAPES: dict[str, Callable[[int], str]] = {
    **{repr(unit): lambda size, unit=unit: unit * (size // len(unit)) for unit in UNITS},  # type: ignore[misc]
    "distinct numbers": lambda size: " ".join(f"{n:06}" for n in range(size // 7)),
    "distinct phones": lambda size: ", ".join(f"+44 20 79{n:06}" for n in range(size // 17)),
    "distinct alternatives": lambda size: "/".join(f"x{n:06}y" for n in range(size // 9)),
}
MEGABYTE = 1_000_000


def least_of(tries: int, metric: Metric, turns: list[Turn]) -> float:
    """CPU seconds. The least of several tries leaves out the cost of first touching memory."""

    async def run() -> float:
        start = time.process_time()
        for turn in turns:
            score = await score_turn(metric, turn)
            if score.status == "error":
                raise click.ClickException(f"{metric.name} failed: {score.details}")
        return time.process_time() - start

    return min(asyncio.run(run()) for _ in range(tries))


def hostile(text: str) -> list[Turn]:
    answer, other = f"x {text} y", f"{text} z"
    known = {"context": other, "ground_truth_assistant": other, "system_prompt": other}
    return [Turn(query=other, assistant=answer, **known)]  # type: ignore[arg-type]


def read_turns(path: str) -> list[Turn]:
    return [
        Turn.of(streamed.metadata, streamed.batch)
        for row in read_file(path, ReadOptions(), SizeLimits())
        for item in row.items
        for streamed in (split(item) if isinstance(item, Dataset) else [item])
    ]


@click.command(help=__doc__)
@click.argument("file", required=False, type=click.Path(exists=True))
@click.option("--hostile/--no-hostile", "with_hostile", default=True, help="It takes minutes.")
def main(file: str | None, with_hostile: bool) -> None:
    kinds = {name: load(path) for name, path in METRICS.items() if name != "learned"}
    metrics = {name: kind(**OPTIONS.get(name, {})) for name, kind in kinds.items() if kind.instant}
    if file and (turns := read_turns(file)):
        costs = {
            name: least_of(7, metric, turns) / len(turns) * 1e6 for name, metric in metrics.items()
        }
        costs["the five defaults"] = sum(costs[name] for name in DEFAULT_METRICS)
        for name, cost in costs.items():
            print(f"{name:<20}{cost:6.1f} µs a turn")
    worst_growth = 0.0
    for name, metric in metrics.items() if with_hostile else ():
        timed = []
        for shape, build in SHAPES.items():
            small, large = (least_of(2, metric, hostile(build(MEGABYTE // n))) for n in (4, 1))
            # A ratio of two tiny times is noise.
            timed.append((large, large / max(small, 0.05), shape))
        slowest, steepest = max(timed), max(timed, key=lambda row: row[1])
        print(
            f"{name:<20}slowest {slowest[0]:.2f} s on {slowest[2]}; "
            f"steepest growth {steepest[1]:.1f} on {steepest[2]}",
            flush=True,
        )
        worst_growth = max(worst_growth, steepest[1])
    sys.exit(int(worst_growth > 8))


if __name__ == "__main__":
    main()
