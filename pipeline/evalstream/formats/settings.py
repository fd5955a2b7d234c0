"""How to read an input, and how much of it."""

import codecs

from pydantic import Field, field_validator

from evalstream.errors import ConfigError, suggest
from evalstream.formats.names import check_field_name
from evalstream.formats.where import Scalar, Where
from evalstream.model.conversation import IterationLevel
from evalstream.model.json_size import MOST_VALUES
from evalstream.model.settings import Settings

# Each is a module of `formats.shapes`. `auto` takes the first that recognises a message.
FORMATS = (
    "streamed_batch",
    "dataset",
    "otlp",
    "chat",
    "flat",
)


class ReadOptions(Settings):
    level: IterationLevel | None = None
    """Whether a message is a turn (`stream_batches`) or a session (`stream_sessions`)."""
    format: str = Field(default="auto", json_schema_extra={"enum": ["auto", *FORMATS]})
    """The shape of the messages."""
    fields: dict[str, str | None] = Field(default_factory=dict)
    """Where each field is in your own JSON, such as `query: request.text`. Null ignores one."""
    where: dict[str, Scalar | list[Scalar]] | list[str] | str = Field(default_factory=dict)
    """Which messages are scored at all: `{env: prod}`, or conditions such as `["status<400"]`."""
    assistant_id: str | None = None
    """For messages that name no assistant; `default` otherwise."""
    session_from_key: bool = False
    """A message that names no session belongs to the one that its Kafka key names."""
    time_format: str | None = None
    """For times that are neither ISO 8601 nor Unix time, such as `%d/%m/%Y %H:%M`."""

    @field_validator("format")
    @classmethod
    def _known_format(cls, name: str) -> str:
        if name in ("json", "jsonl", "ndjson", "csv", "tsv"):
            raise ConfigError(
                f"{name!r} is a type of file, which is told from its content. "
                f"The format is the shape of its messages: auto, {', '.join(FORMATS)}."
            )
        if name != "auto" and name not in FORMATS:
            raise ConfigError(f"There is no format {name!r}. {suggest(name, ['auto', *FORMATS])}")
        return name

    @field_validator("fields")
    @classmethod
    def _known_fields(cls, fields: dict[str, str | None]) -> dict[str, str | None]:
        for name in fields:
            check_field_name(name)
        return {name: path if path and path.strip() else None for name, path in fields.items()}

    @field_validator("where")
    @classmethod
    def _readable_conditions(cls, where: list[str]) -> list[str]:
        Where(where)
        return where


class FileOptions(ReadOptions):
    encoding: str | None = None
    """Detected when it is UTF-8, UTF-16, UTF-32 or Windows-1252."""
    delimiter: str | None = None
    """Detected when it is a comma, semicolon, tab or bar. Setting it makes the file a table."""

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        if name is None:
            return None
        try:
            "a".encode(name)
        except (LookupError, ValueError):
            raise ConfigError(f"There is no encoding {name!r}. Try utf-8 or cp1252.") from None
        return codecs.lookup(name).name

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", "\\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ConfigError("The delimiter must be one character, or the word tab.")
        return delimiter


class SizeLimits(Settings):
    message_bytes: int = Field(default=16 * 1024 * 1024, gt=0)
    """The largest message, or row of a file."""
    message_values: int = Field(default=MOST_VALUES, gt=0)
    """The most objects, arrays, strings and numbers in a message, with any JSON in its strings."""
    # The JSON parser itself stops at 200.
    depth: int = Field(default=100, gt=0, le=190)
    """How deeply a message's objects and arrays may nest."""
    session_turns: int = Field(default=10_000, gt=0)
    """The most turns in one session, or in one message that is an array."""
