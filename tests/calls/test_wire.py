import json
import time
from email.utils import formatdate
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream.calls.endpoint import check_url, header_value, join_url, proxy_for
from evalstream.calls.events import EventReader
from evalstream.calls.failure import refusal, retry_after
from evalstream.errors import ConfigError

NOON = "Mon, 04 Jan 2027 12:00:00 GMT"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"retry-after": "2"}, 2),
        ({"retry-after": "0.25"}, 0.25),
        ({"retry-after-ms": "1500", "retry-after": "9"}, 1.5),
        ({"retry-after-ms": "soon", "retry-after": "9"}, 9),
        ({"retry-after": "Mon, 04 Jan 2027 12:00:07 GMT", "date": NOON}, 7),
        ({"retry-after": "Monday, 04-Jan-27 12:00:07 GMT", "date": NOON}, 7),
        ({"retry-after": "Mon Jan  4 12:00:07 2027", "date": NOON}, 7),
        ({"retry-after": "Mon, 04 Jan 2027 11:00:00 GMT", "date": NOON}, 0),
        *[({"retry-after": junk}, None) for junk in ("", "-1", "nan", "inf", "later")],
    ],
)
def test_every_form_of_retry_after(headers, seconds, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    time.tzset()
    try:
        assert retry_after(headers) == seconds
    finally:
        monkeypatch.undo()
        time.tzset()


def test_a_date_is_read_by_our_clock_when_the_server_gives_none():
    assert 3000 < retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600


@pytest.mark.parametrize(
    ("status", "error", "code", "transient"),
    [
        (429, {"message": "slow down"}, "rate_limited", True),
        (429, {"type": "insufficient_quota"}, "quota_exhausted", False),
        (
            429,
            {"details": {"error_code": "enforced_spend_limit_reached"}},
            "quota_exhausted",
            False,
        ),
        (400, {"message": "Your credit balance is too low"}, "quota_exhausted", False),
        (400, "You have reached your specified API usage limits.", "quota_exhausted", False),
        (429, "Request too large for gpt-4o on tokens per min (TPM)", "too_long", False),
        (429, "Rate limit reached for gpt-4o on tokens per min (TPM)", "rate_limited", True),
        (400, "The count (9) exceeds the maximum number of tokens allowed", "too_long", False),
        (422, "`inputs` tokens + `max_new_tokens` must be <= 4096", "too_long", False),
        (400, "input length and `max_tokens` exceed context limit", "too_long", False),
        (400, "API key not valid. Please pass a valid API key.", "unauthorized", False),
        (403, {"message": "No.", "metadata": {"flagged_input": "x"}}, "refused", False),
        (403, "big requires moderation on OpenAI. Your input was flagged", "refused", False),
        (403, "Not your model.", "forbidden", False),
        (400, 'Bad: {"messages": ["My credit balance is too low"]}', "bad_request", False),
        (529, {"type": "overloaded_error"}, "server_error", True),
        (401, "bad key", "unauthorized", False),
        (302, None, "redirected", False),
        (422, [1], "bad_request", False),
    ],
)
def test_http_errors_get_codes(status, error, code, transient):
    found = refusal(status, {}, json.dumps({"error": error}).encode())
    assert (found.code, found.transient) == (code, transient)


def test_credit_that_calls_in_flight_hold_is_waited_for_if_the_server_says_how_long():
    body = json.dumps({"error": {"metadata": {"limit_source": "openrouter_in_flight_budget"}}})
    assert refusal(402, {"retry-after": "2"}, body.encode()).code == "rate_limited"
    assert refusal(402, {}, body.encode()).code == "quota_exhausted"


def test_an_error_in_an_array_is_read_with_its_delay():
    details = [{"links": []}, {"retryDelay": "26.5s"}]
    error = refusal(
        429, {}, json.dumps([{"error": {"message": "Slow.", "details": details}}]).encode()
    )
    assert (error.detail, error.retry_after) == ("HTTP 429: Slow.", 26.5)


def test_the_cause_behind_a_gateways_error_is_read_and_shown():
    raw = json.dumps({"error": {"message": "prompt is too long"}})
    body = {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}
    error = refusal(400, {}, json.dumps(body).encode())
    assert error.code == "too_long"
    assert error.detail == "HTTP 400: Provider returned error: prompt is too long"


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("'temperature' does not support 0 with this model.", ["temperature"]),
        ("`temperature` may only be set to 1 when thinking is enabled", ["temperature"]),
        ("'messages[0].role' does not support 'system' with this model.", ["system_role"]),
        (
            "[{'loc': ('body', 'response_format'), 'msg': 'Extra inputs are not permitted'}]",
            ["schema"],
        ),
        ("Failed to parse grammar", ["schema"]),
        ("max_tokens must be at most 4096", []),
        ("Bad input: what is the temperature today?", []),
    ],
)
def test_an_option_is_rejected_when_the_error_objects_to_it(message, options):
    body = {"error": {"message": message, "type": "invalid_request_error"}}
    assert list(refusal(400, {}, json.dumps(body).encode()).rejects) == options


KEYS = st.sampled_from(["error", "message", "detail", "details", "metadata", "raw", "retryDelay"])


@settings(derandomize=True, deadline=None)
@given(
    st.recursive(
        st.none() | st.integers() | st.text(max_size=5),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner),
    )
)
def test_an_error_of_any_shape_gets_its_statuss_code(body):
    assert refusal(400, {}, json.dumps(body).encode()).code == "bad_request"


def test_the_server_may_say_whether_to_retry():
    assert not refusal(500, {"x-should-retry": "false"}, b"").transient
    assert refusal(400, {"x-should-retry": "true"}, b"").transient


@settings(derandomize=True, deadline=None)
@given(st.integers(300, 599), st.text(), st.binary() | st.just(b"[" * 5000))
def test_any_error_reply_gives_one_short_line(status, header, body):
    error = refusal(status, {"retry-after": header, "date": header}, body)
    assert len(error.detail.splitlines()) == 1
    assert len(error.detail.encode()) <= 1200


STREAM = (
    "\ufeffdata: héllo\r\n\r\n"
    ": note\nevent: token\ndata:  a\u2028b\ndata:c\rid: 4\r\rdata\n\ndata: 終"
).encode()


@settings(derandomize=True, deadline=None)
@given(st.sets(st.integers(0, len(STREAM))))
def test_events_are_the_same_wherever_the_chunks_end(cuts):
    reader, edges = EventReader(), [0, *sorted(cuts), len(STREAM)]
    events = [e for a, b in pairwise(edges) for e in reader.feed(STREAM[a:b])]
    assert [*events, *reader.finish()] == [
        ("message", "héllo"),
        ("token", " a\u2028b\nc"),
        ("message", ""),
        ("message", "終"),
    ]


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:80",
        "ftp://a",
        "http://",
        "http://a:b",
        "http://a b",
        "http://[",
        "http://a..b",
    ],
)
def test_a_bad_address_is_refused(url):
    with pytest.raises(ConfigError, match="base_url"):
        check_url(url)


def test_bad_secrets_are_refused_without_being_shown():
    for check in (lambda: check_url("http://u:hunter2@a"), lambda: header_value("k", "hunter2\nx")):
        with pytest.raises(ConfigError) as caught:
            check()
        assert "hunter2" not in str(caught.value)
    assert header_value("k", "from-a-file\n") == "from-a-file"


def test_a_path_goes_before_the_query():
    assert join_url("http://a/b/?v=1", "/chat?x=2") == "http://a/b/chat?v=1&x=2"


def test_proxies_follow_the_environment(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".inside.test")
    assert proxy_for("https://model.test/v1") == "http://proxy.test:3128"
    assert proxy_for("https://model.inside.test:8443/v1") is None
    assert proxy_for("https://localhost/v1") is None


@pytest.mark.parametrize(
    ("host", "direct"),
    [
        ("10.1.2.3:8000", True),
        ("192.168.7.9", True),
        ("[fd00::1]:8000", True),
        ("127.0.0.2", True),
        ("192.168.8.1", False),
        ("[2001:db8::1]", False),
        ("10.model.test", False),
    ],
)
def test_no_proxy_takes_ranges(monkeypatch, host, direct):
    monkeypatch.setenv("http_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".inside.test,10.0.0.0/8, 192.168.7.1/24,,1/99,fd00::/8")
    assert proxy_for(f"http://{host}/v1") == (None if direct else "http://proxy.test:3128")
