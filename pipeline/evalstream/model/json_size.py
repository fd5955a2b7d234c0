"""Counting the values in JSON without building them.

Parsed, `{}` takes 24 times its size, so a limit in bytes alone doesn't bound memory.
"""

MOST_VALUES = 1_000_000
"""The default for messages, and the limit for the replies of runners and judges."""

_SLICE = 256 * 1024


def most_values_in(data: bytes) -> int:
    """An upper bound, which also counts what stands inside strings.

    Every value but the first comes after a comma or an opening bracket.
    """
    opened = data.count(b"{") + data.count(b"[") - data.count(b"{}") - data.count(b"[]")
    return data.count(b",") + opened


def count_values(data: bytes, most: int) -> int:
    """The number of objects, arrays, strings and scalars. Counting stops once it is over `most`."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    count, in_string = 1, 0
    for start in range(0, len(unescaped), _SLICE):
        pieces = unescaped[start : start + _SLICE].split(b'"')
        count += most_values_in(b"s".join(pieces[in_string::2]))
        in_string = (in_string + len(pieces) - 1) % 2
        if count > most:
            break
    return count


def has_too_many_values(data: bytes, most: int = MOST_VALUES) -> bool:
    # A value and its comma take two bytes at least, which settles it for nearly all JSON.
    return len(data) >= 2 * most and count_values(data, most) > most
