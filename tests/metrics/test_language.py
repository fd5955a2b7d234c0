import pytest

from evalstream.errors import ConfigError
from evalstream.metrics.local.language_match import LanguageMatch
from evalstream.metrics.text.language import code_of, detect
from tests.support.scoring import score

SAMPLES = {
    "en": "Your order is on the way and it will arrive on Monday.",
    "es": "Su pedido está en camino y llegará el lunes por la mañana.",
    "pt": "O seu pedido está a caminho e você não precisa fazer mais nada.",
    "fr": "Votre commande est en route et vous la recevrez dans la semaine.",
    "de": "Ihre Bestellung ist auf dem Weg und wird am Montag geliefert.",
    "it": "Il tuo ordine è in viaggio e non serve che tu faccia altro.",
    "nl": "Uw bestelling is onderweg en wordt maandag bij u bezorgd.",
    "ru": "Ваш заказ уже в пути и прибудет в понедельник.",
    "ar": "طلبك في الطريق وسيصل يوم الاثنين.",
    "ja": "ご注文の iPhone は月曜日に届きます。",
    "zh": "您的订单已经发货，将于星期一上午送达。",
    "ko": "주문하신 상품은 월요일에 도착합니다.",
}


@pytest.mark.parametrize("code", SAMPLES)
def test_each_language_matches_itself_and_no_other(code):
    for declared in SAMPLES:
        assert score(LanguageMatch(), SAMPLES[code], language=declared).passed == (declared == code)


@pytest.mark.parametrize(
    "text",
    [
        "OK",
        "No.",
        "42",
        "Los Angeles, Las Vegas",
        "Rio de Janeiro",
        "```\nde la y en el\n```",
        "α + β",
    ],
)
def test_too_little_text_is_not_guessed_at(text):
    assert not detect(text)
    assert score(LanguageMatch(), text, language="english").reason == "unknown_language"


def test_a_quoted_foreign_name_leaves_a_text_english():
    assert "en" in detect("The book is El amor en los tiempos del cólera, and it was a success.")
    assert "en" in detect("The word for Tokyo is 東京都庁 in that sign.")


@pytest.mark.parametrize(
    ("name", "code"),
    [("English", "en"), ("en-US", "en"), ("US English", "en"), ("Español", "es"), ("zh_Hans", "zh"),
     ("ca-ES", "ca"), (" ", None), ("unknown", None), (None, None)],
)  # fmt: skip
def test_names_and_tags_give_one_code(name, code):
    assert code_of(name) == code


def test_with_no_declared_language_the_question_decides():
    result = score(LanguageMatch(), SAMPLES["en"], SAMPLES["es"])
    assert (result.passed, result.reason) == (False, "It is in English, not Spanish.")
    assert score(LanguageMatch(), SAMPLES["en"], "Hola").reason == "unknown_language"


def test_expected_overrides_the_session():
    turn = {"answer": SAMPLES["es"], "query": SAMPLES["es"], "language": "english"}
    assert not score(LanguageMatch(), **turn).passed
    assert score(LanguageMatch(expected="query"), **turn).passed
    assert score(LanguageMatch(expected="es-MX"), **turn).passed
    with pytest.raises(ConfigError, match="Did you mean 'spanish'"):
        LanguageMatch(expected="spansh")


def test_a_language_that_it_cannot_detect_is_a_skip():
    assert (
        score(LanguageMatch(), SAMPLES["es"], language="catalan").reason == "unsupported_language"
    )
