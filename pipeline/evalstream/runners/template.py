"""Filling a request's {{placeholders}}."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from evalstream.calls.json_text import encode_json
from evalstream.errors import CallError, ConfigError, suggest
from evalstream.model.text import mend
from evalstream.runners.built_in import Question

_PLACEHOLDER = re.compile(r"\{\{\s*([^{}\s]+)\s*\}\}")
_NAMES = (
    "query",
    "session_id",
    "qa_id",
    "context",
    "system_prompt",
    "history",
    "messages",
    "attributes",
)


def check_template(option: str, template: object) -> None:
    try:
        text = encode_json(template).decode()
    except ValueError:
        raise ConfigError(f"{option} must hold only JSON values.") from None
    for name in _PLACEHOLDER.findall(text):
        if name not in _NAMES and not name.startswith("attributes."):
            raise ConfigError(
                f"{option} has the unknown placeholder {name!r}. {suggest(name, _NAMES)}"
            )


def fill(template: Any, question: Question) -> Any:
    """In one pass, so a placeholder in a user's text stays text. One alone keeps its JSON type."""
    if isinstance(template, Mapping):
        return {key: fill(inner, question) for key, inner in template.items()}
    if isinstance(template, list | tuple):
        return [fill(inner, question) for inner in template]
    if not isinstance(template, str):
        return template
    if alone := _PLACEHOLDER.fullmatch(template):
        return _value(alone[1], question)
    return _PLACEHOLDER.sub(lambda match: _text(match[1], question), template)


def fill_url(template: str, question: Question) -> str:
    """Values are escaped, dots too, so that no session id can lead to another path."""
    for name in _PLACEHOLDER.findall(template.partition("?")[0]):
        if not _text(name, question):
            raise CallError("bad_request", f"The turn has no {name}, which path needs.")
    return _PLACEHOLDER.sub(
        lambda match: quote(mend(_text(match[1], question)), safe="").replace(".", "%2E"), template
    )


def _value(name: str, question: Question) -> object:
    if name.startswith("attributes."):
        return question.attributes.get(name.removeprefix("attributes."))
    if name == "messages":
        return [*question.history, {"role": "user", "content": question.batch.query}]
    return getattr(question.batch if name in ("query", "qa_id") else question, name)


def _text(name: str, question: Question) -> str:
    value = _value(name, question)
    return value or "" if value is None or isinstance(value, str) else encode_json(value).decode()
