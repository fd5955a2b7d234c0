"""Recognising and reading the lines of a regression set."""

import json
import re
from collections.abc import Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalstream.errors import UnreadableError
from evalstream.model.saved import MARKER, MUST_PASS, SavedTurn
from evalstream.model.text import one_line

SIGN = f'"{MARKER}"'.encode()
"""A record without these bytes is no saved turn."""


def read_saved(record: dict[str, Any]) -> SavedTurn:
    version = record.get(MARKER)
    if type(version) is int and version > 1:
        detail = f"The regression set has version {version}. Upgrade evalstream to read it."
        raise UnreadableError("wrong_shape", detail)
    if MUST_PASS not in record and get_close_matches(MUST_PASS, record, cutoff=0.8):
        raise UnreadableError("wrong_shape", f"{MUST_PASS} is misspelt.")
    try:
        return SavedTurn.model_validate(record)
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"][:2]))
        raise UnreadableError("wrong_shape", one_line(f"{place}: {first['msg']}.")) from None


def are_sets(files: Sequence[str | Path]) -> bool:
    """Whether each starts as a regression set does. A pipe can't be looked into, so it is none."""
    return bool(files) and all(Path(file).is_file() and _has_sign(Path(file)) for file in files)


def _has_sign(path: Path) -> bool:
    with path.open("rb") as file:
        # Without its zeros, UTF-16 shows the sign too.
        start = file.read(2**16).replace(b"\0", b"")
    try:
        first = json.loads(start.partition(b"\n")[0])
    except (ValueError, RecursionError):  # It is too long, or laid out over several lines.
        first = None
    return MARKER in first if isinstance(first, dict) else bool(re.search(SIGN + rb"\s*:", start))
