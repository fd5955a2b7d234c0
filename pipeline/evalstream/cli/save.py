"""`evalstream save`: turns from production, whole, into a regression set."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import timedelta
from itertools import chain, islice, zip_longest
from pathlib import Path

import click

from evalstream.cli.output_file import output_file
from evalstream.cli.result_source import ResultSource, source_options
from evalstream.config import Config, load_config
from evalstream.errors import ConfigError, EvalstreamError, UnreadableError, suggest
from evalstream.formats import wire
from evalstream.formats.files import read_file
from evalstream.formats.saved import are_sets, read_saved
from evalstream.formats.settings import FileOptions
from evalstream.formats.where import Where
from evalstream.gate.saving import RegressionSet, Saver, ids_of, marks
from evalstream.model.label import FEEDBACK_METRIC
from evalstream.model.result import Result
from evalstream.model.saved import MARKER, SavedTurn
from evalstream.model.text import one_line
from evalstream.results.inputs import InputTurns
from evalstream.results.store import Store
from evalstream.results.views import AnswersRequest, Scope

_AT_ONCE = 500
_MARGIN = timedelta(hours=2)


@click.command("save")
@source_options
@click.option(
    "--to",
    "path",
    required=True,
    metavar="SET",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The regression set to make, or to add to.",
)
@click.option(
    "--failed",
    multiple=True,
    metavar="METRIC",
    help="Turns that failed this metric or were labelled so, or `feedback` for a thumb down. "
    "Repeatable.",
)
@click.option("--id", "ids", multiple=True, metavar="RESULT_ID", help="This turn. Repeatable.")
@click.option(
    "--baseline",
    is_flag=True,
    help="Ordinary turns, whatever they scored, which new answers are only compared with.",
)
@click.option(
    "--limit",
    type=click.IntRange(1, 10_000),
    default=200,
    show_default=True,
    metavar="N",
    help="Add at most this many, the latest first.",
)
@click.option(
    "--mask", is_flag=True, help="Mask personal data and secrets, as `redact: true` always does."
)
def command(
    source: ResultSource,
    path: Path,
    failed: tuple[str, ...],
    ids: tuple[str, ...],
    baseline: bool,
    limit: int,
    mask: bool,
) -> None:
    """Save turns whole to a regression set, for `gate`, `evaluate` and `calibrate`.

    It chooses among the results in each FILE or, with none, on the results topic, and goes back to
    each turn's own message. A new answer will have to pass what the saved one failed. Each FILE may
    instead be a set, such as one from `evalstream ui`, which is added whole.
    """
    config, is_merge = load_config(source.config_path), are_sets(source.files)
    is_chosen = bool(failed or ids or baseline or source.where)
    if is_merge and (is_chosen or source.since or source.until):
        raise ConfigError("A set is added whole, so only --to and --mask go with it.")
    if not is_merge and any(are_sets([file]) for file in source.files):
        raise ConfigError("Give either results or sets, not both at once.")
    if not (is_merge or is_chosen):
        raise ConfigError("Choose the turns, with --failed METRIC, --id, --where or --baseline.")
    if baseline and failed:
        raise ConfigError("--baseline takes turns whatever they scored, so not with --failed.")
    if ids and (failed or source.where):
        raise ConfigError("--id names its turns, so it takes neither --failed nor --where.")

    saved = RegressionSet()
    for turn in _turns_in(path, config) if path.is_file() and path.stat().st_size else ():
        saved.keep(saved.masked(turn) if mask and not turn.masked else turn)
    had = len(saved.turns)
    # One forgotten flag must not put raw text into a set that is kept masked.
    mask = mask or config.redact or (had > 0 and all(turn.masked for turn in saved.turns))
    notes: list[str] = []
    with output_file(str(path), [] if is_merge else source.files) as out:
        if is_merge:
            for turn in (turn for file in source.files for turn in _turns_in(file, config)):
                saved.add(saved.masked(turn) if mask and not turn.masked else turn)
        else:
            # Results that aren't chosen are the others' history. On the topic, times are those of
            # publishing, and a turn from before --until may have been scored after it.
            since = source.since and source.since - _MARGIN
            until = source.until and source.until + _MARGIN
            everything = replace(source, since=since, until=until, where=Where(()))
            with everything.open() as store:
                must_pass = (
                    () if baseline else None if FEEDBACK_METRIC in failed else failed or None
                )
                saver = Saver(
                    store, InputTurns(config), config, saved, masks=mask, must_pass=must_pass
                )
                saver.save(_chosen(store, source, failed, ids), limit)
            source.unreadable, notes = everything.unreadable, list(saver.notes())
        for note in notes:
            click.echo(one_line(note, 600), err=True)
        added = saved.turns[had:]
        if not added and not saved.duplicates:
            raise EvalstreamError("No turn could be saved." if notes else "No turn matches.")
        out.write(b"".join(saved.lines()))
    click.echo(
        one_line(
            f"Added {len(added):,} turn{'s' * (len(added) != 1)}{', masked,' * mask} to {path}, "
            f"which has {len(saved.turns):,}."
            + f" Duplicates left out: {saved.duplicates:,}." * bool(saved.duplicates)
            + marks(added),
            1000,
        ),
        err=out.is_stdout,
    )


def _turns_in(path: Path, config: Config) -> Iterator[SavedTurn]:
    """Raises at any other line, which would be lost when the set is written again."""
    if not are_sets([path]):
        raise ConfigError(f"{path} is not a regression set. Choose another name.")
    for row in read_file(path, FileOptions(), config.limits):
        try:
            if row.error or not isinstance(row.content, bytes):
                raise row.error or UnreadableError("wrong_shape", "It is no saved turn.")
            record = wire.parse(row.content, config.limits)
            if not isinstance(record, dict) or MARKER not in record:
                raise UnreadableError("wrong_shape", "It is no saved turn.")
            yield read_saved(record)
        except UnreadableError as error:
            raise EvalstreamError(f"{error.at(row.source).detail} Nothing was changed.") from None


def _chosen(
    store: Store, source: ResultSource, failed: Sequence[str], ids: Sequence[str]
) -> Iterator[Result]:
    if ids:
        if unknown := [each for each in ids if store.result(each) is None]:
            raise EvalstreamError(f"There is no result {unknown[0]!r} in {source.name}.")
        return _in_bulk(store, iter(ids))
    known = {info.metric for info in store.catalog().metrics if info.kind == "turn"} | {
        FEEDBACK_METRIC
    }
    since, until = (time.timestamp() if time else None for time in (source.since, source.until))
    every = AnswersRequest(scope=Scope(since=since, until=until), role="production", sort="newest")
    lists: list[dict[str, str]] = []
    for name in failed:
        if name not in known:
            raise ConfigError(f"--failed: no turn has a score of {name!r}. {suggest(name, known)}")
        if name == FEEDBACK_METRIC:
            lists.append({"feedback": "down"})
        else:
            lists += ({"metric": name, key: "failed"} for key in ("outcome", "labelled"))
    # In turn from each list, so that --limit leaves some of each.
    found = zip_longest(*(ids_of(store, every.model_copy(update=own)) for own in lists or [{}]))
    results = _in_bulk(store, filter(None, chain.from_iterable(found)))
    return (
        r for r in results if not source.where or source.where.matches(r.model_dump(mode="json"))
    )


def _in_bulk(store: Store, ids: Iterator[str]) -> Iterator[Result]:
    while some := list(islice(ids, _AT_ONCE)):
        with store.snapshot() as snapshot:
            numbers = snapshot.numbers_of(some)
            found = snapshot.merged(numbers.values())
        yield from (found[numbers[each]] for each in some if numbers.get(each) in found)
