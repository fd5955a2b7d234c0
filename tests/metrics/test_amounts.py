import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.metrics.text.terms import Passage, Terms
from evalstream.metrics.text.vocabulary import vocabulary_of

LANGUAGES = ["en", "es", "de", "fr", "pt", "it", "ru", "ar", "hi", "zh", "ja", "ko"]


def supports(language, source, claim):
    terms = Terms(source, vocabulary_of(language))
    claimed = {amount for *_, amount in Passage(claim, terms).amounts}
    assert claimed
    return not terms.lacks(claimed)


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("en", "$12 million", "$12,000,000"),
        ("en", "$12 million", "12M"),
        ("en", "$12m", "twelve million dollars"),
        ("en", "1.2bn", "1,200 million"),
        ("en", "$3.2 million", "$3,200,000"),
        ("en", "50k", "50 000"),
        ("en", "two hundred and fifty", "250"),
        ("en", "half a million", "500,000"),
        ("en", "12,34,567", "1234567"),
        ("en", "2.5 crore", "25 million"),
        ("en", "12 to 15 million", "12 million to 15 million"),
        ("en", "5 kg", "5,000 grams"),
        ("en", "5 kg", "11 lb"),
        ("en", "5 kg", "5"),
        ("en", "two weeks", "14 days"),
        ("en", "30-day", "thirty days"),
        ("en", "15%", "15 per cent"),
        ("en", "£5", "5 pounds"),
        ("en", "17:30", "5:30 p.m."),
        ("en", "17:0", "5pm"),
        ("en", "09:00", "9 AM"),
        ("en", "2024-03-05", "March 5, 2024"),
        ("de", "1.200,50 €", "1200,5 Euro"),
        ("de", "3,2 Mio. Euro", "3.200.000 €"),
        ("de", "einundzwanzig", "21"),
        ("de", "zweihundert", "200"),
        ("de", "1 Billion", "1000 Milliarden"),
        ("de", "05.03.2024", "5. März 2024"),
        ("de", "17 Uhr", "17:00"),
        ("fr", "1 200,50 €", "1200,5 euros"),
        ("fr", "1\u202f200", "1200"),
        ("fr", "3 millions d'euros", "3 000 000 €"),
        ("fr", "quatre-vingt-deux", "82"),
        ("es", "2 mil millones de dólares", "$2.000.000.000"),
        ("es", "1,200", "1.200"),
        ("es", "treinta y dos", "32"),
        ("pt", "1,5 milhão", "1.500.000"),
        ("it", "ventidue", "22"),
        ("ru", "3,2 млн рублей", "3 200 000 ₽"),
        ("ru", "двести пятьдесят", "250"),
        ("ar", "٣٠ يوما", "30 يوم"),
        ("ar", "٣٫٥ مليون", "3,500,000"),
        ("hi", "२ लाख ५० हज़ार", "2,50,000"),
        ("hi", "1.5 करोड़ रुपये", "₹1,50,00,000"),
        ("zh", "1200万元", "12,000,000元"),
        ("zh", "三万五千", "35000"),
        ("zh", "一百零五", "105"),
        ("zh", "1.2亿", "12000万"),
        ("ja", "1億2000万円", "120,000,000円"),
        ("ja", "３０日", "30日"),
        ("ko", "3만 5천 원", "35,000원"),
    ],
)
def test_two_spellings_of_an_amount_support_each_other(language, one, other):
    assert supports(language, one, other)
    assert supports(language, other, one)


@pytest.mark.parametrize(
    ("language", "one", "other"),
    [
        ("en", "$12 million", "$12 billion"),
        ("en", "$12 million", "$12"),
        ("en", "12M", "12B"),
        ("en", "1.4 million", "1 million"),
        ("en", "$1,500", "$1,540"),
        ("en", "5 kg", "5 lb"),
        ("en", "5 m", "5 ft"),
        ("en", "5:45 pm", "5:00 pm"),
        ("en", "17:30", "5 pm"),
        ("en", "5 mg", "5 g"),
        ("en", "$5", "€5"),
        ("en", "3 days", "3 weeks"),
        ("en", "20°C", "20°F"),
        ("en", "5 am", "5 pm"),
        ("en", "2024-03-10", "10 pm"),
        ("en", "112", "12"),
        ("en", "1.12", "12"),
        ("en", "94001118992231000001", "94001118992231000002"),
        ("de", "1.200", "1,200"),
        ("de", "12 Millionen", "12 Milliarden"),
        ("es", "12 millones", "12 mil millones"),
        ("hi", "12 लाख", "12 करोड़"),
        ("zh", "12万", "12亿"),
        ("ko", "5만 원", "5억 원"),
    ],
)
def test_different_amounts_do_not(language, one, other):
    assert not supports(language, one, other)
    assert not supports(language, other, one)


@pytest.mark.parametrize(
    ("source", "claim"),
    [
        ("$3,214,000", "$3.2 million"),
        ("21.7", "22"),
        ("0.25", "25%"),
        ("Sales, in millions: 1,200", "1.2 billion"),
        ("Pro,25,100", "100"),
        ("Sizes 100 200 300", "200"),
    ],
)
def test_an_amount_may_be_rounded_or_read_from_a_table(source, claim):
    assert supports("en", source, claim)


PIECES = [*"0159 .,:-/$%万億٣५k", "000", " million", " mil", "twenty", " pm", "十", "İ", "9" * 45]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.sampled_from(LANGUAGES), st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_text_supports_its_own_amounts(language, text):
    terms = Terms(text, vocabulary_of(language))
    found = Passage(text, terms).amounts
    assert all(0 <= start < end <= len(text) for start, end, _ in found)
    assert not terms.lacks({amount for *_, amount in found})
