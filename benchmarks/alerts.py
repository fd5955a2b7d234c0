"""How often EvalstreamFailureRateRose cries wolf, and how soon it notices a real rise.

    python -m benchmarks.alerts

Years of traffic are too slow to put through Prometheus, so `firing` repeats the rule's arithmetic
with the rule's own constants. tests/deploy/test_simulation.py holds it to what promtool says.
"""

import math
import random
import statistics
from collections.abc import Iterator
from itertools import accumulate, pairwise

import click

from deploy.monitoring import settings as rule

STEPS_AN_HOUR = rule.HOUR // rule.STEP
DAY = 24 * STEPS_AN_HOUR
WEEK = 7 * DAY
PATIENCE = 12 * STEPS_AN_HOUR

Traffic = list[tuple[int, int]]
"""The scores that passed and failed in each step."""


def traffic(rng: random.Random, per_minute: float, failure_rate: float, steps: int) -> Traffic:
    turns = per_minute * rule.STEP / 60
    passed = _poisson(rng, turns * (1 - failure_rate), steps)
    return list(zip(passed, _poisson(rng, turns * failure_rate, steps), strict=True))


def _poisson(rng: random.Random, mean: float, draws: int) -> list[int]:
    spread = 8 * math.sqrt(mean) + 8
    counts = range(max(0, int(mean - spread)), int(mean + spread))
    weights = [math.exp(k * math.log(mean) - mean - math.lgamma(k + 1)) for k in counts]
    return rng.choices(counts, weights, k=draws)


def firing(steps: Traffic) -> Iterator[bool]:
    """Whether the alert is firing at the end of each step."""
    pending, keep = rule.PENDING // rule.STEP, rule.KEEP_FIRING // rule.STEP
    held = missed = 0
    fires = False
    for rise in _rises(steps):
        held = held + 1 if rise > 1 else 0
        missed = 0 if rise > rule.LASTING else missed + 1
        fires = held > pending or (fires and missed <= keep)
        yield fires


def _rises(steps: Traffic) -> Iterator[float]:
    """Each step's rise, as a share of what it takes to fire."""
    scored = _recorded([passed + failed for passed, failed in steps])
    failures = _recorded([failed for _, failed in steps])
    # A range holds the samples at both of its ends.
    windows = [seconds // rule.STEP + 1 for seconds in rule.WINDOWS.values()]
    day = rule.BASELINE // rule.STEP + 1
    for now in range(1, len(scored)):
        for window in windows:
            start = max(0, now - window)
            if scored[now] - scored[start] >= rule.ENOUGH:
                break
        first = max(0, now - day)
        n, baseline_n = scored[now] - scored[start], scored[start] - scored[first]
        live = scored[now] > scored[max(0, now - windows[0])]
        if not live or n < rule.FEWEST or baseline_n < rule.ENOUGH:
            yield 0
            continue
        recent = (failures[now] - failures[start]) / n
        baseline = (failures[start] - failures[first] + 1) / (baseline_n + 2)
        rise = 2 * (math.asin(math.sqrt(recent)) - math.asin(math.sqrt(baseline)))
        chance = rule.STANDARD_ERRORS * math.sqrt(1 / n + 1 / baseline_n)
        yield rise / max(chance, rule.SMALLEST_RISE)


def _recorded(counts: list[int]) -> list[float]:
    """The running total of the recorded rate, which spreads each count over several steps."""
    width = rule.SMOOTHING // rule.STEP
    counter = [0] * width + list(accumulate(counts))
    spread = (now - then for then, now in zip(counter, counter[width:], strict=False))
    return [total / width for total in accumulate(spread, initial=0)]


def false_alarms(rng: random.Random, per_minute: float, weeks: int, wander: float) -> int:
    """Alerts in healthy traffic. Each hour's failure rate is 5%, give or take `wander`."""
    steps: Traffic = []
    for _ in range((DAY + weeks * WEEK) // STEPS_AN_HOUR):
        steps += traffic(rng, per_minute, 0.05 + rng.uniform(-wander, wander), STEPS_AN_HOUR)
    return sum(now and not before for before, now in pairwise(firing(steps)))


def minutes_to_notice(rng: random.Random, per_minute: float) -> float:
    steps = traffic(rng, per_minute, 0.05, DAY) + traffic(rng, per_minute, 0.20, PATIENCE)
    for step, fires in enumerate(firing(steps), 1):
        if fires and step > DAY:
            return (step - DAY) * rule.STEP / 60
    return math.inf


@click.command()
@click.option("--weeks", default=104, show_default=True, help="Of healthy traffic, at each rate.")
@click.option("--rises", default=200, show_default=True, help="From 5% to 20%, at each rate.")
@click.option("--seed", default=1, show_default=True)
def main(weeks: int, rises: int, seed: int) -> None:
    rng = random.Random(seed)
    print(
        "| Turns a minute | False alarms a week, steady 5% | The same, 3% to 7% by the hour "
        "| Minutes to notice, median | 95th percentile | Not noticed in 12 hours |"
    )
    print("|---" * 6 + "|")
    for per_minute in (1, 10, 1000):
        alarms = [false_alarms(rng, per_minute, weeks, wander) for wander in (0, 0.02)]
        waits = sorted(minutes_to_notice(rng, per_minute) for _ in range(rises))
        cells = [
            f"{per_minute:,}",
            *(f"{count / weeks:.3f} ({count} in {weeks} weeks)" for count in alarms),
            f"{statistics.median(waits):g}",
            f"{waits[math.ceil(rises * 0.95) - 1]:g}",
            f"{waits.count(math.inf)} of {rises}",
        ]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
