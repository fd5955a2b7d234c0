"""Making users' text safe to encode and to show."""

import re
from typing import Any

_SURROGATE = re.compile("[\ud800-\udfff]")
# C0 and C1 controls, line separators, and the marks that reorder text on screen.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# What starts a formula in a spreadsheet, with the full-width forms that some take too.
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


def mend(value: Any) -> Any:
    """Replace what UTF-8 can't carry, such as half of a surrogate pair, at any depth."""
    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return value
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, dict):
        return {_key(key): mend(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple | set):
        return [mend(inner) for inner in value]
    return value


def _key(key: Any) -> Any:
    return mend(key if isinstance(key, str | bytes | int | float | None) else str(key))


def one_line(text: str, width: int = 200) -> str:
    """Text for a log or a terminal: at most `width` characters, none of them a control."""
    line = _CONTROL.sub(lambda match: " " if match[0].isspace() else "\ufffd", text[: width + 1])
    return line if len(line) <= width else line[: width - 1] + "…"


def for_a_spreadsheet(text: str) -> str:
    """With `'` in front of a text that would be run as a formula."""
    text = str(mend(text)).replace("\x00", "\ufffd")
    is_formula = text.startswith(("\t", "\r", "\n")) or text.lstrip().startswith(_FORMULA_STARTS)
    return "'" + text if is_formula else text


def spelled(value: object) -> str:
    """An attribute's value as text, with `true` and `false` as JSON writes them."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def fair_share(lengths: list[int], room: int) -> int:
    """The length to cut the longest texts to, so that all fit. The shorter ones stay whole."""
    for done, length in enumerate(sorted(lengths)):
        if length > (share := room // (len(lengths) - done)):
            return share
        room -= length
    return max(lengths, default=0)
