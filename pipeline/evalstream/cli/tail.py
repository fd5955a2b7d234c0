"""`evalstream tail`: results in the terminal, as they come."""

import json
import os
import re
import shutil
import sys
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import click

from evalstream.cli import logs
from evalstream.cli.options import config_option
from evalstream.cli.times import Time
from evalstream.config import load_config
from evalstream.errors import UnreadableError
from evalstream.formats.where import Where
from evalstream.kafka.client.reader import read_topics
from evalstream.model.evidence import marked
from evalstream.model.result import Result, Score
from evalstream.model.text import one_line, spelled
from evalstream.results.parsing import parse

# JSON escapes the other control characters itself.
_UNESCAPED = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_LABELS = {"query": "Q", "assistant": "A", "reference": "Reference", "context": "Context"}


@click.command()
@config_option
@click.option(
    "--where",
    "conditions",
    metavar="CONDITION",
    multiple=True,
    help="Only results that match, such as 'scores.groundedness.value<0.5'. Repeatable.",
)
@click.option("--failed", is_flag=True, help="Only results with a failed score, or an error.")
@click.option("--since", type=Time(), help="Start this long ago (15m, 2h, 7d), or at an ISO time.")
@click.option("--json", "as_json", is_flag=True, help="Print whole results, as JSON Lines.")
@click.option(
    "--follow/--no-follow", default=True, help="Wait for new results, or end at the last one."
)
def command(
    config_path: Path | None,
    conditions: tuple[str, ...],
    failed: bool,
    since: datetime | None,
    as_json: bool,
    follow: bool,
) -> None:
    """Follow results in the terminal.

    Without --since it starts with the next result or, under --no-follow, the first.
    """
    logs.start_logging()
    where, config = Where(conditions), load_config(config_path)
    topic = config.outputs.results
    last = 0 if follow and since is None else None
    records = read_topics(config.kafka, [topic], since=since, last=last, follow=follow)
    if follow:
        click.echo(f"Following {topic}. Ctrl-C stops.", err=True)
    colour = False if os.environ.get("NO_COLOR") else None
    width = max(60, shutil.get_terminal_size().columns) if sys.stdout.isatty() else 2000
    read = shown = 0
    with closing(records):
        for record in records:
            try:
                result = parse(record.value or b"")
            except UnreadableError:
                click.echo(f"Skipped {record.place}, which is not a result.", err=True)
                continue
            fields = json.loads(record.value or b"")  # With any field that a later version added.
            read += 1
            if where.matches(fields) and (not failed or _has_failure(result)):
                shown += 1
                text = _json_line(fields) if as_json else _describe(result, width)
                # A terminal's encoding may lack some characters; JSON is UTF-8 wherever it goes.
                click.echo(text.encode() if as_json else _printable(text), color=colour)
    if not shown:
        click.echo(f"None of {read:,} results match." if read else "No results.", err=True)


def _has_failure(result: Result) -> bool:
    if result.runner is not None and not result.runner.success:
        return True
    return any(score.passed is False or score.status == "error" for score in result.scores.values())


def _json_line(fields: object) -> str:
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return _UNESCAPED.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def _printable(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "replace").decode(encoding)


def _describe(result: Result, width: int) -> str:
    """A heading, the scores, the attributes, the texts and what went wrong, each on one line."""
    who = result.assistant_id or "no winner"
    if result.shadow_of:
        who += f" (shadow of {result.shadow_of})"
    what = f"turn {result.qa_id}" if result.kind == "turn" else f"{result.kind} result"
    time = result.scored_at.astimezone(UTC)
    heading = f"{time:%Y-%m-%d %H:%M:%S}Z  {who}  session {result.session_id}  {what}"
    notes: list[tuple[str, str | None]] = []
    if (call := result.runner) and not call.success:
        notes.append((f"runner {call.name}", call.detail or call.error))
    for name, score in result.scores.items():
        if score.status == "error":
            notes.append((name, score.details.get("detail")))
        elif score.passed is False:
            notes.append((name, score.reason))
    attributes = "  ".join(f"{name}={spelled(value)}" for name, value in result.attributes.items())
    scores = result.scores.values()
    lines = [
        click.style(one_line(heading, width), bold=True),
        "  " + "  ".join(_mark(name, score) for name, score in result.scores.items()),
        *([click.style(one_line(f"  {attributes}", width), dim=True)] if attributes else []),
        *(
            f"  {label}: {_with_marks(text, marked(scores, field, text), width - len(label) - 4)}"
            for field, label in _LABELS.items()
            if (text := getattr(result, field))
        ),
        *(one_line(f"  {label}: {text}", width) for label, text in notes if text),
    ]
    return "\n".join(lines)


def _with_marks(text: str, marks: list[tuple[int, int]], width: int) -> str:
    """One line, with the evidence in «marks», which show even without colour. If the first is
    beyond the line's end, the line starts shortly before it."""
    place = 0
    if marks and marks[0][1] + 2 >= width:
        place = max(0, marks[0][0] - width // 4)
    pieces = [("…", False)] if place else []
    for start, end in marks:
        pieces += [(text[place:start], False), (f"«{text[start:end]}»", True)]
        place = end
    line = ""
    for piece, is_marked in [*pieces, (text[place:], False)]:
        if piece and width > 0:
            width -= len(shown := one_line(piece, width))
            line += click.style(shown, fg="red", underline=True) if is_marked else shown
    return line


def _mark(name: str, score: Score) -> str:
    name = one_line(name, 60)
    if score.status != "ok" or score.value is None:
        text = f"{name} {score.status}:{one_line(score.reason or '', 40)}"
        return (
            click.style(text, fg="yellow")
            if score.status == "error"
            else click.style(text, dim=True)
        )
    if score.passed is False:
        return click.style(f"{name} {score.value:.2f} FAIL", fg="red")
    return click.style(f"{name} {score.value:.2f}", fg="green")
