"""How providers say things, and what each wording means here. To support a provider, add a row.

Patterns are regular expressions, and are searched for in lower-case text.
"""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

Ending = Literal["complete", "cut_off", "refused", "failed"]
Option = Literal["max_tokens", "temperature", "schema", "system_role"]
EventRole = Literal["failure", "aside", "opening", "closing", "signal"]


class Wording(NamedTuple):
    meaning: str
    """An error code, or an Option that the server won't take."""
    statuses: Collection[int | None]
    """The HTTP statuses that it comes with. None is an exception that has no status."""
    pattern: str
    needs_retry_after: bool = False


_ANY = (None, *range(400, 600))
_INVALID = (None, 400, 422)
# Gateways answer 404 when no route takes an option.
_REJECTED = (*_INVALID, 404)
# llama.cpp answers 500 when a model's chat template refuses an option, so a 500 is believed if it
# says "unsupported". From 502 up, an error is an outage whatever its body says.
_CRASHED = (500, 501)

_UNSUPPORTED = r"unsupported|(not|n't) (\w+ )?(support|implement)"
_OBJECTION = (
    rf"{_UNSUPPORTED}|(not|n't) (\w+ )?(allow|permit|enable|accept|available)|unavailable|unknown"
    r"|unrecognized|unexpected|deprecated|\binvalid\b|\bonly\b|(must|should|cannot) be|failed"
)
_SYSTEM = "system (role|message|prompt)|'system'"
_SCHEMA = (
    "response.?(format|schema)|json.?(schema|object|mode)|output_config|structured|grammar|guided"
    r"|\btool.?(s\b|choice|use|call|config)|function.?call"
)


def _near(first: str, second: str) -> str:
    """Two patterns close together, in either order."""
    return f"({first}).{{0,100}}({second})|({second}).{{0,100}}({first})"


# The first row that fits decides the code.
_ERRORS = (
    # Groq. These come first because the error goes on to quote the model's reply.
    Wording("truncated", _INVALID, "max completion tokens reached"),
    Wording("no_verdict", _INVALID, "failed_generation"),
    # OpenAI and Azure
    Wording("truncated", _INVALID, "max_tokens or model output limit was reached"),
    Wording("too_long", (429,), "request too large for"),
    Wording("quota_exhausted", _ANY, "insufficient_quota"),
    Wording("refused", _INVALID, "content_filter|content_policy_violation"),
    # Anthropic
    Wording("quota_exhausted", _ANY, "billing_error|enforced_spend_limit_reached"),
    Wording("quota_exhausted", _ANY, "credit balance is too low|your specified api usage limits"),
    Wording("too_long", _INVALID, "prompt is too long|exceed context limit"),
    # Gemini
    Wording("unauthorized", _INVALID, "pass a valid api key|api key expired"),
    Wording("too_long", _INVALID, "exceeds the maximum number of tokens allowed"),
    Wording("system_role", _INVALID, "developer instruction is not enabled"),
    # OpenRouter
    Wording("rate_limited", (402,), "openrouter_in_flight_budget", needs_retry_after=True),
    Wording("quota_exhausted", (403,), "openrouter_key_limit|openrouter_workspace_budget"),
    Wording("refused", (403,), "requires moderation|content_policy_violation|flagged_input"),
    # Bedrock
    Wording("too_long", _INVALID, "input is too long"),
    Wording("rate_limited", _INVALID, "throttlingexception"),
    # Text Generation Inference
    Wording("too_long", _INVALID, r"`inputs` tokens \+ `max_new_tokens`|`inputs` must have less"),
    # vLLM, llama.cpp and many others
    Wording("too_long", _INVALID, "context.(length|window|size)|maximum (model|prompt) length"),
    Wording("system_role", _REJECTED + _CRASHED, "roles must alternate"),
    Wording("system_role", _REJECTED, _near(_SYSTEM, _OBJECTION)),
    Wording("system_role", _CRASHED, _near(_SYSTEM, _UNSUPPORTED)),
    Wording("temperature", _REJECTED, _near("temperature", _OBJECTION)),
    Wording("temperature", _CRASHED, _near("temperature", _UNSUPPORTED)),
    Wording("schema", _REJECTED, _near(_SCHEMA, _OBJECTION)),
    Wording("schema", _CRASHED, _near(_SCHEMA, _UNSUPPORTED)),
    # An objection to the cap's size is left out, since the other name would not cure it.
    Wording("max_tokens", _REJECTED + _CRASHED, _near("max_tokens", _UNSUPPORTED)),
    Wording("max_tokens", _INVALID, _near("max_completion_tokens", r"\buse\b|instead")),
)

# The libraries behind LangChain share few exception classes, but agree on words in their names.
_EXCEPTIONS = {
    "timeout": "timeout",
    "disconnected": "connect|incompletestream",
    "rate_limited": "ratelimit|throttl",
    "too_long": "contextoverflow",
    "truncated": "lengthfinishreason",
    "refused": "contentfilterfinishreason|refusal",
}

_ENDINGS: dict[Ending, str] = {
    "cut_off": "length|max_(output_)?tokens|token_limit|model_length|model_context_window_exceeded",
    "refused": (
        "content_filter.*|refusal|(image_)?(safety|prohibited_content|recitation)|blocklist|spii"
        "|model_armor|guardrail_intervened"
    ),
    "failed": "error|abort|insufficient_system_resource|malformed_.*",
}

# The kinds of event in the streams of OpenAI, Anthropic, Vercel's AI SDK and AG-UI.
_EVENTS: dict[EventRole, str] = {
    "failure": r"error|abort|run_error|response\.(failed|error|cancelled)",
    "aside": (
        r"(.*[._-])?(reasoning|thinking|thoughts?|tools?)([._-].*)?"
        r"|response\.(\w+_call\w*|audio)\.\w+"
    ),
    "opening": r"message_start|response\.created|chat\.completion\.chunk|start-step|run_started",
    "closing": (
        r"message_(stop|end|done|completed?)|response\.(completed|incomplete|done)"
        r"|finish|run_finished|done|end|close"
    ),
    "signal": "ping|heartbeat|keepalive|status|start",
}


def read_error(
    status: int | None, words: str, has_retry_after: bool = False
) -> tuple[str | None, list[Option]]:
    """The code that an error's own words call for, if any, and the options that they reject."""
    meanings = [
        row.meaning
        for row in _ERRORS
        if status in row.statuses
        and (has_retry_after or not row.needs_retry_after)
        and re.search(row.pattern, words)
    ]
    options = get_args(Option)
    if codes := [meaning for meaning in meanings if meaning not in options]:
        return codes[0], []
    return None, [option for option in options if option in meanings]


def code_of_exception(error: BaseException) -> str | None:
    names = " ".join(kind.__name__ for kind in type(error).__mro__).lower()
    return next((code for code, words in _EXCEPTIONS.items() if re.search(words, names)), None)


def ending_of(finish_reason: object) -> Ending:
    return _ending_of(str(finish_reason)[:100].lower())


@lru_cache(maxsize=256)
def _ending_of(reason: str) -> Ending:
    return next((end for end, words in _ENDINGS.items() if re.fullmatch(words, reason)), "complete")


@lru_cache(maxsize=256)
def role_of_event(kind: str) -> EventRole | None:
    kind = kind.lower()
    return next((role for role, words in _EVENTS.items() if re.fullmatch(words, kind)), None)
