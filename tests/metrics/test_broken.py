import pytest

from evalstream import Broken, ModelCall
from tests.support.scoring import score

SDK = "Error code: 429 - {'error': {'message': 'Rate limit reached.', 'type': 'tokens'}}"
TRACE = 'Traceback (most recent call last):\n  File "app.py", line 3, in <module>\nKeyError: 1'
LONG = "Pitch the tent on level ground, well away from the river. " * 4
BROKEN = {
    "error": [
        SDK,
        f"openai.RateLimitError: {SDK}",
        f"Error: {SDK}",
        "An error occurred (ThrottlingException) when calling the InvokeModel operation: Slow down",
        "Error: Request failed with status code 502",
        "TypeError: Cannot read properties of undefined (reading 'content')",
        '{"error": {"message": "Overloaded", "type": "server_error"}}',
        '{"type": "error", "error": {"type": "overloaded_error"}, "request_id": "r1"}',
        '{"detail": "Not authenticated"}',
        '{"code": 404, "title": "Not Found"}',
        '{"code": 404, "message": "No such user"}',
        '{"statusCode": 500, "message": "Internal server error"}',
        "<html>\n<head><title>502 Bad Gateway</title></head>\n<body>nginx</body>\n</html>",
        TRACE,
        "java.lang.NullPointerException\n\tat com.acme.Chat.reply(Chat.java:12)",
        "Something went wrong. Please try again",
        "Sorry, I encountered an error while processing your request. Please try again later.",
        "503 Service Unavailable",
        "Lo siento, algo salió mal. Por favor, inténtalo de nuevo.",
        "服务器繁忙，请稍后再试。",
    ],
    "template": [
        *("undefined", "null", "[object Object]", "{answer}", "Here it is: [object Object]"),
        *("Hi {{ customer.name }}, it shipped.", "Order {order_id} shipped.", "Hello undefined!"),
    ],
    "cut_off": [f"{LONG}Then tie the", f"{LONG}\n```python\nfor peg in"],
}
SOUND = [
    f"{SDK} means that you sent too many requests.",
    f"The service answered {SDK}",
    f"```\n{TRACE}\n```",
    f"{TRACE}\n\nThe dictionary has no such key.",
    "TypeError: x is not a function occurs when x holds something else.",
    "502 Bad Gateway is what a proxy says when the server behind it fails.",
    "Something went wrong with your payment: the card has expired.",
    "I'm sorry, there was a problem with your order. Please contact the seller.",
    "Please try again.",
    '{"ok": true, "message": "Booked", "code": 501}',
    '{"type": "refund", "code": "512"}',
    '{"code":404,"title":"Room with a view"}',
    '{"code": 503, "type": "suite", "details": "Two beds", "path": "/rooms/503"}',
    '{"error": null, "message": "Booked."}',
    '{"error": "A typo in line 2", "correction": "their"}',
    '{"title": "Tents", "detail": "They keep you dry."}',
    "<html><head><title>Top 500 tents</title></head></html>",
    "Write {{ name }} in the template.",
    r"It is \frac{{abc}}{2}, at GET /orders/{order_id}.",
    *("None", "None.", "It is undefined for zero."),
    f"{LONG}\n- pegs\n- rope",
    f"{LONG}\n```sh\nls\n```",
]


@pytest.mark.parametrize(("kind", "text"), [(k, text) for k in BROKEN for text in BROKEN[k]])
def test_a_broken_answer_fails_with_its_kind(kind, text):
    result = score(Broken(), text, "I get an error when I pay.")
    assert (result.passed, result.details["evidence"][0]["kind"]) == (False, kind)
    assert result.reason.startswith("The answer ") and text not in result.model_dump_json()


@pytest.mark.parametrize("text", SOUND)
def test_an_answer_that_explains_or_quotes_an_error_passes(text):
    assert score(Broken(), text).passed


@pytest.mark.parametrize("text", ["undefined", TRACE, '{"error": "Not found"}'])
def test_an_error_that_was_asked_for_passes(text):
    assert score(Broken(), text, "What does this code print?").passed


def test_a_client_librarys_error_fails_whatever_was_asked():
    assert not score(Broken(), SDK, "Write a poem.").passed


@pytest.mark.parametrize(
    "reason", ["length", "max_tokens", "MAX_TOKENS", "FinishReason.MAX_TOKENS", "max_output_tokens"]
)
def test_a_reply_that_reached_its_cap_is_cut_off(reason):
    result = score(Broken(), "It ships.", model_call=ModelCall(finish_reason=reason))
    assert result.details["kind"] == "cut_off"


def test_the_finish_reason_overrules_the_look_of_the_text():
    assert score(Broken(), f"{LONG}Then tie the", model_call=ModelCall(finish_reason="stop")).passed


def test_evidence_points_into_the_original_answer():
    text = "\n 😀 Hi {{name}}, it shipped."
    [found] = score(Broken(), text).details["evidence"]
    assert text[found["start"] : found["end"]] == "{{name}}"
