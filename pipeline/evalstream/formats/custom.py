"""The base of a user's own format."""

from collections.abc import Iterable, Mapping
from typing import Any

from evalstream.model.conversation import Dataset, StreamedBatch


class Format:
    """Reads messages of your own. Subclass it, write `read`, and name it as an input's `format`."""

    def read(self, message: bytes) -> Iterable[Mapping[str, Any] | StreamedBatch | Dataset]:
        """The message's turns, or none to filter it out. A mapping may have any built-in format.

        Raise `UnreadableError(code, detail)` to make it a dead letter. This runs between other
        messages' work, so it must not wait for anything.
        """
        raise NotImplementedError(f"{type(self).__name__} must define read(message)")
