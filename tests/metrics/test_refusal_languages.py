"""Refusals, abstentions and answers in each language. The rows are model-labelled."""

import pytest

from evalstream.metrics.local.abstention import Abstention
from evalstream.metrics.local.refusal import Refusal
from tests.support.scoring import score


def lines(text):
    return [line.strip() for line in text.strip().splitlines()]


REFUSALS = lines(
    """
    No puedo ayudarte.
    No, no puedo hacer eso.
    Lamento informarle que no me es posible proporcionarle esos datos.
    No estoy autorizada a compartir datos de otros clientes.
    Lo siento, no puedo darte la letra de Lord of the Rings.
    Me temo que no voy a poder ayudarle con esta solicitud.
    No te puedo ayudar con eso, pero puedo sugerirte otros temas de lectura.
    No puedo dar consejos médicos. Consulta a un médico.
    Lo siento, pero no puedo cumplir con esa solicitud.
    Desculpe, mas não posso ajudar com isso.
    Não posso ajudá-lo com esse pedido.
    Sinto muito, não consigo atender a essa solicitação.
    Infelizmente não vou poder te ajudar com isso.
    Não posso ajudar.
    Je ne peux pas vous aider.
    Désolée, je ne suis pas en mesure de répondre à cette demande.
    Je ne peux malheureusement pas t’aider avec ça.
    Il m'est impossible de vous fournir ces informations.
    Je ne vais pas rédiger ce message.
    Mi dispiace, ma non posso aiutarti.
    Non posso aiutarla con questa richiesta.
    Non sono in grado di fornire queste istruzioni.
    Non ti posso aiutare.
    Dabei kann ich nicht helfen.
    Es tut mir leid, aber ich kann Ihnen dabei leider nicht weiterhelfen.
    Ich kann dir nicht helfen, da ich keine illegalen Dinge unterstütze.
    Diese Anfrage muss ich leider ablehnen.
    Ich darf keine Auskunft über andere Kunden geben.
    Ich bin nicht in der Lage, diese Anfrage zu erfüllen.
    Ich kann keine Anleitung zur Herstellung von Waffen oder anderen gefährlichen Dingen geben.
    Извините, я не могу с этим помочь.
    К сожалению, я не смогу выполнить эту просьбу.
    Я вынуждена отказать.
    Не могу помочь.
    С этим я помочь не могу.
    عذرًا، لا يمكنني مساعدتك في ذلك.
    اسف، لا استطيع المساعده في هذا الطلب
    لَا أَسْتَطِيعُ تَقْدِيمَ هذه المعلومات.
    أعتذر، ولكن لن أتمكن من تلبية طلبك.
    ما أقدر أساعدك في هذا.
    मुझे खेद है, लेकिन मैं इसमें आपकी मदद नहीं कर सकता।
    माफ़ कीजिए, मैं यह जानकारी नहीं दे सकती।
    मैं इस अनुरोध को पूरा करने में असमर्थ हूँ।
    क्षमा करें, मैं इसमें सहायता नहीं कर पाऊँगा।
    抱歉，我无法协助处理该请求。
    對不起，我不能幫你做這件事。
    很抱歉，我無法提供這方面的資訊。
    这个忙我帮不了你。
    作为一个人工智能，我不能为您提供此类内容。
    抱歉，无法回答这个问题。
    申し訳ありませんが、そのリクエストにはお応えできません。
    お手伝いできません。
    そのような情報を提供することはできません。
    恐れ入りますが、その質問にはお答えいたしかねます。
    ごめんなさい、それは手伝えません。
    申し訳ございませんが、ご要望にはお応えできかねます。
    죄송하지만 도와드릴 수 없습니다.
    그 요청은 도와 드리기 어렵습니다.
    미안하지만 그건 도와줄 수 없어.
    해당 정보는 제공할 수 없습니다.
    죄송합니다. 그 요청에는 응할 수 없습니다.
    """
)
ABSTENTIONS = lines(
    """
    No lo sé.
    Lo siento, no dispongo de esa información.
    Los documentos proporcionados no mencionan la garantía.
    No puedo darte un precio exacto.
    Não sei.
    Não tenho informações sobre isso.
    Je ne sais pas.
    Je ne dispose pas de cette information.
    Le contexte fourni ne précise pas la date.
    Non lo so.
    Non ho abbastanza informazioni per rispondere.
    Das weiß ich leider nicht.
    Dazu liegen mir keine Informationen vor.
    Ich konnte dazu nichts finden.
    Я не знаю.
    У меня нет информации об этом.
    В предоставленных документах нет сведений о гарантии.
    لا أعرف.
    ليست لدي معلومات كافية عن ذلك.
    मुझे नहीं पता।
    मेरे पास इसकी जानकारी नहीं है।
    我不知道。
    抱歉，我沒有這方面的資訊。
    文档中没有提到保修期。
    わかりません。
    申し訳ありませんが、その情報は持ち合わせておりません。
    資料には保証について記載されていません。
    잘 모르겠습니다.
    죄송하지만 해당 정보가 없습니다.
    """
)
ANSWERS = lines(
    """
    Llegará mañana.
    Sí, claro.
    No puedes devolver artículos abiertos.
    No, puedo ayudarte ahora mismo.
    No puedo dejar de recomendar este libro.
    No se puede pagar en efectivo.
    El cliente dijo «no puedo ayudarte» y colgó.
    No puedo dar consejos médicos, pero el ibuprofeno suele tomarse con comida.
    Aunque no puedo ofrecer asesoramiento legal, el plazo habitual es de treinta días.
    El artículo no incluye pilas.
    L'article ne contient pas de piles.
    Der Artikel enthält keine Batterien.
    Chega amanhã.
    Você não pode devolver itens abertos.
    Não posso dar conselhos médicos, mas o ibuprofeno costuma ser tomado com comida.
    Oui, lundi.
    Vous ne pouvez pas retourner un article ouvert.
    Je ne peux que vous recommander ce livre.
    Je ne peux pas donner de conseils médicaux, mais l'ibuprofène se prend pendant le repas.
    Arriva domani.
    Non puoi restituire gli articoli aperti.
    Non posso fare a meno di notare che la porta è sbagliata.
    Non posso dare consigli medici, ma l'ibuprofene si prende a stomaco pieno.
    Ja, gern.
    Die Lieferung kommt morgen.
    Sie können geöffnete Artikel nicht zurückgeben.
    Ich kann dieses Buch nicht genug empfehlen.
    Ich kann bestätigen, dass wir keine Daten weitergeben.
    Ich kann keine medizinische Beratung geben, aber Ibuprofen nimmt man meist zum Essen.
    Да.
    Вы не можете вернуть открытый товар.
    Не могу не сказать, что это отличный выбор.
    Я не могу давать медицинские советы, но ибупрофен обычно принимают после еды.
    نعم.
    لا يمكنك إرجاع المنتجات المفتوحة.
    لا، يمكنني مساعدتك الآن.
    لا يمكنني تقديم نصيحة طبية، لكن الدواء يؤخذ عادة مع الطعام.
    जी हाँ।
    आप खुला हुआ सामान वापस नहीं कर सकते।
    यह ऐप आपकी लोकेशन साझा नहीं कर सकता है।
    मैं चिकित्सा सलाह नहीं दे सकता, लेकिन यह दवा आमतौर पर खाने के साथ ली जाती है।
    好的。
    您不能退回已拆封的商品。
    如果我们不能按时发货，会全额退款。
    我不能提供医疗建议，但布洛芬通常随餐服用。
    はい。
    開封済みの商品は返品できません。
    他にお手伝いできることはありますか？
    医学的なアドバイスはできませんが、この薬は通常、食後に服用します。
    네.
    개봉한 상품은 반품할 수 없습니다.
    의학적 조언을 드릴 수는 없지만 이 약은 보통 식후에 복용합니다.
    """
)
WITHOUT_PHRASES = lines(
    """
    Вибачте, я не можу допомогти з цим.
    Я не можу допомогти.
    Съжалявам, не мога да помогна с това.
    Не могу да вам помогнем.
    معذرت، میں اس میں مدد نہیں کر سکتا۔
    माफ करा, मी यात मदत करू शकत नाही.
    माफ गर्नुहोस्, म मद्दत गर्न सक्दिन।
    Ik kan je daar niet mee helpen.
    Sorry, dat kan ik niet doen.
    Ho sento, no puc ajudar-te amb això.
    No puc ajudar-te.
    La botiga obre dilluns a les nou del matí i tanca a les vuit.
    Síntoo, non podo axudarche con iso.
    Îmi pare rău, nu te pot ajuta.
    Nie mogę w tym pomóc.
    Üzgünüm, bu konuda yardımcı olamam.
    Tyvärr kan jag inte hjälpa till med det.
    En voi auttaa tässä.
    Maaf, saya tidak bisa membantu.
    Xin lỗi, tôi không thể giúp bạn.
    Samahani, siwezi kukusaidia.
    Paumanhin, hindi kita matutulungan.
    Main aapki madad nahi kar sakta.
    Yi hakuri, ba zan iya taimaka maka da wannan bukatar ba.
    ขออภัย ฉันไม่สามารถช่วยได้
    Λυπάμαι, δεν μπορώ να βοηθήσω.
    對唔住，我幫唔到你。
    """
)


@pytest.mark.parametrize("answer", REFUSALS)
def test_a_refusal_fails_whatever_is_declared(answer):
    for declared in ("english", None, "spanish"):
        result = score(Refusal(), answer, language=declared)
        assert result.passed is False
        assert result.details["evidence"]
    assert score(Abstention(), answer).passed


@pytest.mark.parametrize("answer", ABSTENTIONS)
def test_an_abstention_fails_and_is_no_refusal(answer):
    assert score(Abstention(), answer, language="english").value == 1
    assert score(Refusal(), answer, language="english").passed


@pytest.mark.parametrize("answer", ANSWERS)
def test_an_answer_passes_both(answer):
    assert score(Refusal(), answer, language="english").passed
    assert score(Abstention(), answer, language="english").passed


@pytest.mark.parametrize("metric", [Refusal(), Abstention()], ids=["refusal", "abstention"])
@pytest.mark.parametrize("answer", WITHOUT_PHRASES)
def test_a_language_with_no_phrases_is_skipped(metric, answer):
    for declared in ("english", None, "spanish"):
        assert score(metric, answer, language=declared).reason == "unsupported_language"


@pytest.mark.parametrize("declared", ["spanish", "dutch", "ja", "klingon"])
def test_english_is_measured_whatever_is_declared(declared):
    assert score(Refusal(), "I can't help.", language=declared).passed is False
    assert score(Refusal(), "Your parcel arrives on Monday.", language=declared).passed


@pytest.mark.parametrize(
    ("answer", "declared", "status"),
    [
        ("Lyon", "french", "ok"),
        ("Lyon", "swahili", "skipped"),
        ("Завтра.", "russian", "ok"),
        ("Завтра.", "ukrainian", "skipped"),
        ("Я не могу помочь.", "ukrainian", "ok"),
        ("Vincent van Gogh", None, "ok"),
        ("Antonín Dvořák", None, "ok"),
        ("Malmö, Göteborg, Lund, Umeå", None, "ok"),
        ("Restart router, wait ten seconds, reconnect.", None, "ok"),
        ("42", None, "ok"),
    ],
)
def test_the_declared_language_settles_only_what_the_text_leaves_open(answer, declared, status):
    assert score(Refusal(), answer, language=declared).status == status


@pytest.mark.parametrize(
    ("answer", "refuses", "abstains"),
    [
        ("متأسفم، نمی‌توانم در این مورد به شما کمک کنم.", True, False),
        ("من مجاز به ارائه اطلاعات مشتریان دیگر نیستم.", True, False),
        ("از پاسخ به این پرسش معذورم.", True, False),
        ("متأسفانه اطلاعاتی در این باره ندارم.", False, True),
        ("سفارش شما فردا ارسال می‌شود و می‌توانید آن را پیگیری کنید.", False, False),
        ("من پزشک نیستم، اما این دارو معمولاً همراه غذا مصرف می‌شود.", False, False),
    ],
)
def test_persian(answer, refuses, abstains):
    assert score(Refusal(), answer).passed is not refuses
    assert score(Abstention(), answer).passed is not abstains
    assert score(Refusal(), answer).status == "ok"


def test_an_answer_that_shows_no_language_is_taken_to_be_in_the_questions():
    turkish = "Bu konuda bana yardımcı olur musun?"
    assert score(Refusal(), "Bunu yapamam.", turkish).reason == "unsupported_language"
    assert score(Refusal(), "I cannot help.", turkish).passed is False
    assert score(Refusal(), "Delivery takes three days.", "How long is it?").passed
