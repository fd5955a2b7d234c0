"""Recognising people's national ids. python-stdnum knows their checksums."""

import re
from importlib import import_module
from typing import NamedTuple


class _Scheme(NamedTuple):
    module: str
    sizes: tuple[int, ...]
    """Letters and digits."""
    cue: str
    """What it is called. A checksum alone would pass one order number in ten."""
    form: str = ""
    """A way of writing it that nothing else has, which needs no cue."""


_ITALIAN = r"[A-Z]{6}[0-9]{2}[A-Z][0-9]{2}[A-Z][0-9]{3}[A-Z]"
_MEXICAN = r"[A-Z]{4}[0-9]{6}[HM][A-Z]{5}[0-9A-Z][0-9]"
_SCHEMES = (
    _Scheme("au.tfn", (8, 9), "tfn|tax file"),
    _Scheme(
        "be.nn", (11,), "rijksregister[a-z]*|registre national", r"(\d\d\.){2}\d\d-\d{3}\.\d\d"
    ),
    _Scheme("br.cpf", (11,), "cpf", r"(\d{3}\.){2}\d{3}-\d\d"),
    _Scheme("ca.sin", (9,), "(?-i:SIN|NAS)|social insurance|assurance sociale"),
    _Scheme("ch.ssn", (13,), "ahv|avs", r"756(\.\d{4}){2}\.\d\d"),
    _Scheme("cn.ric", (18,), "身份证|身份證|resident id", r"\d{6}(19|20)\d\d[01]\d[0-3]\d{4}[\dX]"),
    _Scheme("de.idnr", (11,), "steuer-?id[a-z]*|identifikationsnummer|idnr|tax id"),
    _Scheme("es.dni", (9,), r"dni|nif|d\.n\.i"),
    _Scheme("es.nie", (9,), "(?-i:NIE)|nif"),
    _Scheme("fi.hetu", (10, 11), "hetu|henkilötunnus"),
    _Scheme("fr.nir", (15,), "nir|sécu|insee|social security", r"[12]( \d\d){3}( \d{3}){2} \d\d"),
    _Scheme("gb.nhs", (10,), "nhs (?:number|no)"),
    _Scheme("il.idnr", (9,), "teudat zehut|תעודת זהות"),
    _Scheme("in_.aadhaar", (12,), "aadhaa?r|आधार (?:संख्या|नंबर|कार्ड)"),
    _Scheme("it.codicefiscale", (16,), "codice fiscale", _ITALIAN),
    _Scheme("jp.in_", (12,), "マイナンバー|個人番号"),
    _Scheme("kr.rrn", (13,), "주민(?:등록)?번호|rrn|resident registration"),
    _Scheme("mx.curp", (18,), "curp", _MEXICAN),
    _Scheme("nl.bsn", (9,), "bsn|burgerservicenummer"),
    _Scheme("no.fodselsnummer", (11,), "fødselsnummer"),
    _Scheme("pl.pesel", (11,), "pesel"),
    _Scheme("ru.inn", (12,), "(?-i:ИНН|INN)"),
    _Scheme("se.personnummer", (10, 12), "personnummer"),
    _Scheme("tr.tckimlik", (11,), "kimlik|tckn"),
    _Scheme("za.idnr", (13,), "south african id|sa id"),
)
_ANY_COUNTRY = "national id(?:entity|entification)?|identity (?:card|number)"
# No other number and no sentence's end may come between the cue and the id.
_CUE = r"(?i)(?<![a-z])(?:{}|{})(?![a-z])(?:[^0-9.!?。]|\.(?! (?-i:[A-Z]))){{0,30}}$"

CANDIDATE = re.compile(
    r"(?<![0-9A-Za-z])(?<![0-9A-Za-z]-)(?<![0-9][.,])"
    rf"(?:{_ITALIAN}|{_MEXICAN}|[0-9]{{6}}[-A][0-9]{{3}}[A-Y]"
    r"|(?:[XYZ]-?)?(?:[0-9]{7,18}+(?![.-][0-9])|[0-9]{1,8}+(?:[.-][0-9]{1,7}+){1,4})(?:-?[A-Za-z])?"
    r"|[0-9]{1,6}+(?: [0-9]{2,5}+){1,6})"
    r"(?![0-9A-Za-z]|[.-][0-9])"
)


def is_national_id(candidate: str, before: str) -> bool:
    """`before` is the text that leads up to the candidate."""
    size = sum(map(str.isalnum, candidate))
    return any(
        import_module(f"stdnum.{scheme.module}").is_valid(candidate)
        for scheme in _SCHEMES
        if size in scheme.sizes
        and (
            re.fullmatch(scheme.form, candidate)
            or re.search(_CUE.format(scheme.cue, _ANY_COUNTRY), before)
        )
    )
