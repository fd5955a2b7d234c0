import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from functools import partial
from pathlib import Path

import click
from click.core import ParameterSource

from evalstream.assembly import assemble
from evalstream.cli import logs, loop
from evalstream.cli.costs import cost_lines
from evalstream.cli.options import config_option, require_in_config
from evalstream.cli.service import Service, run_service, stop_signals
from evalstream.cli.times import Time
from evalstream.config import Config, load_config
from evalstream.errors import ConfigError, EvalstreamError
from evalstream.replay.backfill import backfill
from evalstream.replay.base import Replay
from evalstream.replay.letters import reread_dead_letters
from evalstream.replay.progress import ReplayProgress, Status
from evalstream.replay.retries import finish_retries
from evalstream.replay.selection import Selection

_LOG_EVERY = 10


@click.command("replay")
@config_option
@click.option(
    "--follow", is_flag=True, help="Finish retries as they come, until SIGTERM, SIGHUP or Ctrl-C."
)
@click.option("--dead-letters", is_flag=True, help="Reread dead letters, after a config fix.")
@click.option(
    "--metric",
    "metrics",
    multiple=True,
    metavar="NAME",
    help="Backfill this metric from the input topics. Needs --since. Repeatable.",
)
@click.option("--since", type=Time(), help="Only messages from then on: 2h, 7d or a date.")
@click.option("--until", type=Time(), help="Only messages from before then.")
@click.option("--input", "topics", multiple=True, metavar="TOPIC", help="Only from this input.")
@click.option("--assistant", "assistants", multiple=True, metavar="ID", help="Only this assistant.")
@click.option("--session", "sessions", multiple=True, metavar="ID", help="Only this session.")
@click.option(
    "--reason",
    "reasons",
    multiple=True,
    metavar="CODE",
    help="Only what failed with this code, such as timeout.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Take on at most this many.")
@click.option(
    "--max-attempts",
    type=click.IntRange(min=1),
    default=5,
    show_default=True,
    metavar="N",
    help="Give up on a retry that has failed this often, the worker's attempt included.",
)
@click.option("--dry-run", is_flag=True, help="Say what would be done. Call and write nothing.")
@logs.level_option
@logs.format_option
def command(
    config_path: Path | None,
    follow: bool,
    dead_letters: bool,
    metrics: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    topics: tuple[str, ...],
    assistants: tuple[str, ...],
    sessions: tuple[str, ...],
    reasons: tuple[str, ...],
    limit: int | None,
    max_attempts: int,
    dry_run: bool,
    log_level: str,
    log_format: str,
) -> None:
    """Finish the results whose runner or metric failed, reread dead letters, or backfill a metric.

    It runs beside the workers, and a second run does only what the first left undone. The filters
    from --input to --reason are repeatable. Exits 1 if something that was selected is unfinished.

    With --follow it goes on, as fast as the judge can take, and serves /metrics, /healthz and
    /readyz as a worker does.
    """
    selection = Selection(since, until, topics, assistants, sessions, reasons, limit)
    if follow:
        if dead_letters or metrics or until or limit or dry_run:
            raise ConfigError(
                "--follow finishes retries for ever, so it takes no --dead-letters, --metric, "
                "--until, --limit or --dry-run."
            )
        run_service(partial(_follower, config_path, selection, max_attempts), log_level, log_format)
        return
    logs.start_logging(log_level, log_format)
    config = load_config(config_path)
    _check(config, selection, dead_letters, bool(metrics))
    replay = Replay(assemble(config, metrics), selection, dry_run=dry_run)
    if metrics:
        title, work = "Backfill", backfill(replay)
    elif dead_letters:
        title, work = "Dead letters", reread_dead_letters(replay)
    else:
        title, work = "Retries", finish_retries(replay, max_attempts)

    ended = False
    try:
        with _stopped_by_signals(replay), _showing(replay.progress):
            loop.run(work)
        ended = not replay.stopping.is_set()
    finally:
        if ended or replay.progress.statuses:
            click.echo(replay.progress.summary(title + " (dry run)" * dry_run))
            heading = "Estimated cost" if dry_run else "Cost"
            priced = [judge for judge in replay.assembly.judges.values() if judge.config.price]
            for line in cost_lines(priced, heading):
                click.echo(line)
    if replay.interrupted_at is not None:
        raise KeyboardInterrupt
    if replay.budget_spent:
        raise EvalstreamError("Stopped, as the judge's budget is spent. Run it again for the rest.")
    if replay.progress.unfinished and not dry_run:
        hint = " To try again those given up, raise --max-attempts."
        given_up = bool(replay.progress.statuses[Status.GIVEN_UP])
        raise EvalstreamError(f"Left unfinished: {replay.progress.unfinished:,}.{hint * given_up}")


def _follower(config_path: Path | None, selection: Selection, max_attempts: int) -> Service:
    from evalstream.replay.follow.follower import Follower

    config = load_config(config_path)
    _check(config, selection, dead_letters=False, backfills=False)
    return Follower(config, selection, max_attempts)


def _check(config: Config, selection: Selection, dead_letters: bool, backfills: bool) -> None:
    source = click.get_current_context().get_parameter_source("max_attempts")
    if source != ParameterSource.DEFAULT and (dead_letters or backfills):
        raise ConfigError("--max-attempts is for retries only.")
    if backfills:
        if dead_letters or selection.reasons or selection.limit:
            raise ConfigError(
                "--metric starts a backfill, which takes no --dead-letters, --reason or --limit."
            )
        if selection.since is None:
            raise ConfigError("--metric starts a backfill, which needs --since, such as 24h.")
    if selection.since and selection.until and selection.since >= selection.until:
        raise ConfigError("--since must be before --until.")
    known = [entry.topic for entry in config.worker_inputs]
    for topic in selection.topics:
        require_in_config("input", topic, known)


@contextmanager
def _stopped_by_signals(replay: Replay) -> Iterator[None]:
    """The first lets what has begun finish, so that it isn't paid for twice. The second doesn't."""

    def stop(*_: object) -> None:
        if replay.interrupted_at is not None:
            raise KeyboardInterrupt
        replay.interrupt()

    before = {number: signal.signal(number, stop) for number in stop_signals()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextmanager
def _showing(progress: ReplayProgress) -> Iterator[None]:
    """One line that changes on a terminal, and a line now and then in a log."""
    stream, finished = sys.stderr, threading.Event()
    terminal = stream.isatty()

    def show() -> None:
        while not finished.wait(0.2 if terminal else _LOG_EVERY):
            line = progress.line()
            print(f"\r{line}\x1b[K" if terminal else f"{line}\n", end="", file=stream, flush=True)
        if terminal:
            print("\r\x1b[K", end="", file=stream, flush=True)

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()
