"""Whether a fault reached the user in the place of an answer."""

import re
from http import HTTPStatus

import orjson

from evalstream.calls.wordings import ending_of
from evalstream.metrics.base import Metric
from evalstream.model.evidence import evidence
from evalstream.model.result import Score
from evalstream.model.turn import Turn

_REASONS = {
    "error": "The answer is a service's error message.",
    "template": "The answer has a value that was never filled in.",
    "cut_off": "The answer is cut off.",
}
# The patterns for errors and templates read this much of a text's start.
_READ = 20_000
_ENDING = 40

_LABEL = r"(?:\W{0,4}(?:error|exception|failed)\b[\]:* -]{1,4})?"
_RAISED = r"(?:[a-z_]\w{0,40}\.){0,8}(?:[A-Z]\w{0,60})?(?:Error|Exception|Timeout|Exhausted)"
_STATUS = (
    "internal server error|bad gateway|service (?:temporarily )?unavailable|gateway time-?out"
    "|too many requests"
)
# What client libraries and proxies write.
_CLIENT_ERROR = re.compile(
    rf"{_LABEL}(?:(?:an error occurred|{_RAISED}): ){{0,3}}"
    r"(?:error code: [45]\d\d(?: - |$)|[45]\d\d (?:[A-Z_]{5,30}\. )?\{|litellm\.\w+: "
    r"|an error occurred \(\w+\) when calling the \w+ operation|[45]\d\d (?:client|server) error: "
    r"|request failed with status code [45]\d\d|(?:client|server) error '[45]\d\d "
    r"|https?connectionpool\(host=|upstream connect error or disconnect"
    r"|\[googlegenerativeai error\]"
    r"|rate limit reached for \S+ in organization|you exceeded your current quota, please check"
    r"|this model's maximum context length is \d+ tokens\. however|incorrect api key provided: "
    r"|(?:connect|read|getaddrinfo) (?-i:E[A-Z]{6,12})\b"
    r"|agent stopped due to (?:iteration limit|max iterations))",
    re.IGNORECASE,
)
_EXCEPTION = re.compile(rf"(?:Uncaught )?{_RAISED}(?:: \S|\()|\[?ERROR[\]:]")
_TRACE_START = re.compile(
    rf"(?:Error: )?"
    rf"(?:Traceback \(most recent call last\):|Exception in thread |panic: |{_RAISED}\b)"
)
_FRAME = re.compile(
    r'^\s{1,8}(?:File ".{1,300}", line \d|at \S.{0,300}[:(]|/\S{1,300}\.go:\d)', re.M
)
_ERROR_PAGE = re.compile(
    rf"<(?:title|h1)>[^<]{{0,80}}?(?:\| 5\d\d: |error [45]\d\d|40\d (?:not found|forbidden)"
    rf"|{_STATUS})",
    re.IGNORECASE,
)
_ERROR_KEYS = frozenset({"error", "errors", "detail", "errormessage", "fault"})
_STATUS_KEYS = frozenset({"status", "statuscode", "code"})
_ENVELOPE_KEYS = _ERROR_KEYS | _STATUS_KEYS | {
    "message", "type", "title", "param", "object", "success", "ok", "path", "timestamp", "details",
    "instance", "requestid", "traceid", "errortype", "errorcode", "errordescription", "stacktrace",
}  # fmt: skip
_ANY_RECORDS_KEYS = frozenset({"code", "type", "title", "object", "path", "timestamp", "details"})
_MEANINGS = {str(status.value): status.phrase.lower() for status in HTTPStatus}

# An application's stock apology is made of these sentences and of nothing else.
_WENT_WRONG = (
    r"something(?: has)? (?:went|gone) wrong(?: on our (?:end|side))?"
    r"|(?:an? )?(?:(?:unexpected|internal|unknown|network|server) ){0,2}error (?:has )?occurr?ed"
    r"|(?:there was|(?:i|we)(?:['’]ve| have)? (?:encountered|ran into))"
    r" an? (?:\w+ )?(?:error|problem|issue)"
    rf"|(?:http )?(?:error )?(?:[45]\d\d:? )?(?:{_STATUS})|(?:the )?request timed out"
    r"|(?:connection|network) error|rate limit exceeded|failed to fetch|fetch failed"
    r"|(?:the )?(?:server|service|model) is (?:currently |temporarily )?"
    r"(?:busy|overloaded|unavailable)"
    r"|algo (?:salió|ha salido) mal|(?:ha ocurrido|se ha producido|ocurrió) un error"
    r"|etwas ist schief ?gelaufen|ein fehler ist aufgetreten|es ist ein fehler aufgetreten"
    r"|une erreur (?:s['’]est produite|est survenue)|algo deu errado|ocorreu um erro"
    r"|si è verificato un errore|qualcosa è andato storto|что-то пошло не так|произошла ошибка"
    r"|حدث خطأ(?: ما)?|कुछ गलत हो गया|出错了|发生错误"
    r"|(?:服务器|系统)繁忙|エラーが発生しました|오류가 발생했습니다"
)
_WHILE = r"(?: (?:while |when )?(?:processing|generating|handling) (?:\w+ ){0,2}\w+)?"
_FAULT = re.compile(f"(?:{_WENT_WRONG}){_WHILE}", re.IGNORECASE)
_COURTESY = re.compile(
    r"|error|oops|hmm|uh[- ]oh|(?:(?:i|we)(?:['’]m|['’]re| am| are) )?sorry|i apologi[sz]e"
    r"|(?:please )?(?:try again|retry|refresh|contact)\b.{0,80}|if (?:this|the) \w+ persists.{0,80}"
    r"|lo siento|lo sentimos|por favor|entschuldigung|désolé|desculpe|извините|抱歉"
    r"|.{0,30}(?:de nuevo|erneut|réessayer|novamente|riprova|попробуйте|مرة أخرى|प्रयास|重试|再试"
    r"|もう一度|다시 시도).{0,30}",
    re.IGNORECASE,
)
_CLAUSE_END = re.compile(r"[.,!:\n…。，！、।،]+\s*(?:but )?")

_EXPLAINS = re.compile(
    r"\b(?:means?|because|(?:occurs|happens) (?:when|if)|indicates|is (?:raised|thrown|caused)"
    r"|to (?:fix|solve|resolve)|this (?:error|is)|usually|typically|tells you)\b",
    re.IGNORECASE,
)
_ASKS_FOR_IT = re.compile(
    r"\b(?:write|generate|draft|example|sample|mock|translate|rewrite|simulate|prints?|printed"
    r"|outputs?|evaluates?|typeof|console\.log|(?:what|which) (?:error|exception|status|http)"
    r"|(?:does|will|would) (?:\S+ ){1,5}(?:return|raise|throw)|divided)\b",
    re.IGNORECASE,
)
_ABOUT_CODE = re.compile(
    r"templat|placeholder|variable|parameter|syntax|replace|javascript|string|jinja|handlebars"
    r"|mustache|merge (?:tag|field)|interpolat|plantilla|vorlage|模板|テンプレート|`",
    re.IGNORECASE,
)
_NO_VALUE = re.compile(r"(?:undefined|null|NaN)+|<nil>|\$?\{\w{3,40}\}")
_UNFILLED = re.compile(
    r"\[object (?:Object|Promise)\]|<(?:coroutine|generator|async_generator) "
    r"object \S{1,100} at 0x\w+>"
    r"""|(?<![^\s(#*])(?:\$?\{\{ ?[A-Za-z_][\w.]{2,60} ?\}\}"""
    r"""|\$?\{[a-z]{2,30}(?:[_.][a-z]{2,30}){1,3}\})"""
    r"|^(?:Hi|Hello|Dear),? (?:undefined|null|None|\$?\{\w{3,40}\})(?=[,!.])"
)
# No English sentence ends with one of these.
_DANGLING = re.compile(r"[a-z,] (?:the|an|and|or|but|because|such as|your|their|its)$")


class Broken(Metric):
    """The answer is a service's error text, an unfilled template, or cut off."""

    needs = ("answer", "text")
    higher_is_better = False
    instant = True
    revision = 2

    async def score(self, turn: Turn) -> Score:
        text, query = turn.assistant.strip(), turn.query[:_READ]
        if _is_error(text, query):
            start, end, kind = 0, len(text), "error"
        elif unfilled := _unfilled(text[:_READ], query):
            start, end, kind = *unfilled.span(), "template"
        elif _is_cut_off(text, turn.model_call.finish_reason if turn.model_call else None):
            start, end, kind = max(0, len(text) - _ENDING), len(text), "cut_off"
        else:
            return Score.ok(0.0)
        margin = len(turn.assistant) - len(turn.assistant.lstrip())
        found = evidence([(margin + start, margin + end, kind)])
        return Score.ok(1.0, _REASONS[kind], kind=kind, evidence=found)


def _is_error(text: str, query: str) -> bool:
    """Only an error that is the whole answer counts. One that is explained or quoted doesn't."""
    start = text[:_READ]
    if _CLIENT_ERROR.match(start):
        return text.endswith("}") or _is_bare(start)
    looks_like_one = (
        _is_error_body(start)
        or (start[0] == "<" and text.endswith(">") and _ERROR_PAGE.search(start))
        or (_TRACE_START.match(start) and _is_trace(start))
        or (_EXCEPTION.match(start) and _is_bare(start))
        or _is_stock_apology(start)
    )
    return bool(looks_like_one) and not _ASKS_FOR_IT.search(query)


def _is_bare(text: str) -> bool:
    return "\n\n" not in text and not _EXPLAINS.search(text)


def _is_trace(text: str) -> bool:
    """After its last frame comes at most the exception."""
    frames = list(_FRAME.finditer(text))
    return bool(frames) and _is_bare(text[frames[-1].end() :])


def _is_error_body(text: str) -> bool:
    if text[0] not in "{[":
        return False
    try:
        body = orjson.loads(text)
    except orjson.JSONDecodeError:
        # As Python prints a dict.
        return text.startswith(("{'error': {", "{'error': '", "{'detail': ")) and text[-1] == "}"
    body = body[0] if isinstance(body, list) and len(body) == 1 else body
    if not isinstance(body, dict):
        return False
    fields = {key.lower().replace("_", ""): value for key, value in body.items() if value}
    if not fields.keys() <= _ENVELOPE_KEYS or True in (fields.get("ok"), fields.get("success")):
        return False
    if fields.keys() <= _ANY_RECORDS_KEYS and not _names_an_error(fields):
        return False  # With no message, a code may be any kind of code.
    statuses = [str(fields[key]).lower() for key in _STATUS_KEYS if key in fields]
    if any(re.fullmatch(r"[45]\d\d|error", status) for status in statuses):
        return True
    # Beside other fields, `detail` may be part of a good answer.
    return fields.keys() == {"detail"} or bool(fields.keys() & _ERROR_KEYS - {"detail"})


def _names_an_error(fields: dict[str, object]) -> bool:
    """Whether the type or the title says "error", or what the code means in HTTP."""
    said = f"{fields.get('type')} {fields.get('title')}".lower().replace("_", " ")
    meaning = _MEANINGS.get(str(fields.get("code")), "error")
    return "error" in said or meaning in said


def _is_stock_apology(text: str) -> bool:
    if len(text) > 300:
        return False
    clauses = [clause.strip(" *⚠️❌") for clause in _CLAUSE_END.split(text)]
    is_stock = all(_FAULT.fullmatch(each) or _COURTESY.fullmatch(each) for each in clauses)
    return is_stock and any(map(_FAULT.fullmatch, clauses))


def _unfilled(text: str, query: str) -> re.Match[str] | None:
    match = _NO_VALUE.fullmatch(text)
    if not match and ("{" in text or "object " in text or text.startswith(("Hi", "Hello", "Dear"))):
        match = _UNFILLED.search(text)
    if not match or match[0] in query or _ASKS_FOR_IT.search(query):
        return None
    return None if _ABOUT_CODE.search(text) or _ABOUT_CODE.search(query) else match


def _is_cut_off(text: str, finish_reason: str | None) -> bool:
    if finish_reason:
        # An enum may be logged with its class, as in FinishReason.MAX_TOKENS.
        return ending_of(finish_reason.rpartition(".")[2].replace("-", "_")) == "cut_off"
    if len(text) < 200:
        return False
    fences = text.count("\n```") + text.startswith("```")
    in_code = fences % 2 == 1 and text.count("```") == fences and not text.endswith("```")
    return in_code or bool(_DANGLING.search(text[-_ENDING:]))
