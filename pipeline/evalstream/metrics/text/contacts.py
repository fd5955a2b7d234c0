"""Which contact details are no leak: an organisation's, and those that a text already has."""

import re
from collections.abc import Iterable, Iterator

from evalstream.metrics.text.personal_data import digits_of, emails, ip_addresses, plain
from evalstream.metrics.text.words import word_set

KINDS = ("email", "phone", "ip")

_ROLES = word_set(
    """abuse accessibility accounting accounts admin admissions billing booking bookings business
    care careers claims complaints compliance contact contactus customer customercare customers
    customerservice customerservices customersupport dpo enquiries events feedback finance fraud
    hello help helpdesk hostmaster hr info information inquiries invoices jobs legal marketing media
    newsletter noreply donotreply notifications office orders partners payments phishing postmaster
    press privacy reception refunds reservations returns sales security service servicedesk services
    shop spam support team techsupport verify webmaster
    aide assistance assistenza atencion atendimento ayuda contacto contato contatti datenschutz
    hilfe kefu kontakt kundenservice sac soporte suporte supporto vendas ventas vertrieb"""
)
# What may follow a role. Codes that are also common names, such as "li" and "ng", are left out.
_QUALIFIERS = _ROLES | word_set(
    """account alerts order updates apac asia emea europe global latam usa
    ae ar at au be br ca ch cn cz de dk en es eu fi fr gb ie in it ja jp kr mx nl no nz pl pt ru se
    sg tr uk us za zh"""
)
_NORTH_AMERICAN_TOLL_FREE = re.compile(r"(?:(?:00)?1)?8(?:00|33|44|55|66|77|88)\d{7}")
# A number with no country code is tried in these countries.
_REGIONS = ("GB", "DE", "FR", "IT", "ES", "NL", "BR", "RU", "IN", "CN", "JP", "AU")
# Asking the library is slow, so a number must first start much as free ones do.
_MAY_BE_TOLL_FREE = re.compile(r"\d{0,4}(?:80|00|120)")
_NUMBER = re.compile(r"[0-9]++(?:[ ()./-]{1,3}[0-9]++)*+")
# The end of a number is the same with or without its country code and trunk prefix.
_TAIL = 8


def is_public(kind: str, value: str) -> bool:
    """A role's mailbox, or a toll-free number."""
    if kind == "email":
        return _is_a_roles(re.split("[+@]", value.lower())[0].strip("_"))
    return kind == "phone" and _is_toll_free(plain(value).partition("x")[0])


def _is_a_roles(mailbox: str) -> bool:
    """One more word may be a town or a brand, as in "support.berlin". Two are a person's name."""
    first, *rest = parts = re.split(r"[._-]", mailbox)
    if first == "noreply":
        rest = re.split(r"[._]", mailbox)[1:]  # Hyphens join a service's name there.
    others = [part for part in rest if part.isalpha() and part not in _QUALIFIERS]
    is_a_name = len(others) > 1 and max(map(len, others)) > 2
    return "".join(parts) in _ROLES or (first in ("support", "info", "noreply") and not is_a_name)


def identity(kind: str, value: str) -> str:
    """What is the same in every way of writing a contact."""
    if kind == "phone":
        return digits_of(plain(value).partition("x")[0]).lstrip("0")[-_TAIL:]
    return plain(value).lower().lstrip("_")


def identities(texts: Iterable[str]) -> Iterator[str]:
    """Of every contact in the texts. Any number counts, since users give theirs with no cue."""
    for text in map(plain, texts):
        for start, end, kind in (*emails(text), *ip_addresses(text)):
            yield identity(kind, text[start:end])
        for number in _NUMBER.findall(text):
            tail = ""
            # Another number may follow it, so it can end with any group.
            for group in re.findall("[0-9]+", number):
                tail = (tail + group)[-_TAIL:]
                yield from (tail, tail[1:])


def _is_toll_free(number: str) -> bool:
    digits, international = digits_of(number), number.startswith("+")
    if (not international or digits[0] == "1") and _NORTH_AMERICAN_TOLL_FREE.fullmatch(digits):
        return True
    if not _MAY_BE_TOLL_FREE.match(digits):
        return False
    # Imported here, since most traffic never needs it.
    from phonenumbers import NumberParseException, PhoneNumberType, number_type, parse

    try:
        parsed = (parse(number, region) for region in ((None,) if international else _REGIONS))
        return any(number_type(each) == PhoneNumberType.TOLL_FREE for each in parsed)
    except NumberParseException:
        return False
