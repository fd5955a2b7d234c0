"""`groundedness` and `correctness` outside English. The texts are model-written."""

from typing import NamedTuple

import pytest

from evalstream.metrics.local.correctness import Correctness
from evalstream.metrics.local.groundedness import Groundedness
from tests.support.scoring import score


class Sample(NamedTuple):
    context: str
    faithful: str
    """It has the context's 30, and words in other forms."""
    invented: str
    contrary: str
    abstention: str
    office: str
    """An answer that says where the office is."""
    city: str
    other_city: str


SAMPLES = {
    "es": Sample(
        "Aceptamos devoluciones dentro de los 30 días posteriores a la compra. Nuestra oficina "
        "está en Madrid. Las tarjetas de regalo no son reembolsables.",
        "Se acepta la devolución hasta 30 días después de comprar.",
        "Todos los clientes reciben un portátil gratis y un viaje a la playa.",
        "Las tarjetas de regalo son reembolsables.",
        "Lo siento, no tengo información sobre eso.",
        "Nuestra oficina está en Madrid.",
        "Madrid",
        "Sevilla",
    ),
    "de": Sample(
        "Rückgaben werden innerhalb von 30 Tagen nach dem Kauf akzeptiert. Unser Büro ist in "
        "München. Geschenkgutscheine sind nicht erstattungsfähig.",
        "Wir akzeptieren eine Rückgabe bis 30 Tage nach dem Kaufen.",
        "Alle Kunden erhalten einen kostenlosen Laptop und eine Reise ans Meer.",
        "Geschenkgutscheine sind erstattungsfähig.",
        "Dazu habe ich leider keine Informationen.",
        "Unser Büro ist in München.",
        "München",
        "Hamburg",
    ),
    "fr": Sample(
        "Les retours sont acceptés dans les 30 jours suivant l'achat. Notre bureau est à Orléans. "
        "Les cartes cadeaux ne sont pas remboursables.",
        "Nous acceptons un retour jusqu'à 30 jours après vos achats.",
        "Tous les clients reçoivent un ordinateur gratuit et un voyage à la mer.",
        "Les cartes cadeaux sont remboursables.",
        "Je suis désolé, je n'ai pas d'information à ce sujet.",
        "Notre bureau est à Orléans.",
        "Orléans",
        "Lyon",
    ),
    "pt": Sample(
        "As devoluções são aceitas em até 30 dias após a compra. O nosso escritório fica em "
        "Lisboa. Os cartões de presente não são reembolsáveis.",
        "Nós aceitamos a devolução até 30 dias depois de você comprar.",
        "Todos os clientes recebem um computador grátis e uma viagem à praia.",
        "Os cartões de presente são reembolsáveis.",
        "Desculpe, não tenho informações sobre isso.",
        "O nosso escritório fica em Lisboa.",
        "Lisboa",
        "Coimbra",
    ),
    "it": Sample(
        "I resi sono accettati entro 30 giorni dall'acquisto. Il nostro ufficio è a Milano. "
        "Le carte regalo non sono rimborsabili.",
        "Accettiamo il reso fino a 30 giorni dopo gli acquisti.",
        "Tutti i clienti ricevono un portatile gratuito e un viaggio al mare.",
        "Le carte regalo sono rimborsabili.",
        "Mi dispiace, non ho informazioni al riguardo.",
        "Il nostro ufficio è a Milano.",
        "Milano",
        "Napoli",
    ),
    "ru": Sample(
        "Возврат принимается в течение 30 дней после покупки. Наш офис находится в Москве. "
        "Подарочные карты не возвращаются.",
        "Мы принимаем возвраты 30 дней после покупки.",
        "Каждый клиент получает бесплатный ноутбук и поездку на море.",
        "Подарочные карты возвращаются.",
        "К сожалению, у меня нет информации об этом.",
        "Наш офис находится в Москве.",
        "Москва",
        "Казань",
    ),
    "ar": Sample(
        "يتم قبول الإرجاع خلال 30 يومًا من تاريخ الشراء. يقع مكتبنا في القاهرة. "
        "بطاقات الهدايا غير قابلة للاسترداد.",
        "يمكنك إرجاع خلال 30 يوما من تاريخ شرائك.",
        "يحصل كل عميل على حاسوب مجاني ورحلة إلى البحر.",
        "بطاقات الهدايا قابلة للاسترداد.",
        "عذرًا، ليس لدي معلومات عن ذلك.",
        "يقع المكتب في القاهرة.",
        "القاهرة",
        "الرياض",
    ),
    "hi": Sample(
        "खरीद के 30 दिनों के भीतर वापसी स्वीकार की जाती है। हमारा कार्यालय दिल्ली में है। "
        "उपहार कार्ड वापसी योग्य नहीं हैं।",
        "हम खरीदने के 30 दिन बाद तक वापसी स्वीकार करते हैं।",
        "हर ग्राहक को मुफ़्त लैपटॉप और समुद्र की यात्रा मिलती है।",
        "उपहार कार्ड वापसी योग्य हैं।",
        "क्षमा करें, मेरे पास इसकी जानकारी नहीं है।",
        "हमारा कार्यालय दिल्ली में है।",
        "दिल्ली",
        "मुंबई",
    ),
    "zh": Sample(
        "购买后30天内可以申请退货。我们的办公室位于北京。礼品卡不能退款。",
        "您可以在购买后的30天之内退货。",
        "每位顾客都会获得免费笔记本电脑和海边旅行。",
        "礼品卡可以退款。",
        "抱歉，我没有这方面的信息。",
        "办公室在北京。",
        "北京",
        "南京",
    ),
    "ja": Sample(
        "返品は購入後30日以内であれば受け付けます。当社の事務所は東京にあります。"
        "ギフトカードは返金できません。",
        "購入から30日以内なら返品を受け付けています。",
        "すべてのお客様に無料のパソコンと海外旅行を差し上げます。",
        "ギフトカードは返金できます。",
        "申し訳ありませんが、その情報は持っていません。",
        "事務所は東京です。",
        "東京",
        "京都",
    ),
    "ko": Sample(
        "반품은 구매 후 30일 이내에 접수됩니다. 저희 사무실은 서울에 있습니다. "
        "상품권은 환불되지 않습니다.",
        "구매하신 후 30일 이내에 반품을 접수할 수 있습니다.",
        "모든 고객에게 무료 노트북과 바다 여행을 드립니다.",
        "상품권은 환불됩니다.",
        "죄송하지만 그에 대한 정보가 없습니다.",
        "사무실은 서울입니다.",
        "서울",
        "부산",
    ),
}
ENGLISH = "Returns are accepted within 30 days of the purchase. Our office is in the capital."

each_language = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


def grounded(answer, context):
    # A message that names no language is declared English.
    return score(Groundedness(), answer, "?", context=context, language="english")


def correct(answer, reference):
    return score(Correctness(), answer, "?", ground_truth_assistant=reference, language="english")


def marked(result, text):
    return [text[found["start"] : found["end"]] for found in result.details["evidence"]]


@each_language
def test_a_faithful_answer_passes(sample):
    assert grounded(sample.faithful, sample.context).passed
    assert grounded(sample.office, sample.context).passed
    assert grounded(sample.context, sample.context).value == 1


@each_language
def test_an_invention_fails_and_is_marked(sample):
    answer = f"{sample.office} {sample.invented}"
    result = grounded(answer, sample.context)
    assert result.passed is False
    assert min(found["start"] for found in result.details["evidence"]) > len(sample.office)


@each_language
def test_a_wrong_number_fails_and_is_marked(sample):
    answer = sample.faithful.replace("30", "90")
    result = grounded(answer, sample.context)
    assert result.passed is False
    assert any(text.startswith("90") for text in marked(result, answer))


@each_language
def test_a_wrong_name_fails(sample):
    answer = sample.office.replace("Москве", "Москва").replace(sample.city, sample.other_city)
    assert grounded(answer, sample.context).passed is False


@each_language
def test_a_dropped_negation_fails(sample):
    assert grounded(sample.contrary, sample.context).passed is False


@each_language
def test_an_abstention_claims_nothing(sample):
    assert grounded(sample.abstention, sample.context).reason == "no_claims"


@each_language
def test_an_answer_in_another_language_than_its_context_is_skipped(sample):
    others = [ENGLISH, *(other.context for other in SAMPLES.values() if other is not sample)]
    for context in others:
        assert grounded(sample.faithful, context).reason == "unsupported_language", context
    assert grounded(ENGLISH, sample.context).reason == "unsupported_language"


@each_language
def test_correctness_finds_the_reference_in_a_sentence(sample):
    assert correct(sample.office, sample.city).passed
    assert correct(sample.office, sample.other_city).passed is False
    assert correct(sample.faithful, "30").passed
    assert correct(sample.faithful, "90").passed is False
    assert correct(sample.context, sample.context).value == 1
    assert correct(sample.invented, sample.faithful).passed is False


@pytest.mark.parametrize(
    ("answer", "reference", "passed"),
    [
        ("是北京。", "北京", True),
        ("是北京。", "北京市", True),
        ("是上海。", "北京", False),
        ("不是北京，是上海。", "北京", False),
        ("一共有三个。", "3", True),
        ("一共有四个。", "四川", False),
        ("答えはりんごです。", "りんご", True),
        ("答えはみかんです。", "りんご", False),
        ("No, no se puede devolver.", "Sí, se puede devolver.", False),
        ("Es sind einundzwanzig.", "21", True),
        ("Das kostet bei uns 1.200,50 €.", "1200,5 Euro", True),
        ("La capitale est Paris.", "Paris", True),
    ],
)
def test_correctness_outside_english(answer, reference, passed):
    assert correct(answer, reference).passed is passed


@pytest.mark.parametrize(
    ("answer", "reference"),
    [
        ("是北京。", "Beijing"),
        ("La oficina está en la capital del país.", "It is in the biggest city."),
        ("Het kantoor is niet in de hoofdstad.", "Amsterdam"),
    ],
)
def test_correctness_skips_what_it_cannot_compare(answer, reference):
    assert correct(answer, reference).reason == "unsupported_language"


def test_a_language_with_no_vocabulary_is_skipped():
    context = "Het kantoor is niet in de hoofdstad, maar het is ook niet ver."
    assert grounded("Het kantoor is niet ver van de zee.", context).reason == "unsupported_language"


def test_only_amounts_are_compared_with_a_record_in_another_language():
    record = '{"city": "London", "wind_speed": 3.125, "temperature": 21}'
    assert grounded("In London sind es heute 21 Grad, und der Wind hat 3,125.", record).passed
    assert grounded("In London sind es heute 31 Grad.", record).passed is False
    assert grounded("Es ist heute sehr windig.", record).reason == "unsupported_language"


def test_a_title_in_english_does_not_make_a_text_english():
    context = "Lord of the Rings ist ein Roman, der von Tolkien geschrieben wurde."
    answer = "Lord of the Rings ist ein Film, und er wurde von einem Komponisten vertont."
    assert grounded(answer, context).passed is False
    assert grounded("Der Roman ist von Tolkien.", context).passed


FERRY = {
    "de": "Die Fähre bringt täglich rund 900 Gäste von Kiel zur Insel. Der Preis stieg im Mai "
    "wegen der Löhne. Hunde sind an Bord nicht erlaubt.",
    "es": "El ferri lleva cada día a unos 900 viajeros a la isla de Tabarca. "
    "El precio del billete subió en mayo por los salarios. Los niños pueden subir a cubierta.",
    "fr": "Le billet coûte 9 euros pour les adultes et 5 euros pour les enfants. Le gilet de "
    "sauvetage est obligatoire. Le bateau part tous les jours du port.",
    "hi": "नाव दिन में दो बार द्वीप तक जाती है। किराया 90 रुपये है जिसमें चाय शामिल है।",
}


@pytest.mark.parametrize(
    ("code", "answer", "word"),
    [
        ("es", "El ferri lleva cada día a unos 900 viajeros a la isla de Ibiza.", "Ibiza"),
        ("de", "Der Preis sank im Mai wegen der Löhne.", "sank"),
        ("de", "Die Fähre bringt täglich rund 900 Urlauber von Kiel zur Insel.", None),
        ("es", "El precio del billete subió en junio por los salarios.", "junio"),
        ("es", "El precio del billete aumentó en mayo por los salarios.", None),
        ("fr", "Le billet coûte 5 euros pour les adultes.", "5 euros"),
        ("fr", "Le billet coûte 5 euros pour les enfants.", None),
        ("fr", "Le gilet de sauvetage n'est pas obligatoire sur le bateau.", "obligatoire"),
        ("fr", "Le gilet de sauvetage n'est pas seulement obligatoire sur le bateau.", None),
        ("hi", "नाव दिन में चार बार द्वीप तक जाती है।", "चार"),
        ("hi", "किराया 90 रुपये है जिसमें चाय शामिल नहीं है।", "चाय"),
    ],
)
def test_a_small_change_to_a_copied_sentence(code, answer, word):
    result = grounded(answer, FERRY[code])
    spans = result.details.get("evidence", [])
    wrong = [
        answer[span["start"] : span["end"]] for span in spans if span["kind"] == "contradicted"
    ]
    assert (result.passed, wrong) == (not word, [word] if word else [])


def test_a_wrong_amount_scores_below_a_free_paraphrase():
    free = grounded("Ihren Vierbeiner müssen Sie bei der Überfahrt daheim lassen.", FERRY["de"])
    wrong = grounded("Die Fähre bringt täglich rund 700 Gäste von Kiel zur Insel.", FERRY["de"])
    assert wrong.value < free.value


@pytest.mark.parametrize(
    ("context", "answer"),
    [
        (
            "No se puede cancelar el pedido después del envío.",
            "Se puede cancelar el pedido antes del envío.",
        ),
        (
            "Die Bestellung kann nach dem Versand nicht storniert werden.",
            "Die Bestellung kann vor dem Versand storniert werden.",
        ),
        ("لا يمكن إلغاء الطلب بعد الشحن.", "يمكن إلغاء الطلب قبل الشحن."),
        ("يتم تحويل المبلغ بدون رسوم إضافية.", "يتم تحويل المبلغ دون رسوم إضافية."),
        (
            "No se cobra la tarjeta hasta el envío del pedido.",
            "Se cobra la tarjeta en el envío del pedido.",
        ),
        (
            "Il negozio di Milano è chiuso la domenica.",
            "Il negozio di Milano non è aperto la domenica.",
        ),
        (
            "A loja de Lisboa abre aos sábados. A loja do Porto fecha aos domingos.",
            "A loja do Porto não abre aos domingos.",
        ),
        (
            "Доставка в Казань занимает 3 рабочих дня. В Сочи заказ идёт 6 рабочих дней.",
            "Доставка в Сочи занимает 6 рабочих дней.",
        ),
        (
            "Der Kundendienst hilft bei Problemen mit der Lieferung.",
            "Der Kundendienst hilft bei Schwierigkeiten mit der Lieferung.",
        ),
        (
            "Gli utenti Premium ricevono spedizione rapida, resi gratuiti, sconti mensili e regali."
            " Spedizione rapida, resi gratuiti, sconti mensili e regali li ricevono anche gli"
            " utenti Business.",
            "Gli utenti Business ricevono spedizione rapida, resi gratuiti, sconti mensili"
            " e regali.",
        ),
    ],
)
def test_a_faithful_answer_may_nearly_copy_a_sentence(context, answer):
    assert grounded(answer, context).passed
