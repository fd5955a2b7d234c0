import os
from importlib.resources import files

import click

from evalstream.cli.output_file import output_file
from evalstream.errors import ConfigError


@click.command("init")
@click.argument("path", default="evalstream.yaml", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
def command(path: str, force: bool) -> None:
    """Write a commented config that works as it is. PATH is evalstream.yaml, or - to print it."""
    if path != "-" and not force and os.path.lexists(path):
        raise ConfigError(f"{path} exists already. Use --force to replace it.")
    with output_file(path) as out:
        out.write(files("evalstream.config").joinpath("template.yaml").read_bytes())
    if out.is_stdout:
        return
    flag = "" if path == "evalstream.yaml" else f" -c {path}"
    click.echo(
        f"Wrote {path}. Next: evalstream check{flag}, then evalstream worker{flag}.", err=True
    )
