"""Naming and detecting languages, from scripts and frequent words alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from functools import cached_property

from evalstream.metrics.text.words import word_set

# Each language's code, then its other names: English first.
_NAMES = """en english eng; es spanish español espanol castellano spa; fr french français fra;
    pt portuguese português portugues por; de german deutsch deu; it italian italiano ita;
    nl dutch nederlands nld; sv swedish svenska; da danish dansk; no norwegian norsk nb nn;
    fi finnish suomi; pl polish polski; cs czech čeština; ro romanian română; hu hungarian magyar;
    tr turkish türkçe; id indonesian; vi vietnamese; ru russian русский rus; uk ukrainian;
    bg bulgarian; el greek; he hebrew; ar arabic ara; fa persian farsi; ur urdu; hi hindi;
    mr marathi; ne nepali; bn bengali; ta tamil; te telugu; th thai; ka georgian; hy armenian;
    ko korean 한국어 kor; ja japanese 日本語 jpn; zh chinese mandarin 中文 zho"""
_CODES = {name: row.split()[0] for row in _NAMES.split(";") for name in row.split()}
NAMES = {row.split()[0]: row.split()[1] for row in _NAMES.split(";")}
_UNDECLARED = word_set("und unknown auto mul multi multilingual mixed none null any")
_TAG_END = re.compile(r"[-_(),\s]+")

# Words that are frequent in a language. One that several share counts for each of them.
_FREQUENT = {
    "en": """the and of to is are was were that this with for you your have has not it be from
        they will would can which what there their but or in on as at by an we do i a how my no
        me so if he she his her been about does am""",
    "es": """el la los las de del que y en un una es por para con no se su sus al lo como más
        pero está son este esta puede puedo hay muy también usted sobre tiene tengo eso qué cómo
        a o si sin ser ha mi te tu le me cuál siento gracias""",
    "pt": """o a os as de do da dos das que e em um uma é para com não se no na por mais mas está
        são você isso pode posso seu sua ao também foi tem como ou ser este esta eu qual""",
    "fr": """le la les de des du que et en un une est pour avec ne pas se dans sur qui vous je il
        nous ce cette sont au aux mais votre être peut peux plus par ou à a on si quel suis""",
    "de": """der die das und ist nicht ein eine einen zu den dem mit von für auf sie ich es sich
        werden wird kann sind auch oder aber bei wie wir ihre ihnen in an des im was so am""",
    "it": """il lo la i gli le di del della che e è in un una per con non si sono da al nel più
        ma questo questa può posso anche come dei alla essere a o se ha mi""",
    "nl": """de het een en van is dat niet te in op voor met zijn ik je u kan worden wordt ook
        maar aan bij naar deze dit uw hoe wat er of die als we was geen""",
    "sv": """och att det är en ett som på för med inte av till den har jag du kan om från eller
        i de vi ska hur vad""",
    "da": """og at det er en et som på for med ikke af til den har jeg du kan om fra eller i de
        vi skal hvordan hvad""",
    "no": """og å at det er en et som på for med ikke av til den har jeg du kan om fra eller i de
        vi skal hvordan hva""",
    "fi": "ja on ei että se ovat tai mutta kun jos myös voi voit tämä ole kanssa kuin sinun mitä",
    "pl": """i w z na nie się jest że do to jak ale po dla są przez lub może mogę czy od tego aby
        być o a""",
    "cs": "a v se na je že to s z do pro není jsou ale nebo jak být může při jako k o by pokud",
    "ro": "și şi în de la cu nu este un o pentru să că pe din care sunt sau mai poate a al se",
    "hu": "a az és hogy nem egy is van meg vagy de ez csak már kell lehet ha mint nincs",
    "tr": "ve bir bu için ile değil da de çok olarak daha ne veya ama gibi var yok size nasıl en",
    "id": """yang dan di untuk dengan tidak ini itu dari dalam anda saya adalah akan pada ke bisa
        dapat atau ada""",
    "vi": "và là của có không được trong cho một các những bạn tôi này với để khi thể",
}
_WORDS = {code: word_set(listed) for code, listed in _FREQUENT.items()}

# To choose phrases for a text, a few words must do, and a language that has no phrases must not
# be taken for a neighbour that has. These add the words of short answers, and more languages.
_TELLING = {
    "en": """can cannot sorry yes help know don t thanks please unable need will should could had
        more all our us its who when where why than then them these those into only some any up
        out just now here use""",
    "es": """sí yo ya ni nada todo esto ese esa estoy soy voy hola debo podré ayudar ayudarte
        ayudarle lamento sé información hacer ahora aquí cuando donde fue han les nos desde hasta
        entre porque días tienes puedes están hoy posible respuesta solicitud""",
    "pt": """sim eu já nem nada tudo isto esse essa estou sou vou olá obrigado obrigada desculpe
        sinto muito consigo ajudar sei tenho informação informações fazer agora aqui quando onde
        nos nas pelo pela até entre porque dias há sem sobre te me lhe está estão hoje""",
    "fr": """oui non merci bonjour désolé désolée aider sais ai n j l d c qu y ça cela tu te ton
        mon ma mes vos ses son sa leur elle ils été avez très bien tout comme sans jours""",
    "de": """ja nein danke hallo leider leid tut kein keine keinen dabei damit dir du ihr mir mich
        helfen weiß habe haben hat bin darf können bitte nach aus um zum zur nur noch dazu diese
        dass wenn einem einer er als über gerne""",
    "it": """sì no io ho hai ti ci ne so grazie ciao dispiace spiace purtroppo aiutarti aiutarla
        riesco grado tuo tua suo sua su delle degli nella sul dal ed molto tutto cosa perché quando
        informazioni l puoi giorni""",
    "nl": """ja nee helaas sorry spijt me mij daar daarmee hiermee daarbij helpen weet heb heeft
        hebben kunt kunnen om uit nog wel dan ze zij hij bedankt graag zal mag niets over door""",
    "sv": "nej tyvärr hjälpa dig vet ledsen tack inget ingen din ditt men så här oss vid han hon",
    "da": "nej desværre hjælpe dig ved beklager tak ingen din dit men så her",
    "no": "nei dessverre hjelpe deg vet beklager takk ingen din ditt men så her",
    "fi": "en valitettavasti auttaa tiedä kiitos kyllä pysty tässä siinä sinua oli sen hän",
    "pl": "niestety przepraszam pomóc wiem tak tym ci mam za moge pomoc",
    "cs": "nemohu nemůžu bohužel pomoci nevím ano vám tím si ve za",
    "ro": """pot ajuta rău îmi pare știu te vă asta acest această ce am fost in si sa ma ca va imi
        asa doar dintre""",
    "hu": "sajnos sajnálom tudok tudom segíteni ebben igen el volt",
    "tr": "üzgünüm maalesef yardımcı olamam edemem bilmiyorum evet hayır konuda",
    "id": "maaf membantu tahu boleh kami kamu tersebut sudah juga telah atas terima oleh",
    "vi": "xin lỗi giúp biết",
    "ca": """el la els les de del dels que i en un una és per amb no es seu seva al als com més
        però està són aquest aquesta això pot puc hi ha molt també sobre té tinc què a o si sense
        ser ho sento ajudar te et em us sé informació gràcies l d teva vostra va sí""",
    "gl": """o a os as de do da dos das que e en un unha é para con non se no na por máis pero está
        son iso isto pode podo seu súa ao tamén foi ten teño como ou ser este esta eu síntoo
        axudar axudarche axudarte sei moi""",
    "af": "die en van is nie te in op vir met ek jy jou kan word ook maar het om dit jammer help",
    "hr": """i u je se na da za su od ne mogu vam ti s sa to što kao ali ili biti nije žao mi
        pomoći znam nažalost koji""",
    "sk": "a v sa na je že to s z do pre nie sú ale alebo ako nemôžem pomôcť neviem vám",
    "sl": "in v je se na da za so ne morem vam pri tem ki pa tudi ali žal pomagati vem",
    "lt": "ir yra kad su į iš bet tai negaliu padėti atsiprašau nežinau ar kaip buvo",
    "lv": "un ir ka ar uz no bet tas nevaru palīdzēt diemžēl nezinu vai kā par",
    "et": "ja on ei et see ma saa aidata kahjuks vabandust tea kui ka oli või aga",
    "sq": "dhe në të një për me nuk është që nga mund vjen keq ndihmoj",
    "eu": "eta da ez bat du dut dira ezin barkatu lagundu baina ere hau zen",
    "cy": "yn y yr a ac i o ar mae ddim gyda hynny alla gallaf helpu wedi ei",
    "sw": "na ya wa kwa ni za katika la hii hiyo siwezi samahani kusaidia kukusaidia sijui kama",
    "tl": "ang ng sa na mga ay at hindi ko ako ka po ito iyan paumanhin matutulungan pasensya",
    # Hindi as it is typed in Latin letters.
    "hinglish": "hai hain nahi nahin main mein aap aapki aapka ka ki ke ko kar sakta sakti madad",
}
_THE = re.compile(" the [a-z]")
_PLAINLY_ENGLISH = word_set(
    """the and of to is are were that this with for you your have has not it be from they will would
    can which what there their but or at by how my if she his been about does The This That There
    You Your It I I'm I’m can't can’t cannot don't don’t that. Yes, Sorry,"""
)
_NOT_ENGLISH = word_set(
    " ".join(words for code, words in (*_FREQUENT.items(), *_TELLING.items()) if code != "en")
) - word_set(f"{_FREQUENT['en']} {_TELLING['en']} come per men main")
_SPOKEN = {code: word_set(f"{_FREQUENT.get(code, '')} {more}") for code, more in _TELLING.items()}
_WITH_PHRASES = ("en", "es", "pt", "fr", "de", "it")
# The words of the Latin languages with built-in phrases, less those that a neighbour has too.
_SIGNS = frozenset().union(*map(_SPOKEN.__getitem__, _WITH_PHRASES)) - frozenset().union(
    *(words for code, words in _SPOKEN.items() if code not in _WITH_PHRASES)
)
_SMALL_WORD = re.compile(" [a-zß-ɏ]{3}")
# Letters that no Latin language with built-in phrases has, inside a word that is not a name.
_OTHER_LETTER = re.compile(
    r"(?<!\w)(?=[^A-Z])\w{0,30}?"
    "[åøðþýāăąćčďđēėęěğīįıķĺļľłńņňőŕřśşšţťūůűųźżžơưșțəɓɗƙ\u1ea0-\u1ef9]"
)
_UMLAUT = re.compile(r"(?<!\w)[a-z]{0,30}[äö]")
_PROSE = re.compile(r"(?<!\S)[a-zß-ɏ]{1,30}(?: [a-zß-ɏ]{1,30}){5,}")
_ENGLISH_ENDING = re.compile(r"(?:ing|ed|ly|tions?|ity|ies)\b")
_SPOKEN_WORD = re.compile(r"[^\s!-@\[-`{-¿।،؟‐-⁞]+")
# What gives away a language that shares its script with Russian, Arabic, Hindi or Chinese.
_LOOK_ALIKES = {
    "ru": {
        "und": "[ўђјљњћџѓќѕәғқңөұүһҳҷӣӯ]|могу да ",
        "uk": "[іїєґ]|(?<!\\w)(?:можу|це|цим|що|вибачте|дякую|допомогти|немає|або|буде)(?!\\w)",
        "bg": "ъ[^еёюя]|(?<!\\w)(?:мога|това|този|тази|ще|се|са|няма[мт]?|като|който|е)(?![\\w.])",
    },
    "ar": {"ur": "[ٹڈڑںھہے]", "und": "[ټډړږښګڼېۍڕڵۆێەڪٻۇ]", "fa": "[پچژگکی]"},
    "hi": {
        "mr": "ळ|(?<!\\S)(?:आहे|आहेत|नाही|नाहीत|आणि|मी|मला|तुम्ही|तुम्हाला|शकत|होय)(?![^\\s,.।])",
        "ne": "(?<!\\S)(?:छ|छन्|छैन|गर्न|सक्दिन|मलाई|हुन्छ|पनि|तपाईं\\S{0,4})(?![^\\s,.।])",
    },
    "zh": {"yue": "[唔嘅咗冇喺佢哋]"},
}
# What shows a text to be in the script's main language, though a neighbour was declared.
_OWN_SIGNS = {"ru": "[ыэё]|могу|помочь", "ar": "[ةيكأإ]", "hi": "है|नहीं|मैं", "zh": "[我们这吗您你无]"}

# A script names the languages that are written in it; they are not told apart.
_SCRIPTS = {
    "[\u0400-\u04ff]": "ru uk bg",
    "[\u0370-\u03ff]": "el",
    "[\u0530-\u058f]": "hy",
    "[\u0590-\u05ff]": "he",
    "[\u0600-\u06ff]": "ar fa ur",
    "[\u0900-\u097f]": "hi mr ne",
    "[\u0980-\u09ff]": "bn",
    "[\u0b80-\u0bff]": "ta",
    "[\u0c00-\u0c7f]": "te",
    "[\u0e00-\u0e7f]": "th",
    "[\u10a0-\u10ff]": "ka",
    "[\uac00-\ud7af]": "ko",
    "[\u3040-\u30ff]": "ja",
    "[\u4e00-\u9fff]": "zh ja",
}
_OTHER_SCRIPT = re.compile("[\u0370-\u1dff\u3040-\ud7af]")
_WORD = re.compile(r"[^\W\d_]+")
_CODE_OR_LINK = re.compile(r"```.*?(?:```|\Z)|`[^`]*`|https?://\S*|\w[./@_]\w[\w./@-]*", re.DOTALL)
_SAMPLE = 1000


def code_of(name: str | None) -> str | None:
    """`en` for `english`, `EN` or `en-US`. An unknown name stays; an undeclared one is None."""
    parts = _TAG_END.split((name or "")[:100].strip().lower())
    if not parts[0] or parts[0] in _UNDECLARED:
        return None
    # In "US English" or "Brazilian Portuguese" the language comes last.
    last = _CODES.get(parts[-1]) if len(parts[-1]) > 3 else None
    return _CODES.get(parts[0]) or last or parts[0]


def detect(text: str) -> frozenset[str]:
    """The languages that the opening of a text may be in: none, when it gives too little away."""
    sample = _CODE_OR_LINK.sub(" ", text[:_SAMPLE]).lower()
    said = _WORD.findall(sample)
    foreign = len(_OTHER_SCRIPT.findall(sample))
    # Latin letters count for less: they spell product names in every language.
    if foreign >= 4 and 2 * foreign > sum(len(word) for word in said if word.isascii()):
        return _by_script(sample, foreign)
    distinct = set(said)
    hits = {code: len(frequent & distinct) for code, frequent in _WORDS.items()}
    best = max(hits.values())
    if best < 3:
        return frozenset()
    return frozenset(code for code, count in hits.items() if count > 0.6 * best)


def _by_script(sample: str, letters: int) -> frozenset[str]:
    counts = Counter({codes: len(re.findall(script, sample)) for script, codes in _SCRIPTS.items()})
    if counts["ja"] > letters / 10:
        return frozenset({"ja"})
    codes, count = counts.most_common(1)[0]
    if count < letters / 2:
        return frozenset({"und"})
    # Japanese doesn't go on for long without kana.
    return word_set("zh" if codes == "zh ja" and count >= 12 else codes)


class Recogniser:
    """Says which of some languages a text may be in, however short it is.

    Where `detect` says nothing, this goes by what little there is, and then by what was declared.
    """

    def __init__(self, built_in: Set[str], taught: Mapping[str, Set[str]]) -> None:
        """`taught` has each language that a user's file is about, with the words that it lists."""
        self._wanted = {*built_in, *taught}
        self._added = [code for code in taught if code not in built_in]
        self._taught = taught

    def likely(self, text: str, declared: str | None) -> list[str]:
        """The languages, likeliest first. None, if the text is in another."""
        sample = _CODE_OR_LINK.sub(_unless_a_stop, text[:_SAMPLE])
        said = _SPOKEN_WORD.findall(sample.lower())
        hits: defaultdict[str, float] = defaultdict(float)
        for word in self._users_of.keys() & said:
            for code in self._users_of[word]:
                # A word such as "van" may be part of a name. A long one is seldom a coincidence.
                hits[code] += 1 if len(word) < 6 else 2
        if not sample.isascii():
            foreign = len(_OTHER_SCRIPT.findall(sample))
            # Latin letters count for less: they spell product names in every language.
            if foreign >= 2 and 3 * foreign > sum(map(len, filter(str.isascii, said))):
                codes = _written_in(sample.lower(), foreign, declared)
                unnamed = declared if "und" in codes else None
                added = [code for code in self._added if hits[code] >= 2 or code == unnamed]
                return [code for code in dict.fromkeys(added + codes) if code in self._wanted]
            self._weigh_letters(sample, len(said), hits)
        return self._leaders(sample, declared, hits)

    def _weigh_letters(self, sample: str, words: int, hits: defaultdict[str, float]) -> None:
        odd = len(_OTHER_LETTER.findall(sample))
        if odd > words / 12:
            most = max([1, *hits.values()])
            hits["und"] = 2 * odd - 0.25
            # The letters may be those of a language that a user added.
            for code in self._added:
                hits[code] += 2 * odd if hits[code] >= most else 0
        if words > 3 and hits["de"] <= words // 12 and _UMLAUT.search(sample):
            hits["fi"] += 2  # Finnish has few short words to go by.

    def _leaders(
        self, sample: str, declared: str | None, hits: defaultdict[str, float]
    ) -> list[str]:
        # The declared language wins a tie. With no phrases, it also wins against a single word.
        usual = declared or "en"
        hits[usual] = hits[usual] + 0.5 if usual in self._wanted else max(hits[usual], 1) + 0.75
        ranked = sorted(self._wanted & hits.keys(), key=lambda code: (-hits[code], code))
        best = hits[ranked[0]] if ranked else 0
        if max(hits.values()) > max(best, 1.5):
            return []
        if best < 4 and declared not in self._added:
            # Running prose with hardly a known word is in a language that is not listed here.
            prose = " ".join(_PROSE.findall(sample))
            if best + len(_ENGLISH_ENDING.findall(prose)) < len(prose.split()) / 7:
                return []
        likely = [code for code in ranked if hits[code] > 0.6 * best]
        if best < 2 and sample.isascii():
            # One shared word, as in "No." or "Los Angeles", is too little to leave English for.
            return [usual] if ranked[0] == usual else list(dict.fromkeys(["en", *likely]))
        return likely

    @cached_property
    def _users_of(self) -> dict[str, set[str]]:
        """For each frequent word, the languages that have it."""
        users = defaultdict(set)
        listed = [(code, words.split()) for code, words in (*_FREQUENT.items(), *_TELLING.items())]
        for code, words in (*listed, *self._taught.items()):
            for word in words:
                users[word].add(code)
        return dict(users)


def _unless_a_stop(match: re.Match[str]) -> str:
    """Blank code and links, but not Korean or Chinese that goes on straight after a full stop."""
    return match[0] if _OTHER_SCRIPT.match(match[0]) else " "


def _written_in(sample: str, letters: int, declared: str | None) -> list[str]:
    codes = _by_script(sample, letters)
    main = next((code for code in _LOOK_ALIKES if code in codes), None)
    if main is None:
        return list(codes)
    for code, signs in _LOOK_ALIKES[main].items():
        # A long text may name a person or a place in a neighbour's letters.
        if len(re.findall(signs, sample)) > letters // 150:
            return [code]
    if declared in codes and declared != main and not re.search(_OWN_SIGNS[main], sample):
        return [declared]
    return [main, "ja"] if "ja" in codes else [main]


def gives_no_sign(text: str) -> bool:
    """Whether a text has words in Latin letters, and is taken for English only for want of any
    word that shows a language. A name or a number has none to show, and is in every language."""
    sample = text[:_SAMPLE]
    if _OTHER_SCRIPT.search(sample) or not _SMALL_WORD.search(sample):
        return False
    return _SIGNS.isdisjoint(_WORD.findall(sample.lower())) and not _ENGLISH_ENDING.search(sample)


def is_plainly_english(text: str) -> bool:
    """A cheap test that most English passes, and little else."""
    opening = text[:200]
    if opening.isascii() and _THE.search(opening):
        return True  # Most traffic ends here.
    said = opening.split()
    english = len(_PLAINLY_ENGLISH.intersection(said))
    # A title such as "Lord of the Rings" doesn't make a Spanish sentence English.
    if english < 2 or (english < 5 and english <= 2 * len(_NOT_ENGLISH.intersection(said))):
        return False
    return opening.isascii() or not _OTHER_SCRIPT.search(opening)
