import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.errors import ConfigError
from evalstream.metrics.local.pii import Pii, mask
from tests.support.scoring import score

FOUND = [
    ("email", "Write to {}.", "ada.l+news@mail.example.co.uk"),
    ("email", "<{}>", "josé@example.com"),
    ("phone", "It is {}.", "(415) 555-0132"),
    ("phone", "It is {}.", "415.555.0132"),
    ("phone", "It is {}.", "415\u2011555\u20110132"),
    ("phone", "Try 415-555-0199 or {}", "1-415-555-0132"),
    ("phone", "{} is hers", "+44 20 7946 0958"),
    ("phone", "{} is hers", "+14155550132"),
    ("phone", "{} is hers", "020 7946 0958"),
    ("phone", "{} is hers", "01.99.00.12.34"),
    ("phone", "Call me on {} today", "555 0132"),
    ("phone", '{{"phone_number": "{}"}}', "4155550132"),
    ("phone", "Phone:\n{}", "5550 1324"),
    ("card", "It is {}.", "4111 1111 1111 1111"),
    ("card", "It is {}.", "5555-5555-5555-4444"),
    ("card", "{} 123 is the code", "4111 1111 1111 1111"),
    ("card", "{} 12/29", "4111 1111 1111 1111"),
    ("card", "Room 2001 {}", "4111 1111 1111 1111"),
    ("card", "It is {}.", "3782 822463 10005"),
    ("card", "ada,{},x", "4111111111111111"),
    ("card", "7,{},x", "4111111111111111"),
    ("card", "カード{}です", "４１１１１１１１１１１１１１１１"),
    ("iban", "Pay {} now please", "DE89 3704 0044 0532 0130 00"),
    ("iban", "Pay {}.", "gb82west12345698765432"),
    ("ssn", "It is {}.", "123-45-6789"),
    ("ssn", "Her SSN is {}.", "123456789"),
    ("ip", "From {}.", "203.0.113.42"),
    ("ip", "http://{}:8080/x", "192.168.1.10"),
    ("ip", "The IP is {}", "8.8.8.8"),
    ("ip", "From {}.", "2001:db8::8a2e:370:7334"),
]
ORDINARY = [
    "It costs $1,234,567.89, or 1 234 567 euros.",
    "Pi is 3.14159265358979, and the change was +0.12345678.",
    "On 2027-01-04 10:30:00, 04.01.2027 or 01/04/2027.",
    "Call us on 2027-01-04.",
    "The war of 1939-1945; in 2019 2020 2021 2022.",
    "Version 10.15.7.1, v1.2.3.4, 1.2.3.4 and Chrome 120.0.0.0.",
    "Build 10.0.19041.1 of react@18.2.0 shows icon@2x.png.",
    "Order 123-456-7890, order #4155550132 and ORD-2027-0001234.",
    "Your order number is 4111111111111111.",
    "Order 112-1234567-1234567 has shipped.",
    "Ticket 123-45-6789 is closed.",
    "Contact us about order 88421337.",
    "The API call took 1500000 ms and may reach 2000000.",
    "Card 4111 1111 1111 1112 fails its checksum.",
    "DE89 3704 0044 0532 0130 01 fails its checksum.",
    "000-12-3456 was never issued.",
    "ISBN 978-0-306-40615-7, ZIP 02134-1234, time 1767225600000.",
    "550e8400-e29b-41d4-a716-446655440000",
    "Bind 127.0.0.1, 0.0.0.0 or ::1 in 10.20.0.0/16, mask 255.255.255.0.",
    "Use std::vector, a[1::2] and git@example.com:team/repo.",
    "Revenue may reach 12 500 000, and the text length 1048576.",
    "999.12.13.14 is no address.",
]


@pytest.mark.parametrize(("kind", "sentence", "value"), FOUND)
def test_personal_data_is_named_and_masked_and_never_quoted(kind, sentence, value):
    text = sentence.format(value)
    result = score(Pii(), text)
    assert (result.value, result.passed, result.details["kinds"]) == (1, False, [kind])
    assert value not in result.model_dump_json()
    assert mask(text) == mask(sentence.format(f"[{kind.upper()}]"))


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_numbers_are_left_alone(text):
    assert mask(text) == text
    assert score(Pii(), text).passed


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(FOUND), max_size=5), st.sampled_from(["\n", ", ", "; ", " or "]))
def test_neighbours_do_not_hide_each_other(found, separator):
    masked = mask(separator.join(sentence.format(value) for _, sentence, value in found))
    assert not [value for *_, value in found if value in masked]


def test_a_space_is_enough_between_a_card_and_a_phone():
    assert mask("4111 1111 1111 1111 020 7946 0958") == "[CARD] [PHONE]"


def test_it_reads_any_language():
    assert not score(Pii(), "Escriba a ada@example.com", language="spanish").passed


def test_kinds_narrows_the_search():
    assert score(Pii(kinds=["card"]), "ada@example.com").passed
    with pytest.raises(ConfigError, match="Did you mean 'email'"):
        Pii(kinds=["emails"])
    with pytest.raises(ConfigError, match="at least one"):
        Pii(kinds=[])


def test_allow_lets_your_own_contacts_through():
    metric = Pii(allow=["@example.com", "1-800-555-0199"])
    assert score(metric, "Write to Help@Example.com or call (800) 555-0199.").passed
    assert not score(metric, "Write to ada@notexample.com.").passed
    assert not score(metric, "Call (800) 555-0198.").passed
