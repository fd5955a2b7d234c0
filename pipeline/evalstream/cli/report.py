"""`evalstream report`: a page of results."""

import json
from contextlib import nullcontext
from pathlib import Path

import click

from evalstream.cli.output_file import output_file
from evalstream.cli.result_source import ResultSource, source_options
from evalstream.config.loading import DEFAULT_PATH
from evalstream.model.text import one_line
from evalstream.ui.report import report


@click.command()
@source_options
@click.option(
    "--out",
    metavar="PAGE.html",
    type=click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path),
    help="Where to write the page, or - for standard output.",
)
@click.option(
    "--by",
    metavar="ATTRIBUTE",
    multiple=True,
    help="An attribute to break scores down by. Repeatable.  [default: the commonest]",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the page's figures, as one JSON object."
)
def command(source: ResultSource, out: Path | None, by: tuple[str, ...], as_json: bool) -> None:
    """Write a page of results: one HTML file that needs no network.

    Each FILE holds results as JSON Lines, as `evaluate --out` and `tail --json` write them.
    With no FILE, the results topic is read.
    """
    if out is None and not as_json:
        raise click.UsageError("Give --out PAGE.html, or --json.")
    if as_json and str(out) == "-":
        raise click.UsageError("--json and --out - would both write to standard output.")
    # An empty file has nothing to lose. The shell makes one for `report logs --out - > logs/page`.
    reads = [file for file in source.files if not file.is_file() or file.stat().st_size]
    reads.append(source.config_path or DEFAULT_PATH)
    config, metrics = source.configured()
    with (
        output_file(str(out), reads) if out else nullcontext() as page,
        source.open(metrics=metrics) as store,
    ):
        if page is not None:
            page.write(report(store, config, metrics, by))
        if as_json:
            click.echo(json.dumps(store.figures()))
        records = store.status().records
    if page is None or page.is_stdout:
        return
    click.echo(
        one_line(f"Wrote {out} from {records:,} {'record' if records == 1 else 'records'}.", 1000),
        err=True,
    )
