"""The phrases of a question: its words, and each two in a row. Finding them again is here too."""

import re
from itertools import pairwise
from typing import Literal

_UNSPACED = "\u0e01-\u0e4e\u3041-\u30fa\u30fc\u3400-\u9fff"
"""Thai, kana and Han, which have no spaces. A character stands for a word, and only pairs count."""
# Python's \w leaves out the vowel signs of Indic scripts.
_LETTER = "\\w\u0300-\u036f\u0900-\u0963\u0966-\u0dff"
_LONGEST_WORD = 40
_WORD = re.compile(f"[{_UNSPACED}]|(?:(?![{_UNSPACED}])[{_LETTER}]){{1,{_LONGEST_WORD}}}")
_ASCII_WORD = re.compile(rf"\w{{1,{_LONGEST_WORD}}}", re.ASCII)
_IS_UNSPACED = re.compile(f"[{_UNSPACED}]").match


def phrases_in(lowered: str) -> set[str]:
    if lowered.isascii():
        words = _ASCII_WORD.findall(lowered)
        return {*words, *map(" ".join, pairwise(words))}
    words = _WORD.findall(lowered)
    pairs = (
        f"{one}{other}" if _IS_UNSPACED(one) and _IS_UNSPACED(other) else f"{one} {other}"
        for one, other in pairwise(words)
    )
    return {*(word for word in words if not _IS_UNSPACED(word)), *pairs}


def phrase_pattern(phrase: str, dialect: Literal["re", "re2"]) -> str:
    """Matches the phrase as whole words. DuckDB's patterns are RE2's, which can't look around."""
    words = _WORD.findall(phrase.lower())[:20]
    if not words:
        return "(?!)" if dialect == "re" else r"[^\s\S]"
    letter = _LETTER if dialect == "re" else r"\pL\pN\pM_"
    body: str = words[0]
    for one, other in pairwise(words):
        may_touch = _IS_UNSPACED(one) or _IS_UNSPACED(other) or len(one) == _LONGEST_WORD
        body += f"[^{letter}]{'*' if may_touch else '+'}{other}"
    edge = f"[^{letter}]|[{_UNSPACED}]"
    start, end = (
        (f"(?:^|(?<={edge}))", f"(?=$|{edge})")
        if dialect == "re"
        else (f"(?:^|{edge})", f"(?:$|{edge})")
    )
    return (
        ("" if _IS_UNSPACED(words[0]) else start) + body + ("" if _IS_UNSPACED(words[-1]) else end)
    )
