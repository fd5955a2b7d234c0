"""Finding personal data in text. Every pattern is bounded or possessive, so time is linear."""

import ipaddress
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

DataKind = Literal["email", "phone", "card", "iban", "ssn", "ip"]


class Finding(NamedTuple):
    start: int
    end: int
    kind: DataKind


# Models write numbers with unbreakable spaces and hyphens, or in full width.
_LOOKALIKE = re.compile("[\u00a0\u2007\u2009\u202f\u2010-\u2013\uff0b-\uff19\uff20]")
_MANY_DIGITS = re.compile(r"[0-9](?:(?:[ ()./-]{0,3}[0-9]){5}|(?:\.[0-9]{1,3}){3})")

_EMAIL = re.compile(r"(?<![\w.+%-])[\w.+%-]++@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24}")
_NOT_A_MAILBOX = re.compile(r"^git@|\.(?:png|jpe?g|gif|svg|webp|js|css)$")

_IBAN = re.compile(r"\b(?=([A-Za-z]{2}[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}))")
_IBAN_COUNTRIES = {
    15: "NO", 16: "BE", 18: "DK FI FO GL NL", 19: "MK SI", 20: "AT BA EE KZ LT LU XK",
    21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "PT ST", 26: "IS TR", 27: "FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU", 31: "MT SC",
    32: "LC",
}  # fmt: skip
_IBAN_LENGTH = {code: size for size, codes in _IBAN_COUNTRIES.items() for code in codes.split()}

_IPV4 = re.compile(r"(?<![\w.])(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\w|\.[0-9]|/[0-9]{1,2}\b)")
_IPV6 = re.compile(r"(?<![\w:])(?:[0-9A-Fa-f]{0,4}+:){2,7}[0-9A-Fa-f]{1,4}+(?![\w:]|/[0-9])")

_ALONE = r"(?<![0-9A-Za-z])(?<![0-9][.,])"
_CARD = re.compile(
    r"(?<![0-9A-Za-z])(?<![0-9]\.)(?<![0-9A-Za-z]-)"
    r"(?=([0-9]{12,19}|[0-9]{4}([ -])(?:[0-9]{6}\2[0-9]{4,5}|[0-9]{4}\2[0-9]{4}(?:\2[0-9]{1,4})?))"
    r"(?![0-9A-Za-z]|[.-][0-9])( [0-9]{3}\b)?)"
)
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|(?:3[47]\d\d|1800|2131)\d{11}"
    r"|3[0689]\d{12}"
)
_SSN = re.compile(_ALONE + r"(?<!-)[0-9]{3}([ -]?)[0-9]{2}\1[0-9]{4}(?![0-9A-Za-z]|[.-][0-9])")
_ISSUED_SSN = re.compile(r"(?!000|666|9)\d{3}-(?!00)\d\d-(?!0000)\d{4}")

# A run of digit groups; what it is depends on its shape and on the words around it.
_GROUPS = re.compile(
    _ALONE + r"(?<![$€£#/=_])(?<![0-9A-Za-z]-)"
    r"\+?(?:\([0-9]{1,5}\) ?)?[0-9]++(?:(?:[ .-]| ?\([0-9]{1,4}\)[ -]?)[0-9]++){0,6}"
    r"(?:x[0-9]{1,6}+)?(?![0-9A-Za-z%]|[,:/][0-9])"
)
_NORTH_AMERICAN = re.compile(
    r"(?<![0-9A-Za-z$€£#])(?<![0-9A-Za-z][.-])(?:(?:\+|00)?1[ .-]?)?"
    r"(?:\([0-9]{3}\)[ -]?[0-9]{3}[ .-]|[0-9]{3}([.-])[0-9]{3}\1|[0-9]{3} [0-9]{3}-)[0-9]{4}"
    r"(?:x[0-9]{1,6})?(?![0-9A-Za-z]|[.-][0-9])"
)
_PHONE_SHAPE = re.compile(
    r"\+[1-9](?![0-9]*\.[0-9]+$).{7,}"  # International, and not a signed decimal.
    r"|\((?!19|20)\d{2,5}\) ?\d{3,5}[ -]\d{3,4}|\(0\d{1,4}\) ?[\d -]{6,}"
    r"|0[1-9]\d{0,3}([ .-])(?=.{7})\d{2,8}(?:\1\d{2,6}){0,3}"  # National, with a trunk 0.
)
_NOT_A_PHONE = re.compile(
    r"(?:19|20)\d\d([.-])\d\d?\1\d\d?\b.*|\d\d?([ .-])\d\d?\2(?:19|20)\d\d\b.*"  # Dates
    r"|(?:1\d|20)\d\d(?:[ -](?:1\d|20)\d\d)+|\d+\.\d+|\d{5}-\d{4}"  # Years, decimals, ZIP+4
    r"|[1-9]\d*00-\d+00|[1-9]\d{0,2}(?:[ .]?000){2,}"  # Ranges and round amounts
)


def _just_before(cues: str, gap: int) -> re.Pattern[str]:
    """One of the cue words, then at most `gap` words of the same sentence."""
    between = r"(?:[^\w.!?]|\.(?!\s+[A-Z]))"
    return re.compile(rf"\b(?i:{cues})\b(?:{between}+[^\W\d]+){{0,{gap}}}{between}*$")


_PHONE_CUE = _just_before(
    r"(?:tele|cell)?phone(?:_?number)?|tel|tel[eé]fono|t[eé]l[eé]phone|telefon|mobile|cell|fax|call|calling"
    "|dial|sms|whatsapp|contact|answering|hotline|helpline"
    "|(?:ring|texts?|messages?|reach|reached) (?:me|us|him|her|them|at|on|to)"
    "|(?:my|his|her|their) number|(?:desk|office|home|work)(?=:)",
    gap=4,
)
_PHONE_LABEL = re.compile(r"[ (-]{1,3}(?:office|fax|mobile|cell|home|work)\b(?! \w)", re.IGNORECASE)
_UNIT = re.compile(r" (?:times|bytes|tokens|users|people|rows|records|dollars|euros|ms|calls)\b")
_ID_CUE = _just_before(
    r"(?:order|invoice|tracking|ticket|case|ref|reference|confirmation|serial|sku|isbn|imei|part"
    r"|model|item|transaction|shipment|parcel|booking|policy|id|version|build|timestamp)"
    r"(?:[ _](?:number|no|id|code))?(?: is| was)?",
    gap=0,
)
_VERSION_CUE = _just_before("versions?|v|release|build|firmware|section|clause|upgraded?", gap=1)
_CARD_CUE = re.compile(r"card|\bcc\b|visa|amex|maestro|credit|debit|tarjeta|carte", re.IGNORECASE)
_SSN_CUE = re.compile(r"\bssn\b|social security", re.IGNORECASE)
_ESCAPED_BREAK = re.compile(r"\\[nrt]")
_IP_CUE = re.compile(r"\bip|address|server|host|dns", re.IGNORECASE)


def find(text: str) -> list[Finding]:
    """The personal data in a text, in order and with no overlaps."""
    if not text.isascii():
        text = _LOOKALIKE.sub(_plain, text)
    if "\\" in text:
        # In JSON a line break is spelt with a letter, which would join the number after it.
        text = _ESCAPED_BREAK.sub(" \n", text)
    found: list[Finding] = []
    if "@" in text:
        found += _emails(text)
    if "::" in text or text.count(":") >= 7:
        found += _ipv6(text)
    if _MANY_DIGITS.search(text):
        for search in (_ibans, _cards, _ssns, _ipv4, _north_american_phones):
            found += search(text)
        # The loosest search goes last, so that a neighbour's digits don't join a phone's.
        found += _phones(replaced(text, _merged(found), lambda hit: "|" * (hit.end - hit.start)))
    return _merged(found) if found else found


def replaced(text: str, found: list[Finding], by: Callable[[Finding], str]) -> str:
    parts, place = [], 0
    for finding in found:
        parts += [text[place : finding.start], by(finding)]
        place = finding.end
    return "".join([*parts, text[place:]])


def _plain(match: re.Match[str]) -> str:
    return "-" if "\u2010" <= match[0] <= "\u2013" else unicodedata.normalize("NFKC", match[0])


def _merged(found: list[Finding]) -> list[Finding]:
    """Overlapping findings become one, of the first kind found, so that masking leaves nothing."""
    merged: list[Finding] = []
    for finding in sorted(found, key=lambda finding: finding.start):
        if merged and finding.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(merged[-1].end, finding.end))
        else:
            merged.append(finding)
    return merged


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 50) : match.start()]


def _digits(text: str) -> str:
    return "".join(filter(str.isdigit, text))


def _emails(text: str) -> Iterator[Finding]:
    for match in _EMAIL.finditer(text):
        if not _NOT_A_MAILBOX.search(match[0]):
            yield Finding(*match.span(), "email")


def _ibans(text: str) -> Iterator[Finding]:
    for match in _IBAN.finditer(text):
        # The match may run on into the next words; the country says where the number ends.
        size = _IBAN_LENGTH.get(match[1][:2].upper(), 0)
        places = [place for place, character in enumerate(match[1]) if character.isalnum()][:size]
        if size and len(places) == size:
            iban = [str(int(match[1][place], 36)) for place in places]
            if int("".join(iban[4:] + iban[:4])) % 97 == 1:
                yield Finding(match.start(), match.start() + places[-1] + 1, "iban")


def _cards(text: str) -> Iterator[Finding]:
    for match in _CARD.finditer(text):
        # Three more digits may end a long number, or be its security code.
        for number in (match[1] + (match[3] or ""), match[1]):
            digits, before = _digits(number), _before(match)
            if len(digits) > 19 or not _passes_luhn(digits) or not digits.strip("0"):
                continue
            named = _CARD_CUE.search(before)
            if (named or _ISSUED.fullmatch(digits)) and not _is_an_id(before, _CARD_CUE):
                yield Finding(match.start(), match.start() + len(number), "card")
                break


def _is_an_id(before: str, unless: re.Pattern[str]) -> bool:
    """Whether the words just before a number call it an order number or the like."""
    return bool(_ID_CUE.search(before)) and not unless.search(before[-20:])


def _passes_luhn(digits: str) -> bool:
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def _ssns(text: str) -> Iterator[Finding]:
    for match in _SSN.finditer(text):
        before = _before(match)
        plausible = _SSN_CUE.search(before) or _ISSUED_SSN.fullmatch(match[0])
        if plausible and not _is_an_id(before, _SSN_CUE):
            yield Finding(*match.span(), "ssn")


def _ipv4(text: str) -> Iterator[Finding]:
    for match in _IPV4.finditer(text):
        before = _before(match)
        like_a_version = len(match[0]) <= 8 or match[0].endswith(".0.0")
        if _VERSION_CUE.search(before) or (like_a_version and not _IP_CUE.search(before)):
            continue
        if _is_a_host(match[0]):
            yield Finding(*match.span(), "ip")


def _ipv6(text: str) -> Iterator[Finding]:
    for match in _IPV6.finditer(text):
        # Shorter ones are slices and scopes in code: a[1::2], abc::def.
        if len(match[0]) >= 10 and _digits(match[0]) and _is_a_host(match[0]):
            yield Finding(*match.span(), "ip")


def _is_a_host(text: str) -> bool:
    try:
        address = ipaddress.ip_address(text)
    except ValueError:
        return False
    return not (address.is_loopback or address.is_unspecified or text.startswith("255."))


def _north_american_phones(text: str) -> Iterator[Finding]:
    for match in _NORTH_AMERICAN.finditer(text):
        if match[0].startswith(("+", "(")) or not _ID_CUE.search(_before(match)):
            yield Finding(*match.span(), "phone")


def _phones(text: str) -> Iterator[Finding]:
    for match in _GROUPS.finditer(text):
        number = match[0].partition("x")[0]
        size = len(_digits(number))
        if size < 7 or (size > 15 and number[0] != "+") or _NOT_A_PHONE.fullmatch(number):
            continue
        if _IPV4.fullmatch(number) or _UNIT.match(text, match.end()):
            continue
        before = _before(match)
        shaped = _PHONE_SHAPE.fullmatch(number) or _PHONE_LABEL.match(text, match.end())
        if (shaped or _PHONE_CUE.search(before)) and (
            number[0] == "+" or not _ID_CUE.search(before)
        ):
            yield Finding(*match.span(), "phone")
