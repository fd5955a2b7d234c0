"""The generated halves of the reference pages."""

import json
import typing
from collections.abc import Iterable, Iterator

import click
from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from evalstream.cli.main import COMMANDS, main
from evalstream.config import Config
from evalstream.telemetry.series import SERIES

MARK = "<!-- `make generate` writes the rest of this page. -->"


def pages() -> dict[str, str]:
    return {
        "config.md": "\n".join(_sections(Config, "", set())),
        "commands.md": "\n".join(_command(name) for name in COMMANDS),
        "series.md": _table(
            ["Name (`evalstream_…`)", "Type", "Labels", "Meaning"],
            (
                [f"`{name}`", kind, ", ".join(f"`{label}`" for label in labels.split()), meaning]
                for name, (kind, labels, meaning) in SERIES.items()
            ),
        ),
    }


def _sections(model: type[BaseModel], path: str, seen: set[type]) -> Iterator[str]:
    seen.add(model)
    rows = [
        [f"`{name}`", _default(field), " ".join((field.description or "").split())]
        for name, field in model.model_fields.items()
    ]
    heading = f"`{path}`" if path else "Top level"
    yield f"### {heading}\n\n{_table(['Key', 'Default', 'Meaning'], rows)}"
    for name, field in model.model_fields.items():
        if (section := _section(field)) and section not in seen:
            suffixes: dict[object, str] = {list: "[]", dict: ".NAME"}
            suffix = suffixes.get(typing.get_origin(field.annotation), "")
            yield from _sections(section, f"{path}.{name}{suffix}".lstrip("."), seen)


def _section(field: FieldInfo) -> type[BaseModel] | None:
    kinds = (field.annotation, *typing.get_args(field.annotation))
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, BaseModel)), None)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if _section(field) or value in (None, {}, []):
        return ""
    value = to_jsonable_python(value)
    return f"`{value if value and isinstance(value, str) else json.dumps(value)}`"


def _command(name: str) -> str:
    command = main.get_command(click.Context(main), name)
    assert command is not None
    context = click.Context(
        command, info_name=f"evalstream {name}", terminal_width=96, **main.context_settings
    )
    return f"## {name}\n\n```text\n{command.get_help(context)}\n```\n"


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    return "".join(
        "| " + " | ".join(c.replace("|", "\\|") for c in line) + " |\n" for line in lines
    )
