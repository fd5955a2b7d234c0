"""Keeping keys out of what a server says back, since that ends up in results."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus, urlsplit

# Placeholder keys such as "x" would blot out every message.
_SHORTEST = 6
_SHORTEST_IN_ANSWERS = 12
_SECRET_NAME = re.compile("key|token|secret|password|credential|authorization", re.IGNORECASE)
# A body also has fields such as `routing_key` and `keywords`, which hold plain words.
_SECRET_FIELD = re.compile(
    r"(?:^|api|access|auth|private|subscription)[_-]?key$|token$"
    r"|secret|password|credential|authorization",
    re.IGNORECASE,
)
# A long run of letters and digits together, which no word or date is.
_RANDOM = re.compile(r"(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12,}", re.ASCII | re.IGNORECASE)


class KnownSecrets(NamedTuple):
    """What must not be shown of a request, in each spelling, the longest first."""

    in_errors: list[str]
    in_answers: list[str]
    """Only those that are surely keys. A header or a query may hold a plain word, such as
    `production`, and an answer must not be scored without its words."""


def secrets_in(key: str, headers: Mapping[str, str], url: str, body: object) -> KnownSecrets:
    address = urlsplit(url)
    query = [part.partition("=") for part in address.query.split("&")]
    named = [
        ("key", key),
        *((name, value.rpartition(" ")[2]) for name, value in headers.items()),  # Not `Bearer`.
        *((name, value or name) for name, _, value in query if name != "api-version"),
        *(("path", part) for part in address.path.split("/") if _RANDOM.search(part)),
    ]
    fields = list(_secret_fields(body))
    keys = [
        value
        for pairs, names_a_key in ((named, _SECRET_NAME), (fields, _SECRET_FIELD))
        for name, value in pairs
        if len(value) >= _SHORTEST_IN_ANSWERS
        if names_a_key.search(name) or _RANDOM.search(value)
    ]
    return KnownSecrets(_spellings(value for _, value in named + fields), _spellings(keys))


def scrub(text: str, secrets: Iterable[str]) -> str:
    for secret in secrets:
        if len(secret) >= _SHORTEST:
            text = text.replace(secret, "***")
    return text


def _spellings(values: Iterable[str]) -> list[str]:
    plain = {each for value in values for each in (value, unquote(value), unquote_plus(value))}
    escaped = {quote(each, safe, errors="replace") for each in plain for safe in ("", "/")}
    return sorted(plain | escaped, key=len, reverse=True)


def _secret_fields(body: object) -> Iterator[tuple[str, str]]:
    for name, value in body.items() if isinstance(body, Mapping) else ():
        if isinstance(value, str) and _SECRET_NAME.search(str(name)):
            yield str(name), value
        yield from _secret_fields(value)
