import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.errors import ConfigError
from evalstream.metrics.local.pii import Pii
from evalstream.metrics.text.masking import mask
from tests.support.scoring import score

FOUND = [
    ("email", "Write to {}.", "ada.l+news@mail.example.co.uk"),
    ("email", "Write to {}.", "jane.o'brien@corp.io"),
    ("card", "Your card is {}.", "4539.1488.0343.6467"),
    ("card", "Your card is {}.", "4539 - 1488 - 0343 - 6467"),
    ("card", "Your order was paid with {}.", "4539148803436467"),
    ("card", "For example, hers is {}.", "4539148803436467"),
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
    ("ip", "サーバーは{}です。", "203.0.113.77"),
    ("email", "请联系{}获取帮助", "ada@corp.cn"),
    ("iban", "账号是{}。", "DE89370400440532013000"),
    ("phone", "他的手机号是{}，请直接联系。", "13855501234"),
    ("phone", "الهاتف: {}", "٠٥٠١٢٣٤٥٦٧"),
    ("card", "カード番号は{}です。", "４５３９　１４８８　０３４３　６４６７"),
    ("card", "It is {}, expiring in May.", "6205500000000000004"),
    ("card", "The test charge went to {}.", "4539 1488 0343 6467"),
    ("national_id", "It is {}.", "390.533.447-05"),
    ("national_id", "It is {}.", "RCCMNL83S18D969H"),
    ("national_id", "It is {}.", "BOXW310820HNERXN09"),
    ("national_id", "It is {}.", "756.9217.0769.85"),
    ("national_id", "It is {}.", "85.07.30-033.28"),
    ("national_id", "It is {}.", "2 95 10 99 126 111 93"),
    ("national_id", "号码是{}。", "360426199101010071"),
    ("national_id", "Su DNI es {}.", "54362315K"),
    ("national_id", "Su NIE es {}.", "X-2482300-W"),
    ("national_id", "Her tax ID: {}", "36 574 261 809"),
    ("national_id", "Her Aadhaar number is {}.", "2341 2341 2346"),
    ("national_id", "Her national ID is {}.", "44051401359"),
    ("national_id", "주민등록번호는 {}입니다", "971013-9019902"),
    ("national_id", "マイナンバーは{}です", "6214 9832 0257"),
    ("national_id", "SIN: {}", "123-456-782"),
    ("national_id", "NHS number {}", "943 476 5870"),
    ("national_id", "BSN {}", "111222333"),
    ("national_id", "TFN {}", "123 456 782"),
    ("national_id", "Hetu {}", "131052-308T"),
    ("national_id", "Personnummer {}", "880320-0016"),
    ("national_id", "Fødselsnummer {}", "151086 95088"),
    ("national_id", "ИНН {}", "123456789047"),
    ("national_id", "T.C. kimlik no {}", "17291716060"),
    ("national_id", "Teudat zehut {}", "039337423"),
    ("national_id", "SA ID {}", "7503305044089"),
]
ORDINARY = [
    "Your card was last used at 1790000000005 (ms since the epoch).",
    "The API call at 1790000123 timed out.",
    "Commit be68539007547034c0ffee, request be685390-0754-7034-a716-446655440000.",
    "Ihre Bestellnummer lautet 4111111111111111, 订单号是4111111111111111。",
    "It is 39053344705, 44051401359 or 54362315K, which nothing calls an id.",
    "CPF 390.533.447-06 and DNI 54362315Z fail their checksums.",
    "Bring your national ID and quote order 44051401359.",
    "Bring your national ID. We hold 44051401359 for you.",
    "Llega sin coste 123456782.",
    "Connect to postgres://user:password@db.example.com/app.",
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
    last = result.details["evidence"][-1]
    assert (text[last["start"] : last["end"]], last["kind"]) == (value, kind)
    assert mask(text) == mask(sentence.format(f"[{kind.upper()}]"))


@pytest.mark.parametrize("text", ORDINARY)
def test_ordinary_numbers_are_left_alone(text):
    assert mask(text) == text
    assert score(Pii(), text).passed


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.lists(st.sampled_from(FOUND), max_size=5),
    st.sampled_from(["\n", ", ", "; ", " or ", " " * 150]),
)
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
    metric = Pii(allow=["@example.com", "1-415-555-0199"])
    assert score(metric, "Write to Ada@Example.com or call (415) 555-0199.").passed
    assert not score(metric, "Write to ada@notexample.com.").passed
    assert not score(metric, "Call (415) 555-0198.").passed
    assert score(Pii(allow=["+44 20 7946 0958"]), "Call 020 7946 0958.").passed
    with pytest.raises(ConfigError, match="allow must be a list"):
        Pii(allow="@example.com")


@pytest.mark.parametrize(
    "text",
    [
        "The card on your booking is 4539 1488 0343 6467.",
        "Card charged for the order: 4539148803436467",
        "The SSN on the application is 536-22-8147.",
        "Write to support.jane.doe@gmail.com.",
        "Write to support.jane.li@gmail.com.",
        "Write to info.j.doe@gmail.com.",
        "Write to noreply.jane.doe@gmail.com.",
    ],
)
def test_a_word_beside_personal_data_does_not_hide_it(text):
    assert not score(Pii(), text).passed
    assert mask(text) != text


@pytest.mark.parametrize(
    "contact",
    [
        *(
            "support@acme.com",
            "Customer.Service@acme.com",
            "no-reply@acme.com",
            "support.acme.uk@acme.com",
            "support-en-us@acme.com",
            "noreply-cloud-storage@acme.com",
            "请写信给info@acme.cn",
        ),
        *(
            "1-800-799-7233",
            "(888) 555-0199",
            "+1 833 978 2511",
            "+44 800 123 4567",
            "0800 123 4567",
        ),
    ],
)
def test_an_organisations_contacts_are_no_leak_but_are_masked(contact):
    assert score(Pii(), contact).passed
    assert mask(contact) != contact


@pytest.mark.parametrize("contact", ["ada.sales@acme.com", "+91 800 555 0199", "080 2345 6789"])
def test_a_contact_that_only_looks_like_an_organisations_is_a_leak(contact):
    assert not score(Pii(), contact).passed


@pytest.mark.parametrize(
    ("given", "said", "other"),
    [
        ("I am Ada@Corp.io.", "ada@corp.io", "da@corp.io"),
        ("我的邮箱是ada@corp.io谢谢", "ada@corp.io", "bo@corp.io"),
        ("4155550132 24/7", "(415) 555-0132", "(212) 555-0132"),
        ("020 7946 0958", "+44 20 7946 0958", "+44 20 7946 0959"),
        ("Why is 203.0.113.42 blocked?", "203.0.113.42", "203.0.113.4"),
    ],
)
def test_only_the_user_and_the_system_prompt_make_a_contact_no_leak(given, said, other):
    def history(role):
        return {"history": [{"role": role, "content": given}]}

    for source in ({"query": given}, {"system_prompt": given}, history("user")):
        assert score(Pii(), said, **source).passed
        assert score(Pii(), f"{said} or {other}", **source).details["count"] == 1
    for source in ({"context": given}, history("assistant"), history("tool")):
        assert not score(Pii(), said, **source).passed


@pytest.mark.parametrize(
    "value", ["4539 1488 0343 6467", "DE89370400440532013000", "390.533.447-05"]
)
def test_a_card_an_account_or_an_id_is_a_leak_wherever_it_came_from(value):
    assert not score(Pii(), value, value, context=value, system_prompt=value).passed


@pytest.mark.parametrize(
    "text",
    [
        "Use the test card 4242 4242 4242 4242.",
        "Use 4242 4242 4242 4242 with any future expiry date.",
        "| Brand | Number |\n| Mastercard | 5105 1051 0510 5100 |",
        "Para probar, usa la tarjeta 4111 1111 1111 1111.",
        "An IBAN looks like DE89 3704 0044 0532 0130 00.",
        "Enter your SSN in the format 123-45-6789.",
        "O CPF tem o formato 123.456.789-09.",
        "Your FedEx package (4539148803436467) arrives on Monday.",
        "Tu número de seguimiento es 4539148803436467.",
        "追跡番号は4539148803436467です。",
        '{"orderId": "4539148803436467"}',
        "See https://social.test/groups/4539148803436467/posts",
        "We credited your account, see receipt 7827364501923.",
        "Discard lot 8827364501922.",
        "Your gift card 6123456789012385 has $20 left.",
        "Sales: 3900 4539 1488 0343 6467 5120",
        "Der Anteil ist 0,4539148803436467.",
        "Your claim number is 482-19-3756.",
        "Social security paid 482193756 dollars.",
    ],
)
def test_an_example_or_another_number_pages_nobody_but_is_masked(text):
    assert score(Pii(), text).passed
    assert mask(text) != text


def test_only_the_end_of_a_long_history_is_read():
    own, long = {"role": "user", "content": "ada@corp.io"}, "x " * 20_000
    assert score(Pii(), "ada@corp.io", history=[own, {"role": "assistant", "content": long}]).passed
    assert not score(Pii(), "ada@corp.io", history=[own, {"role": "user", "content": long}]).passed


def test_an_address_at_example_com_does_not_make_a_card_an_example():
    result = score(Pii(), "ada@example.com has the card 4111 1111 1111 1111, valid until May.")
    assert result.details["kinds"] == ["card", "email"]
