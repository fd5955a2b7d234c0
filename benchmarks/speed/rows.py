"""What is run, and what each row must reach.

Message counts give each contender a few seconds of steady work on two cores.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from benchmarks.speed import strain_runs
from benchmarks.speed.figures import Target, call_limit
from benchmarks.speed.kafka_runs import SESSION_TIMEOUT, KafkaRun, Peer, SessionsRun
from benchmarks.speed.library_runs import LibraryRun
from benchmarks.speed.processes import Delays
from benchmarks.speed.strain_runs import MemoryRun, RescaleRun

Run = KafkaRun | SessionsRun | LibraryRun | MemoryRun | RescaleRun


@dataclass(frozen=True)
class Row:
    title: str
    runs: Mapping[str, Run]
    targets: Sequence[Target]
    once: bool = False
    """It takes a minute or more, so it isn't repeated."""
    close: Sequence[str] = ()
    """The contenders of targets that are within the machine's noise. They get more repeats."""


FAUST, FAUST_AIOHTTP = Peer("faust_agent"), Peer("faust_agent", variant="aiohttp")
FASTSTREAM, FASTSTREAM_BATCH = Peer("faststream_app"), Peer("faststream_app", variant="batch")
QUIX, BARE = Peer("quix_app", "requirements-quix"), Peer("aiokafka_loop")

RELEASE = "0.1"
_OLD = f"evalstream {RELEASE}"

_TRIVIAL = KafkaRun(60_000, settings={"metrics": ["empty"]})
_WITH_CONTEXTS = KafkaRun(10_000, contexts=True, paced_seconds=0)
_JUDGE_200MS = KafkaRun(15_000, judge=Delays(0.2), calls=1000)
_JUDGE_1S = KafkaRun(2400, judge=Delays(1), calls=300, paced_seconds=0)
_JUDGE_2S = KafkaRun(12_000, judge=Delays(2), calls=2000, partitions=1)
# Until the first slow calls end, ever more slots go to them: measure after that.
_SLOW_TAIL = replace(
    _JUDGE_2S, judge=Delays(2, 0.01, 30), messages=48_000, span=(31_000, 41_000), paced_seconds=0
)
_BACKLOG = replace(_JUDGE_1S, messages=200_000, partitions=1, span=(750, 3150), drains=False)
_LOCAL = KafkaRun(20_000)
_SHADOWED = KafkaRun(30_000, paced_seconds=0)


def _of_limit(limit: float, share: float) -> Target:
    return Target(f"of the limit, {limit:,.0f} a second", over=limit, at_least=share, unit="%")


def _old(run: KafkaRun, **changes: Any) -> KafkaRun:
    return replace(run, release=RELEASE, **changes)


def _over_old(label: str, figure: str = "rate", **bounds: Any) -> Target:
    return Target(f"{label} over {RELEASE}'s", figure, over=_OLD, **bounds)


def _memory_under(megabytes: int) -> Target:
    return Target("peak memory", "peak_mb", at_most=megabytes, unit="MB")


def _large(title: str, run: MemoryRun, mebibytes: int = 750) -> Row:
    most = mebibytes * 2**20 // 10**6
    targets = [_memory_under(most)]
    if "session_idle" in run.inputs:
        label = "peak memory of the successor"
        targets.append(Target(label, "recovered_peak_mb", at_most=most, unit="MB"))
    return Row(title, {"evalstream": run}, targets, once=True)


def _memory_flat(early: int, late: int) -> Target:
    label = f"memory after {late:,}, over that after {early:,}"
    return Target(label, "late_over_early", at_least=0.9, at_most=1.1, unit="%")


# Both versions wait for the same judge, so neither can be ahead by more than the noise.
_LEVEL_WITH_OLD = _over_old("rate", at_least=0.98)

ROWS = {
    "trivial": Row(
        "Read, validate and publish, with a trivial metric",
        {
            # Those with the closest targets run next to it.
            "Quix Streams": KafkaRun(60_000, QUIX),
            "evalstream": _TRIVIAL,
            "FastStream, batches": KafkaRun(60_000, FASTSTREAM_BATCH),
            _OLD: _old(_TRIVIAL, messages=40_000),
            "Faust": KafkaRun(10_000, FAUST),
            "FastStream": KafkaRun(25_000, FASTSTREAM),
            "aiokafka loop": KafkaRun(100_000, BARE),
        },
        [
            Target("over stock Faust", over="Faust", at_least=4),
            Target("over FastStream", over="FastStream", at_least=1.5),
            Target("over FastStream with batches", over="FastStream, batches", at_least=1),
            Target("over Quix Streams", over="Quix Streams", at_least=1),
            Target("over the bare loop", over="aiokafka loop"),
            _over_old("CPU a message", "cpu_us", at_most=0.7),
            _over_old("peak memory", "peak_mb", at_most=1),
        ],
        close=("Quix Streams", "evalstream", "FastStream, batches", _OLD),
    ),
    "default-metrics": Row(
        "The default local metrics",
        {"evalstream": _LOCAL, _OLD: _old(_LOCAL), "Faust, no scoring": KafkaRun(10_000, FAUST)},
        [
            Target("over stock Faust with no scoring", over="Faust, no scoring", at_least=1),
            _over_old("rate", at_least=1),
        ],
    ),
    "contexts": Row(
        "The same, with a context on every turn",
        {"evalstream": _WITH_CONTEXTS, _OLD: _old(_WITH_CONTEXTS)},
        [_over_old("rate", at_least=1.3)],
        close=("evalstream", _OLD),
    ),
    "judge-200ms": Row(
        "A 200 ms judge, 1,000 calls in flight",
        {
            "aiokafka loop": replace(_JUDGE_200MS, peer=BARE),
            "evalstream": _JUDGE_200MS,
            _OLD: _old(_JUDGE_200MS),
            "Faust": replace(_JUDGE_200MS, peer=FAUST, messages=1500),
            "Faust, aiohttp": replace(_JUDGE_200MS, peer=FAUST_AIOHTTP, messages=6000),
            "FastStream": replace(_JUDGE_200MS, peer=FASTSTREAM, messages=8000),
            "Quix Streams": replace(_JUDGE_200MS, peer=QUIX, messages=12, paced_seconds=0),
        },
        [
            Target("over stock Faust", over="Faust", at_least=5),
            Target("over FastStream", over="FastStream", at_least=1.5),
            Target("over Faust with aiohttp", over="Faust, aiohttp"),
            Target("over the bare loop", over="aiokafka loop", at_least=0.9),
            _over_old("rate", at_least=1),
        ],
        close=("aiokafka loop", "evalstream"),
    ),
    "judge-2s": Row(
        "A 2 s judge, 2,000 in flight, one partition",
        {"evalstream": _JUDGE_2S, _OLD: _old(_JUDGE_2S)},
        [_of_limit(call_limit(2000, 2), 0.9), _LEVEL_WITH_OLD],
    ),
    "judge-slow-tail": Row(
        "The same, with 1% of calls taking 30 s",
        {"evalstream": _SLOW_TAIL, _OLD: _old(_SLOW_TAIL)},
        [_of_limit(call_limit(2000, 2, 0.01, 30), 0.85), _LEVEL_WITH_OLD],
        once=True,
    ),
    "backlog": Row(
        "A 1 s judge, 300 in flight, one partition with a backlog of 200,000",
        {"evalstream": _BACKLOG, _OLD: _old(_BACKLOG)},
        [
            _of_limit(call_limit(300, 1), 0.9),
            _LEVEL_WITH_OLD,
            _memory_under(250),
            _over_old("peak memory", "peak_mb", at_most=1),
        ],
    ),
    "library": Row(
        "A 50 ms judge through `Context.run`",
        {
            "evalstream": LibraryRun("context_run", 4000, Delays(0.05)),
            "Fair Forge": LibraryRun(
                "fair_forge_run", 50, Delays(0.05), "requirements-fair-forge", "insight"
            ),
        },
        [Target("over Fair Forge", over="Fair Forge", at_least=50)],
    ),
    "latency": Row(
        "End to end at a third of our top rate, default local metrics",
        {
            "evalstream": replace(_LOCAL, paced_seconds=6),
            "aiokafka loop": KafkaRun(60_000, BARE, paced_seconds=6, pace_of="evalstream"),
        },
        [
            Target("p50 over the bare loop's", "p50_ms", over="aiokafka loop", at_most=2),
            Target("p99 over the bare loop's", "p99_ms", over="aiokafka loop", at_most=3),
        ],
        close=("evalstream", "aiokafka loop"),
    ),
    "two-workers": Row(
        "Two workers, each at its limit of 300 calls to a 1 s judge",
        {"one worker": _JUDGE_1S, "two workers": replace(_JUDGE_1S, workers=2, messages=4800)},
        [Target("over one worker", of="two workers", over="one worker", at_least=1.8)],
    ),
    "dead-shadow": Row(
        "Production beside a dead shadow candidate, default local metrics",
        {
            "no shadow": _SHADOWED,
            "refusing": replace(_SHADOWED, shadow="refusing"),
            "hanging": replace(_SHADOWED, shadow="hanging"),
        },
        [
            Target(
                f"{how}, of the rate with none", of=how, over="no shadow", at_least=0.9, unit="%"
            )
            for how in ("refusing", "hanging")
        ],
        close=("no shadow", "refusing", "hanging"),
    ),
    "memory": Row(
        "A million messages at the defaults",
        {"evalstream": KafkaRun(1_000_000, paced_seconds=0, memory_at=(100_000, 1_000_000))},
        [_memory_under(200), _memory_flat(100_000, 1_000_000)],
        once=True,
    ),
    "stream-memory": Row(
        "`Context.stream` on an endless queue, with a judge that answers at once",
        {
            "evalstream": LibraryRun(
                "context_stream", 500_000, Delays(0), memory_at=(50_000, 500_000)
            )
        },
        [_memory_flat(50_000, 500_000)],
        once=True,
    ),
    "sessions": Row(
        "100,000 open sessions, then SIGKILL",
        {"evalstream": SessionsRun(100_000), _OLD: SessionsRun(100_000, RELEASE)},
        [
            Target("peak memory", "peak_mb", unit="MB"),
            _over_old("peak memory", "peak_mb", at_most=1),
            Target("peak memory of the successor", "recovered_peak_mb", unit="MB"),
            Target(
                f"until all are back, with a session timeout of {SESSION_TIMEOUT} s",
                "recovery_s",
                unit="s",
            ),
            _over_old("that time", "recovery_s", at_most=1),
        ],
        once=True,
    ),
    "long-sessions": _large(
        "700 sessions of 20 turns with a 50 kB context, three metrics on a 2 s judge",
        MemoryRun(strain_runs.long_session, 700, Delays(2), enough=200),
        mebibytes=500,
    ),
    "chinese-sessions": _large(
        "7,000 open sessions, each with a Chinese context of 120 kB, then SIGKILL",
        MemoryRun(strain_runs.chinese_context, 7000, inputs={"session_idle": 3600}),
    ),
    "every-limit": _large(
        "2,000 open sessions with an emoji in a 230 kB context, three metrics on a 2 s judge",
        MemoryRun(strain_runs.emoji_context, 2000, Delays(2), {"session_idle": 3600}),
    ),
    "empty-objects": _large(
        "Messages of 5,000,000 and of 990,000 empty objects, behind a 2 s judge",
        MemoryRun(strain_runs.empty_objects, 12, Delays(2)),
    ),
    "rescale": Row(
        "Two workers to three and back, behind a backlog and a judge that takes 1 or 2 s",
        {"evalstream": RescaleRun(Delays(1, 0.5, 2))},
        [
            Target("longest pause of a partition", "partition_pause_s", at_most=5, unit="s"),
            Target("paid calls repeated", "repeated_calls", at_most=0, unit="calls"),
        ],
    ),
}
