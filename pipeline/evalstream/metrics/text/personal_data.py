"""Finding personal data in text. Every pattern is bounded or possessive, so time is linear."""

import ipaddress
import re
import unicodedata
from collections.abc import Iterator

from evalstream.metrics.text import national_ids
from evalstream.metrics.text.findings import Finding, merged, replaced

KINDS = ("email", "phone", "card", "iban", "ssn", "national_id", "ip")

# Models write numbers with unbreakable spaces and hyphens, in full width, or in a script's digits.
_LOOKALIKE = re.compile(
    "[\u00a0\u2007\u2009\u202f\u3000\u2010-\u2013\uff08\uff09\uff0b-\uff19\uff20"
    "\u0660-\u0669\u06f0-\u06f9\u0966-\u096f]"
)
# Six digits, an IPv4 address, or the end of an Italian tax code.
_MANY_DIGITS = re.compile(
    r"[0-9](?:(?:[ ()./-]{0,3}[0-9]){5}|(?:\.[0-9]{1,3}){3}|[0-9][A-Z][0-9]{3}[A-Z])"
)
_NOT_DIGITS = bytes(set(range(256)) - set(b"0123456789"))
# Room around those digits for the rest of the longest number, and for the words before it.
_MARGIN = 100

_EMAIL = re.compile(
    r"(?<![\w.+%-])[\w.+%-]++(?:(?<=\b[oOdD])['’][\w.+%-]++)?"  # As in jane.o'brien.
    r"@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24}"
)
_NOT_A_MAILBOX = re.compile(r"^git@|\.(?:png|jpe?g|gif|svg|webp|js|css)$")
_URL_USER = re.compile(r"://[\w.%-]*:[^\s/,;]*$")
# These scripts put no space between a word and an address.
_UNSPACED = "[\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]"
_BESIDE_LATIN = re.compile(f"{_UNSPACED}(?:(?=[0-9A-Za-z])|(?<=[A-Za-z].))")

_IBAN = re.compile(r"\b(?=([A-Za-z]{2}[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,30}))", re.ASCII)
_GOES_ON = re.compile(r".-?[0-9A-Fa-f]{2}")
"""After its last character: a hash or a UUID can begin as an IBAN does."""
_IBAN_COUNTRIES = {
    15: "NO", 16: "BE", 18: "DK FI FO GL NL", 19: "MK SI", 20: "AT BA EE KZ LT LU XK",
    21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "PT ST", 26: "IS TR", 27: "FR GR IT MC MR SM",
    28: "AL AZ BY CY DO GT HU LB PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU", 31: "MT SC",
    32: "LC",
}  # fmt: skip
_IBAN_LENGTH = {code: size for size, codes in _IBAN_COUNTRIES.items() for code in codes.split()}

_IPV4 = re.compile(r"(?<![\w.])(?:[0-9]{1,3}\.){3}[0-9]{1,3}(?!\w|\.[0-9]|/[0-9]{1,2}\b)", re.ASCII)
_IPV6 = re.compile(
    r"(?<![\w:])(?:[0-9A-Fa-f]{0,4}+:){2,7}[0-9A-Fa-f]{1,4}+(?![\w:]|/[0-9])", re.ASCII
)

_ALONE = r"(?<![0-9A-Za-z])(?<![0-9][.,])"
_CARD = re.compile(
    r"(?<![0-9A-Za-z])(?<![0-9]\.)(?<![0-9A-Za-z]-)"
    r"(?=([0-9]{12,19}|[0-9]{4}( - |  |[ .-])"
    r"(?:[0-9]{6}\2[0-9]{4,5}|[0-9]{4}\2[0-9]{4}(?:\2[0-9]{1,4})?))"
    r"(?![0-9A-Za-z]|[.-][0-9])( [0-9]{3}\b)?)"
)
_ISSUED = re.compile(
    r"4(?:\d{12}|\d{15}|\d{18})|(?:5[0-8]|2[2-7]|35|6\d)\d{14}|(?:3[47]\d\d|1800|2131)\d{11}"
    r"|3[0689]\d{12}|62\d{15,17}"
)
# Seconds since 1970, or thousandths of them and so on; or a date and time with no separators.
_TIMESTAMP = re.compile(r"1[5-9]\d{8}(?:\d{3}){0,3}|20\d\d[01]\d[0-3]\d{5}(?:\d\d)?")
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


def _just_before(cues: str, gap: int, unspaced: str = "") -> re.Pattern[str]:
    """One of the cue words, then at most `gap` words of the same sentence.

    The `unspaced` cues are in scripts that don't mark where a word ends.
    """
    between = r"(?:[^\w.!?]|\.(?!\s+[A-Z]))"
    spaced = rf"\b(?i:{cues})\b(?:{between}+[^\W\d]+){{0,{gap}}}{between}*$"
    if not unspaced:
        return re.compile(spaced)
    return re.compile(rf"{spaced}|(?:{unspaced})[^0-9。，、]{{0,{4 + gap}}}$")


_PHONE_CUE = _just_before(
    r"(?:tele|cell)?phone(?:_?number)?|tel|tel[eé]fono|t[eé]l[eé]phone|telefon|mobile|cell|fax|calling"
    "|(?<!api )(?<!tool )(?<!function )call|telefone|telefono|telefonnummer|celular|móvil|cellulare"
    "|телефон[ау]?|(?:ال)?هاتف"
    "|dial|sms|whatsapp|contact|answering|hotline|helpline"
    "|(?:ring|texts?|messages?|reach|reached) (?:me|us|him|her|them|at|on|to)"
    "|(?:my|his|her|their) number|(?:desk|office|home|work)(?=:)",
    gap=4,
    unspaced="手机|手機|电话|電話|携帯|致电|拨打|联系|連絡|전화|휴대폰|연락처|फ़ोन|फोन|मोबाइल",
)
_PHONE_LABEL = re.compile(r"[ (-]{1,3}(?:office|fax|mobile|cell|home|work)\b(?! \w)", re.IGNORECASE)
_UNIT = re.compile(r" (?:times|bytes|tokens|users|people|rows|records|dollars|euros|ms|calls)\b")
_ID_CUE = _just_before(
    r"(?:order|invoice|tracking|ticket|case|ref|reference|confirmation|serial|sku|isbn|imei|part"
    r"|model|item|transaction|shipment|parcel|booking|policy|id|version|build|timestamp"
    r"|pedido|factura|commande|facture|ordine|bestellung"
    r"|(?:bestell|auftrags|rechnungs|sendungs)nummer"
    r"|заказа?)"
    r"(?:[ _](?:number|no|id|code))?(?: is| was| es| est| ist| lautet| é| è)?",
    gap=0,
    unspaced="订单|訂單|单号|注文番号|주문 ?번호",
)
_ID = re.compile(r"\bid\b", re.IGNORECASE)
_VERSION_CUE = _just_before("versions?|v|release|build|firmware|section|clause|upgraded?", gap=1)
_CARD_CUE = re.compile(
    r"card|\bcc\b|visa|amex|maestro|credit|debit|tarjeta|carte|卡|カード|카드", re.IGNORECASE
)
_SSN_CUE = re.compile(r"\bssn\b|social security", re.IGNORECASE)
_ESCAPED_BREAK = re.compile(r"\\[nrt]")
_IP_CUE = re.compile(r"\bip|address|server|host|dns", re.IGNORECASE)


def find(text: str) -> list[Finding]:
    """The personal data in a text, in order and with no overlaps."""
    text = plain(text)
    found: list[Finding] = []
    if "@" in text:
        found += emails(text)
    if "::" in text or text.count(":") >= 7:
        found += _ipv6(text)
    # Counting digits is much quicker than searching, and most answers have too few.
    digits = text.encode("ascii", "ignore").translate(None, _NOT_DIGITS)
    if len(digits) >= 4 and (first := _MANY_DIGITS.search(text)):
        for start, end in _around_numbers(first):
            numbers = _numbers(text[start:end])
            found += (Finding(start + each.start, start + each.end, each.kind) for each in numbers)
    return merged(found) if found else found


def plain(text: str) -> str:
    """The text with ASCII's digits and separators. Every character keeps its offset."""
    if not text.isascii():
        text = _LOOKALIKE.sub(_ascii, text)
    if "\\" in text:
        # In JSON a line break is spelt with a letter, which would join the number after it.
        text = _ESCAPED_BREAK.sub(" \n", text)
    return text


def _ascii(match: re.Match[str]) -> str:
    if match[0].isdigit():
        return str(int(match[0]))
    return "-" if "\u2010" <= match[0] <= "\u2013" else unicodedata.normalize("NFKC", match[0])


def _around_numbers(first: re.Match[str]) -> Iterator[tuple[int, int]]:
    """The passages that can hold a number. Searching only these saves most of the time."""
    start, end = max(0, first.start() - _MARGIN), first.end() + _MARGIN
    for match in _MANY_DIGITS.finditer(first.string, first.end()):
        if match.start() - _MARGIN > end:
            yield start, end
            start = match.start() - _MARGIN
        end = match.end() + _MARGIN
    yield start, end


def _numbers(text: str) -> list[Finding]:
    searches = (_ibans, _national_ids, _cards, _ssns, _ipv4, _north_american_phones)
    found = merged(finding for search in searches for finding in search(text))
    # The loosest search goes last, so that a neighbour's digits don't join a phone's.
    return [*found, *_phones(replaced(text, found, lambda hit: "|" * (hit.end - hit.start)))]


def _before(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - 50) : match.start()]


def digits_of(text: str) -> str:
    return "".join(filter(str.isdigit, text))


def emails(text: str) -> Iterator[Finding]:
    for match in _EMAIL.finditer(text if text.isascii() else _BESIDE_LATIN.sub(" ", text)):
        if not _NOT_A_MAILBOX.search(match[0]) and not _URL_USER.search(_before(match)):
            yield Finding(*match.span(), "email")


def ip_addresses(text: str) -> Iterator[Finding]:
    """All that have an address's form, whatever the words around them."""
    for pattern in (_IPV4, _IPV6):
        yield from (Finding(*match.span(), "ip") for match in pattern.finditer(text))


def _national_ids(text: str) -> Iterator[Finding]:
    for match in national_ids.CANDIDATE.finditer(text):
        before = _before(match)
        if national_ids.is_national_id(match[0], before) and not _is_an_order(before):
            yield Finding(*match.span(), "national_id")


def _is_an_order(before: str) -> bool:
    """The word "id" is no sign by itself here, since "tax ID" ends with it as "order ID" does."""
    return bool(_ID_CUE.search(_ID.sub("", before)))


def _ibans(text: str) -> Iterator[Finding]:
    for match in _IBAN.finditer(text):
        # The match may run on into the next words; the country says where the number ends.
        size = _IBAN_LENGTH.get(match[1][:2].upper(), 0)
        places = [place for place, character in enumerate(match[1]) if character.isalnum()][:size]
        if size and len(places) == size and not _GOES_ON.match(text, match.start() + places[-1]):
            iban = [str(int(match[1][place], 36)) for place in places]
            if int("".join(iban[4:] + iban[:4])) % 97 == 1:
                yield Finding(match.start(), match.start() + places[-1] + 1, "iban")


def _cards(text: str) -> Iterator[Finding]:
    for match in _CARD.finditer(text):
        # Three more digits may end a long number, or be its security code.
        for number in (match[1] + (match[3] or ""), match[1]):
            digits, before = digits_of(number), _before(match)
            if len(digits) > 19 or not _passes_luhn(digits) or not digits.strip("0"):
                continue
            named = _CARD_CUE.search(before) and not _TIMESTAMP.fullmatch(number)
            if (named or has_an_issuer(digits)) and not _is_an_id(before, _CARD_CUE):
                yield Finding(match.start(), match.start() + len(number), "card")
                break


def has_an_issuer(digits: str) -> bool:
    return _ISSUED.fullmatch(digits) is not None


def is_called_an_id(before: str, kind: str) -> bool:
    """Whether it follows "order number" or the like, with no "card" or "SSN" right before that."""
    cue = _CARD_CUE if kind == "card" else _SSN_CUE
    return bool(_ID_CUE.search(before)) and not cue.search(before[-20:])


def _is_an_id(before: str, unless: re.Pattern[str]) -> bool:
    """Whether the words just before a number call it an order number or the like."""
    return bool(_ID_CUE.search(before)) and not unless.search(before.rpartition(". ")[2])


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
        if len(match[0]) >= 10 and digits_of(match[0]) and _is_a_host(match[0]):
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
        size = len(digits_of(number))
        if size < 7 or (size > 15 and number[0] != "+") or _NOT_A_PHONE.fullmatch(number):
            continue
        if (
            _IPV4.fullmatch(number)
            or _TIMESTAMP.fullmatch(number)
            or _UNIT.match(text, match.end())
        ):
            continue
        before = _before(match)
        shaped = _PHONE_SHAPE.fullmatch(number) or _PHONE_LABEL.match(text, match.end())
        if (shaped or _PHONE_CUE.search(before)) and (
            number[0] == "+" or not _ID_CUE.search(before)
        ):
            yield Finding(*match.span(), "phone")
