"""Runs of a worker under strain: large traffic for its memory, and a backlog for its restarts."""

import json
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from benchmarks.speed.figures import RunFailed, Sample
from benchmarks.speed.kafka_runs import PARTITIONS, SESSION_TIMEOUT, Bench, Worker
from benchmarks.speed.processes import Delays, StandIn, wait_for
from benchmarks.speed.topics import Topics
from benchmarks.speed.traffic import Traffic
from evalstream.kafka.client.reader import read_topics
from evalstream.kafka.settings import KafkaConfig
from evalstream.metrics.catalog import DEFAULT_METRICS

Message = Callable[[Traffic, int], dict[str, Any]]

_JUDGED = [*DEFAULT_METRICS, "context", "conversational", "relevance"]
# Long enough for a worker to fill up behind its judge. Then the judge answers at once.
_FILLING_SECONDS = 20
_SETTLED_SECONDS = 8


def _turn(traffic: Traffic, number: int) -> dict[str, Any]:
    batch = traffic.turns[number % len(traffic.turns)]["batch"]
    question = f"{batch['query']} (#{number})"
    return {"qa_id": str(number), "query": question, "assistant": batch["assistant"]}


def _alone(traffic: Traffic, number: int, **fields: Any) -> dict[str, Any]:
    metadata = {"session_id": str(number), "assistant_id": "bot", "context": "Be brief."}
    return {"metadata": metadata, "batch": _turn(traffic, number) | fields}


def _prose(traffic: Traffic, number: int, size: int) -> str:
    answers = " ".join(_turn(traffic, number + n)["assistant"] for n in range(size // 100))
    return (answers * (size // len(answers) + 1))[:size]


def long_session(traffic: Traffic, number: int) -> dict[str, Any]:
    turns = [_turn(traffic, 20 * number + n) for n in range(20)]
    session = {"session_id": str(number), "assistant_id": "bot", "conversation": turns}
    return session | {"context": _prose(traffic, number, 50_000)}


def chinese_context(traffic: Traffic, number: int) -> dict[str, Any]:
    text = "".join(chr(0x4E00 + (number + n * n) % 3000) for n in range(4000))
    return _alone(traffic, number, context=text * 10)


def emoji_context(traffic: Traffic, number: int) -> dict[str, Any]:
    """One emoji makes Python keep every character of its text in four bytes."""
    return _alone(traffic, number, context="Orders ship on Monday. " * 10_000 + "🙂")


def empty_objects(traffic: Traffic, number: int) -> dict[str, Any]:
    """Every other one is 15 MB, and over `limits.message_values`. The rest are just within it."""
    return _alone(traffic, number, unknown=[{}] * (5_000_000 if number % 2 else 990_000))


@dataclass(frozen=True)
class MemoryRun:
    """Work through a backlog. With open sessions, a successor then restores them."""

    message: Message
    count: int
    judge: Delays | None = None
    inputs: Mapping[str, Any] = field(default_factory=dict)
    enough: int | None = None
    """Stop once so many are committed, with the worker still full."""
    requirements = None

    def __call__(self, bench: Bench, earlier: Mapping[str, Sample]) -> Sample:
        traffic = bench.traffic.for_a_judge()
        settings: dict[str, Any] = {"kafka": {"session_timeout": SESSION_TIMEOUT}}
        settings["inputs"] = {"level": None, **self.inputs}
        with ExitStack() as stack:
            topics = stack.enter_context(Topics(bench.servers, PARTITIONS))
            topics.fill((b"%d" % n, _encoded(self.message(traffic, n))) for n in range(self.count))
            judge = stack.enter_context(StandIn(self.judge, bench.folder)) if self.judge else None
            if judge:
                settings |= {"metrics": _JUDGED, "judge": {"base_url": judge.url, "model": "x"}}
            with Worker(topics, bench.folder, settings) as first:
                if judge and wait_for(topics.written, 1, [first]):
                    time.sleep(_FILLING_SECONDS)
                    judge.hurry()
                if not wait_for(topics.committed, self.enough or self.count, [first]):
                    raise RunFailed(f"it committed {topics.committed():,} of {self.count:,}")
                sessions = first.gauge("open_sessions")
            sample = {"peak_mb": first.peak_mb, "results": topics.written()}
            if sessions:
                with Worker(topics, bench.folder, settings) as second:
                    if not wait_for(lambda: second.gauge("ready"), 1, [second]):
                        raise RunFailed("the successor never restored the sessions")
                sample["recovered_peak_mb"] = second.peak_mb
            return sample


@dataclass(frozen=True)
class RescaleRun:
    """From two workers to three and back, behind a backlog that outlasts the run."""

    judge: Delays
    release: str | None = None
    requirements = None

    def __call__(self, bench: Bench, earlier: Mapping[str, Sample]) -> Sample:
        with ExitStack() as stack:
            topics = stack.enter_context(Topics(bench.servers, PARTITIONS))
            judge = stack.enter_context(StandIn(self.judge, bench.folder))
            settings = {"metrics": ["context"], "judge": {"base_url": judge.url, "model": "x"}}
            workers: list[Worker] = []

            def until_settled() -> None:
                if not wait_for(lambda: topics.members_at_work() == len(workers), 1, workers):
                    raise RunFailed("the workers didn't share the partitions")
                time.sleep(_SETTLED_SECONDS)

            # Before any worker reads. A burst reaches one partition after another and is scored in
            # that order, which would count as a pause of the later ones.
            topics.fill(map(bench.traffic.for_a_judge().message, range(30_000)))
            for count in (2, 1):
                started = (
                    Worker(topics, bench.folder, settings, self.release) for _ in range(count)
                )
                workers += map(stack.enter_context, started)
                until_settled()
            workers.pop().stop()
            until_settled()
            # The last stop is not measured, so it must find nothing left to repeat.
            measured_until = time.time()
            judge.hurry()
            if not wait_for(topics.committed, 30_000, workers):
                raise RunFailed("the workers didn't finish the backlog")
            sample = _pauses(topics, measured_until)
            return sample | {"repeated_calls": judge.stats()["calls"] - sample["results"]}


def _pauses(topics: Topics, until: float) -> Sample:
    """The longest time in which no partition gave a result, and in which any one gave none."""
    times: dict[int, list[float]] = defaultdict(list)
    ids, records = set(), 0
    kafka = KafkaConfig(bootstrap_servers=topics.servers)
    with closing(read_topics(kafka, [topics.results])) as results:
        for record in results:
            result, records = json.loads(record.value or b""), records + 1
            ids.add(result["id"])
            if record.timestamp < until:
                times[result["source"]["partition"]].append(record.timestamp)

    def longest(stamps: list[float]) -> float:
        return max(later - sooner for sooner, later in pairwise([*sorted(stamps), until]))

    return {
        "pause_s": longest([stamp for each in times.values() for stamp in each]),
        "partition_pause_s": max(map(longest, times.values())),
        "results": len(ids),
        "duplicates": records - len(ids),
    }


def _encoded(message: dict[str, Any]) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode()
