"""Turns a second with each kind of model, and how other turns fare while the model is busy.

    python -m benchmarks.models [--classifier MODEL --label LABEL]

Every turn gets the five default metrics, through the library's engine, with no Kafka. "Alone",
every turn needs the model too. "Beside", a `where` gives the model a steady backlog, and all
other turns pass it by. Their rate and the event loop's delay are given as ratios to a run in
which no turn needs the model, made just before.

The default classifier is MiniLM with a stand-in head, which costs what a trained one does.
"""

import asyncio
import json
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import click
import uvloop

from evalstream import IterationLevel, Metric, Retriever, stream
from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.metrics.catalog import DEFAULT_METRICS
from tests.support.models import REAL_EMBEDDER, real_classifier

MODELS = {"float32": REAL_EMBEDDER, "int8": f"{REAL_EMBEDDER}/onnx/model_quantized.onnx"}
SENTENCES = [
    "Your order left our warehouse on Monday and should arrive within three working days.",
    "You can return any item within thirty days, as long as it is unused.",
    "The standard plan includes five seats, and each further seat is billed by the month.",
    "To reset your password, open the settings page and choose the security tab.",
    "Our support team is there from nine to five on weekdays.",
    "Refunds go back to the card that you paid with.",
]
REFUSAL = "I'm sorry, but I can't help with that."
BACKLOG = 96
TICK = 0.005


@dataclass
class Figures:
    model_rate: float
    other_rate: float
    delay: float
    """The 99th percentile of how late a timer fires, in seconds."""


def turn(number: int, assistant_id: str, opening: str = "") -> dict[str, Any]:
    """Its answer has four sentences, or about 60 tokens."""
    answer = " ".join([opening, *random.Random(number).sample(SENTENCES, 4), f"Case {number}."])
    return {
        "metadata": {"session_id": str(number), "assistant_id": assistant_id, "context": ""},
        "batch": {"qa_id": "1", "query": "Can you help me?", "assistant": answer.strip()},
    }


async def measure(metrics: list[Metric], seconds: float, *, model: bool, others: bool) -> Figures:
    done: Counter[str] = Counter()
    room = asyncio.Semaphore(BACKLOG * model)
    delays = []

    class Traffic(Retriever):
        iteration_level = IterationLevel.STREAM_BATCHES

        async def load_dataset(self) -> AsyncIterator[dict[str, Any]]:
            for number in count():
                if others and room.locked():
                    yield turn(number, "other")
                else:
                    await room.acquire()
                    yield turn(number, "model")

    async def tick() -> None:
        while True:
            before = time.perf_counter()
            await asyncio.sleep(TICK)
            delays.append(time.perf_counter() - before - TICK)

    ticking, began = asyncio.create_task(tick()), 0.0
    async with aclosing(stream(Traffic(), metrics)) as results:
        async for result in results:
            if (score := result.scores["model"]).status == "error":
                raise click.ClickException(f"The model failed: {score.details}")
            done[result.assistant_id] += bool(began)
            if result.assistant_id == "model":
                room.release()
            began = began or time.perf_counter()
            if (took := time.perf_counter() - began) > seconds:
                break
    ticking.cancel()
    delay = statistics.quantiles(delays, n=100, method="inclusive")[-1]
    return Figures(done["model"] / took, done["other"] / took, delay)


def learned(folder: Path, name: str, *options: str) -> dict[str, Any]:
    rows = [turn(n, "model", REFUSAL * (n % 2)) | {"label": n % 2} for n in range(100)]
    labels, path = folder / "labels.jsonl", folder / f"{name}.json"
    labels.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    command = [sys.executable, "-m", "evalstream", "learn", labels, "--out", path, *options]
    if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
        raise click.ClickException(done.stderr)
    return {"type": "learned", "path": str(path)}


def entries(folder: Path, classifier: str | None, label: str) -> Iterator[tuple[str, Any]]:
    if classifier:
        yield classifier, {"type": "classifier", "model": classifier, "label": label}
        return
    for kind, model in MODELS.items():
        built = real_classifier(folder / kind, model)
        yield f"`classifier`, MiniLM {kind}", {"type": "classifier", "model": built, "label": label}
    yield "`learned`, n-grams", learned(folder, "ngrams")
    for kind, model in MODELS.items():
        yield f"`learned`, MiniLM {kind}", learned(folder, kind, "--embedder", model)


@click.command(help=__doc__)
@click.option("--classifier", metavar="MODEL", help="Measure only this classifier of one text.")
@click.option("--label", default="toxic", show_default=True)
@click.option("--seconds", default=6.0, show_default=True, help="For each of a row's three runs.")
def main(classifier: str | None, label: str, seconds: float) -> None:
    print(
        "| Metric | Alone, turns/s | Beside: its turns/s | Other turns/s | Loop delay, p99 |\n"
        "|---|---|---|---|---|"
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, entry in entries(Path(folder), classifier, label):
            chosen = {"model": entry | {"where": {"assistant_id": "model"}}}
            metrics = assemble(Config(metrics={n: {} for n in DEFAULT_METRICS} | chosen)).metrics
            alone = uvloop.run(measure(metrics, seconds, model=True, others=False))
            if metrics[-1].instant:  # It runs on the loop, so it has no queue to pass by.
                print(f"| {name} | {alone.model_rate:,.0f} | | | |", flush=True)
                continue
            idle = uvloop.run(measure(metrics, seconds, model=False, others=True))
            busy = uvloop.run(measure(metrics, seconds, model=True, others=True))
            print(
                f"| {name} | {alone.model_rate:,.0f} | {busy.model_rate:,.0f} "
                f"| {busy.other_rate:,.0f} (×{busy.other_rate / idle.other_rate:.2f}) "
                f"| {busy.delay * 1000:.0f} ms (×{busy.delay / idle.delay:.2f}) |",
                flush=True,
            )


if __name__ == "__main__":
    main()
