"""The names that an answer spells out where a record has them short: "Vermont" for "VT"."""

import re
from itertools import islice

from evalstream.metrics.text.records import Records

_STREETS = {
    "Street": "St", "Avenue": "Ave", "Road": "Rd", "Drive": "Dr", "Lane": "Ln", "Suite": "Ste",
    "Boulevard": "Blvd", "Highway": "Hwy", "Place": "Pl", "Court": "Ct", "Apartment": "Apt",
}  # fmt: skip
_STREET = re.compile(rf"\b(?:{'|'.join(_STREETS)})\b")
_SHORT_STREET = re.compile(rf" ({'|'.join(_STREETS.values())})\b")
_CODE = re.compile("[A-Z]{2}")
_TWO_NAMES = re.compile(r"\b(?=([A-Z][a-z]{2,20}) ([A-Z][a-z]{2,20})\b)")
_MAX_CODES = 20


def with_short_streets(answer: str, records: Records) -> str:
    """With "St" for "Street", in the same room, so that it names no key for street parking."""
    if not _STREET.search(answer):
        return answer
    theirs = set(_SHORT_STREET.findall("\n".join(records.values)))

    def shortened(found: re.Match[str]) -> str:
        short = _STREETS[found[0]]
        return short.ljust(len(found[0])) if short in theirs else found[0]

    return _STREET.sub(shortened, answer)


def spelled_out(names: set[str], answer: str, records: Records) -> set[str]:
    """Those of an answer's names that may be a place's code, or a day such as "Mon", in full."""
    codes = [code.lower() for code in islice(filter(_CODE.fullmatch, records.values), _MAX_CODES)]
    found = {name for name in names for code in codes if name[0] == code[0] and code[1] in name[1:]}
    for first, second in _TWO_NAMES.findall(answer) if codes else ():
        if (first[0] + second[0]).lower() in codes:
            found.update((first.lower(), second.lower()))
    days = " ".join({key.lower() for key, _ in records.hours})
    return found | {name for name in names if name.endswith(("day", "days")) and name[:3] in days}
