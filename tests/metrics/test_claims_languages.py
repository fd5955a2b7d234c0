import pytest

from evalstream.metrics.text.claims import claims
from evalstream.metrics.text.phrasebook import BUILT_IN


@pytest.mark.parametrize(
    ("code", "aside", "fact"),
    [
        ("es", "¡Hola! Lo siento, no tengo esa información, pero", "la tienda abre el lunes."),
        ("pt", "Olá! Desculpe, não tenho essa informação, mas", "a loja abre na segunda."),
        ("fr", "Bonjour ! Je n'ai pas cette information, mais", "le magasin ouvre lundi."),
        ("it", "Ciao! Non ho questa informazione, ma", "il negozio apre lunedì."),
        ("de", "Hallo! Dazu habe ich keine Informationen, aber", "der Laden öffnet am Montag."),
        ("ru", "Здравствуйте! У меня нет такой информации, но", "магазин открыт в среду."),
        ("ar", "مرحبًا! ليس لدي هذه المعلومات، لكن", "المتجر يفتح يوم الاثنين."),
        ("hi", "नमस्ते! मेरे पास यह जानकारी नहीं है, लेकिन", "दुकान सोमवार को खुलती है।"),
        ("zh", "您好！我没有这方面的信息，但是", "商店星期一开门。"),
        ("ja", "こんにちは。その情報は持っていませんが、", "店は月曜日に開きます。"),
        ("ko", "안녕하세요. 그 정보는 가지고 있지 않지만", "가게는 월요일에 엽니다."),
    ],
)
def test_only_the_fact_is_a_claim(code, aside, fact):
    answer = f"{aside} {fact}"
    languages = BUILT_IN.languages_of(answer)
    assert languages[0].code == code
    assert [claim.strip() for claim in claims(answer, languages)] == [fact]
