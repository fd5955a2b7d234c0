"""Every name that users may build on. `python -m tests.promises.surface` prints them."""

import inspect
import typing

import click
from pydantic import BaseModel

import evalstream
from evalstream.cli.main import COMMANDS, main
from evalstream.config import Config
from evalstream.config.exports import ExportConfig
from evalstream.export.table import COLUMNS
from evalstream.formats.settings import FEEDBACK, FORMATS, TRACE
from evalstream.metrics.catalog import METRICS
from evalstream.options import parameters
from evalstream.receive.receiver import Receiver
from evalstream.runners.catalog import RUNNERS
from evalstream.telemetry.series import CHOSEN, SERIES
from evalstream.ui.server import _PAGES

# The server knows its pages by a pattern. Its calls under /api/ are no promise.
PAGES = ("/", "/answers", "/changes", "/compare", "/label", "/turns/RESULT_ID")


def surface():
    for name in evalstream.__all__:
        thing = getattr(evalstream, name)
        yield f"python {name}"
        if inspect.isclass(thing) and issubclass(thing, BaseModel):
            yield from (f"python {name}.{field}" for field in thing.model_fields)
        elif not (inspect.isclass(thing) and issubclass(thing, BaseException | str)):
            yield from (f"python {name}({option}=)" for option in parameters(thing))
    for name in COMMANDS:
        yield f"command {name}"
        for option in main.get_command(click.Context(main), name).params:
            flags = option.opts + option.secondary_opts
            yield from (f"command {name} {flag}" for flag in flags if flag.startswith("-"))
    yield from (f"config {key}" for key in _keys(Config))
    named = {
        "metric": METRICS,
        "runner": RUNNERS,
        "format": (*FORMATS, TRACE, FEEDBACK),
        "export": typing.get_args(ExportConfig.model_fields["type"].annotation),
        "column": COLUMNS,
        "route receive": Receiver(Config())._routes,
        "route ui": filter(_PAGES.fullmatch, PAGES),
    }
    for kind, names in named.items():
        yield from (f"{kind} {name}" for name in names)
    for name, (kind, labels, _) in SERIES.items():
        # The labels that a user chooses have no names of ours.
        yield " ".join(["series", name, kind, *labels.replace(CHOSEN, "").split()])


def _keys(model):
    for name, field in model.model_fields.items():
        yield name
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if (
                inspect.isclass(kind)
                and not typing.get_origin(kind)
                and issubclass(kind, BaseModel)
            ):
                yield from (f"{name}.{key}" for key in _keys(kind))


if __name__ == "__main__":
    print(*surface(), sep="\n")
