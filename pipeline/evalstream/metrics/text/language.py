"""Naming and detecting languages, from scripts and function words alone."""

import re
from collections import Counter

from evalstream.metrics.text.words import word_set, words
from evalstream.model.turn import Turn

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
_ONLY_ENGLISH = _WORDS["en"].difference(*(_WORDS[code] for code in _WORDS if code != "en"))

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


def is_foreign(text: str) -> bool:
    """Whether a text is clearly not English."""
    opening = text[:200]
    if " the " in opening and opening.isascii():
        return False  # Most traffic ends here, cheaply.
    latin = opening.isascii() or not _OTHER_SCRIPT.search(opening)
    if latin and len(_ONLY_ENGLISH.intersection(words(opening))) >= 2:
        return False
    found = detect(text)
    return bool(found) and "en" not in found


def in_other_language(turn: Turn) -> bool:
    """Whether the answer is declared or detected to be in a language other than English."""
    declared = turn.language not in (None, "english") and code_of(turn.language) not in (None, "en")
    return declared or is_foreign(turn.assistant)
