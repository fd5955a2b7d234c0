"""A retriever around a source that isn't one of ours."""

from collections.abc import AsyncIterable, Iterable, Mapping
from typing import Any

from pydantic import BaseModel

from evalstream.errors import ConfigError
from evalstream.retrievers.base import Retriever


class ForeignRetriever(Retriever):
    """Reads a list or iterator of items, or any object with `load_dataset`, as Fair Forge's."""

    def __init__(self, source: Any) -> None:
        super().__init__()
        iterable = isinstance(source, Iterable | AsyncIterable)
        if not hasattr(source, "load_dataset") and (
            not iterable or isinstance(source, str | bytes | Mapping | BaseModel)
        ):
            raise ConfigError(
                f"A {type(source).__name__} is not a retriever. Pass a Retriever or a list of "
                "sessions or turns; for a file, StreamingSessionRetriever(path)."
            )
        self._wrapped = source

    def load_dataset(self) -> Any:
        load = getattr(self._wrapped, "load_dataset", None)
        return load() if load else self._wrapped
