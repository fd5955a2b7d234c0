"""One run of one contender on Kafka."""

import json
import re
import socket
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import yaml

from benchmarks.speed.figures import RunFailed, Sample, level, percentile, require_all, steady
from benchmarks.speed.processes import Delays, Process, StandIn, costs, get, wait_for
from benchmarks.speed.topics import Arrivals, Topics
from benchmarks.speed.traffic import Traffic
from benchmarks.speed.venvs import python_with
from evalstream.llm.completion import ChatRequest
from evalstream.llm.judge import Judge
from evalstream.llm.protocols import OpenAI
from evalstream.metrics.judged.context import Context
from tests.support.kafka import free_port
from tests.support.releases import source_of

PARTITIONS = 6
SESSION_TIMEOUT = 6
_SCRAPE_INTERVAL = 5
_CLOSED_SESSIONS = 1000


@dataclass(frozen=True)
class Bench:
    """What all runs share."""

    servers: str
    traffic: Traffic
    folder: Path


@dataclass(frozen=True)
class Peer:
    module: str
    requirements: str = "requirements"
    variant: str = ""


class Worker(Process):
    """`evalstream worker`, with its defaults but for `settings`."""

    def __init__(
        self, topics: Topics, folder: Path, settings: Mapping[str, Any], release: str | None = None
    ) -> None:
        self._port, self._scraped = free_port(), time.monotonic()
        kafka = {"bootstrap_servers": topics.servers, "group_id": topics.group}
        config = {
            **settings,
            "kafka": kafka | settings.get("kafka", {}),
            "inputs": [
                {"topic": topics.input, "level": "stream_batches", **settings.get("inputs", {})}
            ],
            "outputs": {"results": topics.results},
            "http": {"port": self._port},
        }
        path = folder / f"{topics.group}-{self._port}.yaml"
        path.write_text(yaml.safe_dump(config))
        source = {"PYTHONPATH": str(source_of(release))} if release else None
        super().__init__([sys.executable, "-m", "evalstream", "worker", "-c", path], folder, source)

    def require_alive(self) -> None:
        super().require_alive()
        if time.monotonic() - self._scraped > _SCRAPE_INTERVAL:  # As Prometheus would.
            self.gauge("ready")

    def gauge(self, name: str) -> float:
        self._scraped = time.monotonic()
        with suppress(OSError):
            page = get(f"http://127.0.0.1:{self._port}/metrics").decode()
            if found := re.search(rf"^evalstream_{name} (\S+)", page, re.MULTILINE):
                return float(found[1])
        return 0


@dataclass(frozen=True)
class KafkaRun:
    """Drain a backlog, for the rate and the costs; then take paced traffic, for the latency."""

    messages: int
    peer: Peer | None = None
    """None is evalstream."""
    release: str | None = None
    """An earlier evalstream, in place of this one."""
    contexts: bool = False
    """Give every turn a context."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    partitions: int = PARTITIONS
    workers: int = 1
    judge: Delays | None = None
    calls: int = 1
    """Judge calls in flight, for each worker."""
    span: tuple[int, int] | None = None
    """The results to measure between. After them the judge stops making callers wait."""
    drains: bool = True
    """False stops the worker after `span`, and checks the results of all that it committed."""
    paced_seconds: float = 1.5
    pace_of: str | None = None
    """Pace at a third of this contender's rate, in place of a third of its own."""
    shadow: Literal["refusing", "hanging"] | None = None
    memory_at: tuple[int, int] | None = None

    @property
    def requirements(self) -> str | None:
        return self.peer.requirements if self.peer else None

    def __call__(self, bench: Bench, earlier: Mapping[str, Sample]) -> Sample:
        traffic = bench.traffic.for_a_judge() if self.judge else bench.traffic
        traffic = traffic.with_contexts() if self.contexts else traffic
        with ExitStack() as stack:
            topics = stack.enter_context(Topics(bench.servers, self.partitions))
            judge = stack.enter_context(StandIn(self.judge, bench.folder)) if self.judge else None
            processes = self._begin(bench, topics, traffic, judge, stack)
            count = self._drain(topics, processes, judge)
            reader, arrivals = stack.enter_context(closing(topics.reader())), Arrivals()
            _collect(topics, reader, arrivals, count, processes if self.drains else [])

            times = sorted(arrivals.times.values())
            window = steady(times, self.span, self.calls * self.workers)
            sample = costs(processes, window) | {"result_bytes": arrivals.bytes / len(times)}
            if judge:
                sample |= judge.figures(window, count)
            if self.memory_at:
                early, late = (level(processes[0].memory, times, n) for n in self.memory_at)
                sample |= {"early_mb": early, "late_mb": late, "late_over_early": late / early}
            if self.paced_seconds:
                if "rate" not in (pacer := earlier[self.pace_of] if self.pace_of else sample):
                    raise RunFailed(f"{self.pace_of} gave no rate to pace by")
                rate = pacer["rate"] / 3
                numbers = range(count, count + max(int(rate * self.paced_seconds), 5))
                sent = topics.pace(map(traffic.message, numbers), rate)
                count = numbers.stop
                _collect(topics, reader, arrivals, count, processes)
                waits = [1000 * (arrivals.times[n] - t) for n, t in zip(numbers, sent, strict=True)]
                sample |= {"p50_ms": percentile(waits, 0.5), "p99_ms": percentile(waits, 0.99)}
                sample |= {"paced_rate": rate}
            return sample | {"results": count, "duplicates": arrivals.duplicates}

    def _begin(
        self, bench: Bench, topics: Topics, traffic: Traffic, judge: Any, stack: ExitStack
    ) -> list[Process]:
        backlog = map(traffic.message, range(self.messages))
        if self.workers == 1:
            topics.fill(backlog)
        if self.peer:
            return [stack.enter_context(self._start_peer(self.peer, bench, topics, judge))]
        settings = dict(self.settings)
        if judge:
            settings["metrics"] = ["context"]
            settings["judge"] = {"base_url": judge.url, "model": "x", "concurrency": self.calls}
        if self.shadow:
            candidate = {"type": "rest", "base_url": self._dead_address(bench, stack)}
            settings["runners"] = {"candidate": candidate | {"shadow": True, "sample": 1}}
        workers: list[Process] = [
            stack.enter_context(Worker(topics, bench.folder, settings, self.release))
            for _ in range(self.workers)
        ]
        if self.workers > 1:  # A rebalance belongs to the start, not to the steady state.
            if not wait_for(topics.members_at_work, self.workers, workers):
                raise RunFailed("the workers didn't share the partitions")
            topics.fill(backlog)
        return workers

    def _start_peer(self, peer: Peer, bench: Bench, topics: Topics, judge: Any) -> Process:
        task = Context(model=Judge()).task
        job = {
            **{key: getattr(topics, key) for key in ("servers", "group", "input", "results")},
            "variant": peer.variant,
            "calls": self.calls,
            "judge": judge and f"{judge.url}/chat/completions",
            "system_prompt": task.system_prompt,
            "request": OpenAI().body(ChatRequest([], task.schema, 1024))[0]
            | {"model": "x", "temperature": 0},
        }
        module = f"benchmarks.speed.contenders.{peer.module}"
        command = [python_with(peer.requirements), "-m", module]
        return Process(command, bench.folder, {"BENCH_JOB": json.dumps(job)})

    def _dead_address(self, bench: Bench, stack: ExitStack) -> str:
        if self.shadow == "hanging":
            return stack.enter_context(StandIn(Delays(86_400), bench.folder)).url
        closed = stack.enter_context(socket.socket())  # Ours, and never listening.
        closed.bind(("127.0.0.1", 0))
        return f"http://127.0.0.1:{closed.getsockname()[1]}"

    def _drain(self, topics: Topics, processes: list[Process], judge: StandIn | None) -> int:
        """Wait out the measuring. Gives the number of messages that must have a result."""
        if self.span and judge:
            if not wait_for(topics.written, self.span[1] + 1, processes):
                raise RunFailed(f"it stalled after {topics.written():,} results")
            judge.hurry()
        if self.drains:
            return self.messages
        processes[0].stop()
        if (committed := topics.committed()) < (written := topics.written()) / 2:
            raise RunFailed(f"it committed only {committed:,} of {written:,} messages")
        return committed


@dataclass(frozen=True)
class SessionsRun:
    """Open sessions, kill the worker, and time how long its successor takes to have them all."""

    sessions: int
    release: str | None = None
    requirements = None

    def __call__(self, bench: Bench, earlier: Mapping[str, Sample]) -> Sample:
        count = self.sessions
        settings = {
            "kafka": {"session_timeout": SESSION_TIMEOUT},
            "inputs": {"session_idle": 3600},
            "limits": {"open_sessions": count, "open_sessions_bytes": 2**31},
        }

        def turn(number: int) -> tuple[bytes, bytes]:
            session = b"%d" % (number % count)
            message = bench.traffic.in_session(number, session)
            if number >= count:
                last = json.loads(message)
                last["batch"]["end_of_session"] = True
                last["metadata"] = json.loads(turn(number - count)[1])["metadata"]
                message = json.dumps(last).encode()
            return session, message

        with Topics(bench.servers, PARTITIONS) as topics, closing(topics.reader()) as reader:
            topics.fill(map(turn, range(count)))
            arrivals = Arrivals()
            with Worker(topics, bench.folder, settings, self.release) as first:
                _collect(topics, reader, arrivals, count, [first])
                committed = wait_for(topics.committed, count, [first])
                if not committed or first.gauge("open_sessions") != count:
                    raise RunFailed(f"{first.gauge('open_sessions'):,.0f} sessions were open")
            killed = time.time()
            sample = costs([first], steady(sorted(arrivals.times.values())))

            with Worker(topics, bench.folder, settings, self.release) as second:
                if not wait_for(lambda: second.gauge("open_sessions"), count, [second], 300):
                    raise RunFailed(f"{second.gauge('open_sessions'):,.0f} sessions came back")
                sample["recovery_s"] = time.time() - killed
                # A session that ends now must have its turn from before the kill as well.
                topics.fill(map(turn, range(count, count + _CLOSED_SESSIONS)))
                wait_for(topics.written, arrivals.records + 2 * _CLOSED_SESSIONS, [second])
                _collect(topics, reader, arrivals, count + _CLOSED_SESSIONS, [second])
            if (whole := arrivals.session_turns.count(2)) != _CLOSED_SESSIONS:
                raise RunFailed(f"{whole} of {_CLOSED_SESSIONS} sessions ended with both turns")
            return sample | {"recovered_peak_mb": second.peak_mb, "results": len(arrivals.times)}


def _collect(
    topics: Topics, reader: Any, arrivals: Arrivals, count: int, running: list[Process]
) -> None:
    """Wait for the first `count` results, reading none until there are enough of them."""
    if running and wait_for(topics.written, count, running):
        wait_for(lambda: arrivals.read(reader, topics.written()), count, running)
    arrivals.read(reader, topics.written())
    require_all(arrivals.times, count)
