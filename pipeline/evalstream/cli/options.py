"""Options that several commands share."""

from pathlib import Path

import click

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
