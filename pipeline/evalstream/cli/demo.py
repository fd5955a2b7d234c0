import asyncio
import json
import threading
from collections.abc import Iterator
from contextlib import AsyncExitStack, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from rich.console import Console
from rich.live import Live
from rich.text import Text

from evalstream.cli import logs, loop
from evalstream.cli.inputs import check_paths, over_input
from evalstream.cli.options import config_option
from evalstream.cli.output import result_writer
from evalstream.cli.output_file import OutputFile, output_file
from evalstream.cli.reading import reading_options
from evalstream.cli.service import stop_signals
from evalstream.config import Config, load_config
from evalstream.config.loading import DEFAULT_PATH
from evalstream.demo import incident, traffic
from evalstream.demo.assistant import serve_assistant
from evalstream.demo.run import Demo
from evalstream.demo.setup import demo_config, with_ui
from evalstream.demo.view import View
from evalstream.errors import EvalstreamError
from evalstream.formats.decoder import Decoder
from evalstream.formats.files import Row, read_file
from evalstream.formats.settings import FileOptions, ReadOptions, SizeLimits
from evalstream.kafka.client.cluster import Cluster
from evalstream.kafka.client.embedded import EmbeddedBroker
from evalstream.model.result import FileSource, Result
from evalstream.model.text import one_line
from evalstream.ui.door import Door
from evalstream.ui.server import Server, follow
from evalstream.worker.changelog import changelog_topic

_SAMPLE_RATE = 10
_STORY = (
    "an hour of a bike shop's made-up traffic, and then more as it comes.\n"
    "Something went wrong 20 minutes ago. Look for it in What changed."
)


@click.command("demo")
@click.option("--input", "path", metavar="FILE", help="Your own traffic, in place of the sample.")
@click.option(
    "--out", metavar="FILE", help="Write results: JSON Lines, CSV for .csv, or - for stdout."
)
@click.option("--broker", metavar="HOST:PORT", help="Use this Kafka, on topics of the demo's own.")
@click.option(
    "--ui",
    "has_ui",
    is_flag=True,
    help="Show the results in a browser until Ctrl-C. The sample is then an incident to find.",
)
@config_option
@reading_options
def command(
    path: str | None,
    out: str | None,
    broker: str | None,
    has_ui: bool,
    config_path: Path | None,
    reading: FileOptions,
) -> None:
    """Start a broker and a worker, send traffic, show the results as they come, and stop.

    It needs no Docker, Java, key or network. The sample traffic is made up; the scores are real.
    """
    if has_ui and out:
        raise click.UsageError("--out can't be used with --ui, which runs until it is stopped.")
    # The view says what the worker would log.
    logs.start_logging("error")
    config = load_config(config_path)
    files = [path] if path else []
    check_paths(files)
    reading = over_input(config.input_for(sessions=False), reading, files)
    rows = read_file(path, reading, config.limits) if path else None
    if has_ui:
        loop.run(_in_browser(config, rows, broker))
        return
    reads = [*files, str(config_path or DEFAULT_PATH)]
    with output_file(out, reads) if out else nullcontext() as results:
        loop.run(_demo(config, rows, broker, results))


async def _demo(
    user: Config, rows: Iterator[Row] | None, broker: str | None, out: OutputFile | None
) -> None:
    progress = Console(stderr=True, highlight=False)
    on_problem = partial(_tell_problem, progress)
    async with AsyncExitStack() as stack:
        demo = Demo(await _set_up(user, broker, stack, has_assistant=not rows))
        metrics = demo.assembly.metrics
        view = View(metrics, progress)
        write = result_writer(out, [m.name for m in metrics]) if out else None

        def on_result(result: Result) -> None:
            view.add(result)
            if write:
                write(result)

        def status() -> Text:
            started = demo.sent or demo.worker.gauges().ready
            counts = f"sent {demo.sent:,}, finished {demo.messages():,}"
            return Text(f"\n{counts}" if started else "Starting the worker…", "bold")

        what = "your traffic" if rows else "made-up traffic of a bike shop's assistant"
        where = f"Kafka at {broker}" if broker else "an in-memory Kafka broker"
        progress.print(Text(f"Scoring {what}\nthrough {where}.\n"))
        live = Live(console=progress, get_renderable=status, transient=True, redirect_stdout=False)
        with live:
            if rows:
                await demo.run(rows, on_result, on_problem)
            else:
                await demo.run(
                    _sample(traffic.messages()),
                    on_result,
                    on_problem,
                    rate=_SAMPLE_RATE,
                    raw=traffic.BROKEN,
                    close_sessions=True,
                )
    if out and view.totals.nearly_whole(_rejected(demo)):
        # A few failures give exit code 1, but these are still the run's results.
        out.finish()
    console = Console(stderr=bool(out and out.is_stdout), highlight=False)
    _summarise(demo, view, console, own=rows is not None)


async def _in_browser(user: Config, rows: Iterator[Row] | None, broker: str | None) -> None:
    console, door = Console(stderr=True, highlight=False), Door(user.ui)
    stopping, no_more = asyncio.Event(), threading.Event()
    for number in stop_signals():
        asyncio.get_running_loop().add_signal_handler(number, stopping.set)
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="evalstream-demo-")))
        demo = Demo(with_ui(await _set_up(user, broker, stack, has_assistant=not rows), folder))
        metrics = demo.assembly.metrics
        views = stack.enter_context(follow(demo.config, metrics))
        url = await stack.enter_async_context(Server(demo.config, door, views, metrics).serving())
        story = "your traffic." if rows else _STORY
        console.print(Text(f"Scoring {story}\n\nOpen {url}. Ctrl-C ends the demo, labels and all."))

        async def play() -> None:
            sent = rows or _sample(incident.messages(no_more))
            await demo.run(sent, lambda _: None, partial(_tell_problem, console))
            await stopping.wait()

        async def wait() -> None:
            await stopping.wait()
            no_more.set()
            playing.cancel()

        playing, waiting = asyncio.create_task(play()), asyncio.create_task(wait())
        stack.callback(waiting.cancel)
        with suppress(asyncio.CancelledError):
            await playing


async def _set_up(
    user: Config, broker: str | None, stack: AsyncExitStack, *, has_assistant: bool
) -> Config:
    address = broker or stack.enter_context(EmbeddedBroker()).bootstrap_servers
    assistant = await stack.enter_async_context(serve_assistant()) if has_assistant else None
    config = demo_config(user, address, embedded=not broker, assistant_url=assistant)
    if broker:
        Cluster(config.kafka).close()  # If it is unreachable, there is nothing to undo.
        stack.callback(_delete_topics, config)
    return config


def _tell_problem(console: Console, source: FileSource, detail: str) -> None:
    console.print(Text(one_line(f"{source}: {detail}", 1000), "yellow"), soft_wrap=True)


def _sample(messages: Iterator[dict[str, Any]]) -> Iterator[Row]:
    decoder = Decoder(ReadOptions(), SizeLimits())
    for line, message in enumerate(messages, 1):
        source, text = FileSource(file="sample", line=line), json.dumps(message)
        yield Row(source, decoder.decode(text, origin=str(source)), None, len(text))


def _rejected(demo: Demo) -> int:
    return demo.tally.unreadable + demo.tally.refused + demo.messages("dead_letter")


def _summarise(demo: Demo, view: View, console: Console, own: bool) -> None:
    letters, filtered = demo.messages("dead_letter"), demo.messages("filtered")
    reasons = ", ".join(sorted({reason for _, reason in demo.worker.recorder.dead_letters}))
    console.print(
        f"\n{demo.sent:,} messages: {demo.messages('scored'):,} scored, {filtered:,} filtered out, "
        f"{letters:,} sent to dead letters{f' ({reasons})' if reasons else ''}.\n"
        f"Results: {view.totals.counts()}."
    )
    for part in view.summary():
        console.print(part)
    if demo.open_sessions:
        console.print(f"{demo.open_sessions:,} sessions were still open, and have no result.")
    if not own:
        console.print("Next, an incident in your browser:  evalstream demo --ui")
        console.print("Or your own file:  evalstream evaluate FILE")
        return
    problems = []
    if rejected := _rejected(demo):
        problems.append(f"Rejected rows, each named above: {rejected:,}.")
    elif not demo.sent and not demo.tally.filtered:
        problems.append("There was nothing to score.")
    if view.totals.failures:
        problems.append(
            f"Failed calls: {view.totals.failures:,}. The first: {view.totals.first_failure}"
        )
    if problems:
        raise EvalstreamError("\n".join(problems))


def _delete_topics(config: Config) -> None:
    outputs, group = config.outputs, config.kafka.group_id
    topics = [outputs.results, outputs.dead_letters, outputs.retries, outputs.labels]
    topics += [entry.topic for entry in config.inputs]
    topics += [changelog_topic(group, entry.topic) for entry in config.inputs if entry.session_idle]
    try:
        with Cluster(config.kafka) as cluster:
            cluster.delete_topics(topics)
    except EvalstreamError as error:
        click.echo(f"The topics {group}.* are left on the broker. {error}", err=True)
