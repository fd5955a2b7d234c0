"""What the commands that score files share."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

from evalstream.errors import ConfigError
from evalstream.formats.files import files_in
from evalstream.formats.saved import are_sets
from evalstream.formats.settings import FileOptions, ReadOptions
from evalstream.model.text import one_line


def every_file(paths: Sequence[str | Path]) -> list[Path]:
    """With each folder replaced by its files."""
    files = [file for path in paths for file in files_in(path)]
    if paths and not files:
        raise ConfigError(f"{paths[0]}: the folder has no files.")
    return files


def over_input(entry: ReadOptions, flags: FileOptions, paths: Sequence[str]) -> FileOptions:
    """The flags that were given, over a config's input. Its level is its topic's, not a file's."""
    files = every_file(paths)
    if are_sets(files):
        return flags  # An input's `where` is about its own messages, and would leave out them all.
    inherits_where = entry.where and "where" not in flags.model_fields_set
    if inherits_where and (a_set := next((file for file in files if are_sets([file])), None)):
        raise ConfigError(
            f"{a_set} is a regression set, which the input's `where` would leave out. "
            "Give sets and other files in separate runs."
        )
    inherited = entry.model_dump(include=ReadOptions.model_fields.keys() - {"level"})
    return FileOptions(**inherited | flags.model_dump(exclude_unset=True))


def warn_of_unused(entry: ReadOptions, flags: FileOptions, paths: Sequence[str]) -> None:
    """A labelled file is often made by hand, so it isn't read as the input's messages are. If it
    does hold such messages, the wrong text may be scored."""
    equal = {
        "format": ["--format", str(entry.format)] * (entry.format != "auto"),
        "fields": [f"--field={ours}={path or ''}" for ours, path in entry.fields.items()],
        "text_format": ["--text-format", entry.text_format] * (entry.text_format != "auto"),
    }
    words = [word for key in equal if key not in flags.model_fields_set for word in equal[key]]
    if words and not are_sets(every_file(paths)):
        warning = (
            "Warning: a labelled file is not read with the settings of the config's input. "
            f"If its rows are that input's messages, add: {shlex.join(words)}"
        )
        click.echo(one_line(warning, 2000), err=True)


def check_paths(paths: Sequence[str]) -> None:
    """Before anything is written or paid for."""
    for file in (file for path in paths if path != "-" for file in files_in(path)):
        if not file.exists():
            raise ConfigError(f"There is no file {file}.")
