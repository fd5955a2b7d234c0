"""Options that several commands share."""

from collections.abc import Collection
from pathlib import Path

import click

from evalstream.errors import ConfigError, suggest

config_option = click.option(
    "-c",
    "--config",
    "config_path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The config file.  [default: evalstream.yaml, if there is one]",
)

label_option = click.option(
    "--label", default="label", show_default=True, metavar="FIELD", help="The field of the label."
)


def require_in_config(what: str, name: str | None, known: Collection[str]) -> None:
    """For a flag such as `--runner`, which is called after what it names."""
    if name is not None and name not in known:
        raise ConfigError(f"--{what}: the config has no {what} {name!r}. {suggest(name, known)}")
