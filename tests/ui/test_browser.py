"""The front end in Chromium: served live from Apache Kafka, and as a report's one file."""

import csv
import io
import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from evalstream import Empty
from evalstream.model.result import RecordSource, RunnerCall, Score, encode
from tests.support.audits import audited_results
from tests.support.made_up_results import ok, report, result
from tests.support.programs import program
from tests.support.topics import create_topic, produce, read_all, unique, wait_until
from tests.support.viewing import NOW, UiProcess, recent, shop

expect.set_options(timeout=30_000)

TOKEN = "open-sesame-4711"
HOSTILE = "</script><!--<script><img src=x onerror=alert(1)>{body} &amp; \"'"
SHOP = list(shop())


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Opens an address. Any error of a script or of the policy fails, and any request elsewhere."""
    problems, pages = [], []

    def open_page(url, width=1280, scheme="light", **options):
        size = {"width": width, "height": 800}
        page = browser.new_page(viewport=size, color_scheme=scheme, **options)
        pages.append(page)
        home = re.match(r"http://[^/]+/|[^#]*", url)[0]
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or problems.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(home) or problems.append(sent.url))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        return page

    yield open_page
    for page in pages:
        problems += re.findall(r"NaN|undefined|\[object", page.inner_text("body"))
        page.close()
    assert not problems


def go(page, view):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=view).click()
    expect(page.locator("h1")).to_have_text(view)


def fits(page):
    """Nothing is off the screen, nor in a box that scrolls sideways."""
    return page.evaluate(
        "[...document.querySelectorAll('header *, main *')]"
        ".every(each => each.getBoundingClientRect().right <= innerWidth)"
    )


def pointing_at(*found, value=0):
    listed = [{"field": name, "start": a, "end": b, "kind": "x"} for name, a, b in found]
    return ok(value).model_copy(update={"details": {"evidence": listed}})


# Live


@pytest.fixture(scope="module")
def ui(apache_kafka, tmp_path_factory):
    turns, results = create_topic(apache_kafka), create_topic(apache_kafka, 2)
    produce(apache_kafka, results, map(encode, SHOP))
    settings = {
        "kafka": {"bootstrap_servers": apache_kafka.bootstrap_servers, "partitions": 1},
        "inputs": [{"topic": turns}],
        "outputs": {"results": results, "labels": unique("labels")},
        "ui": {"token": TOKEN, "trace_url": "https://traces.example.com/t/{trace_id}?x=1"},
    }
    server = UiProcess(tmp_path_factory.mktemp("ui"), settings)
    server.turns, server.topic = turns, settings["outputs"]["labels"]
    server.publish = lambda *more: produce(apache_kafka, results, map(encode, more))
    server.labels = lambda: [json.loads(r.value) for r in read_all(apache_kafka, server.topic)]
    try:
        server.start()
        yield server
    finally:
        server.running.kill()


@pytest.fixture
def live(ui, visit):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    return lambda path, **options: visit(ui.url + path, extra_http_headers=headers, **options)


def test_an_alerts_link_survives_sign_in_and_leads_to_the_cause(ui, visit):
    page = visit(f"{ui.url}/changes?since=1h&assistant=support&metric=true&at={NOW - 600}")
    for token in ("a-wrong-guess", TOKEN):
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        if token != TOKEN:
            expect(page.get_by_role("alert")).to_have_text("That is not the token.")
    traits = page.locator(".lead .trait")
    expect(traits).to_have_count(3)
    named = " ".join(traits.all_inner_texts())
    assert all(words in named for words in ("tenant eu", "prompt v2", "refund"))
    assert re.search(r"since=[\dT:-]+Z&until=[\dT:-]+Z$", page.url)

    page.get_by_role("link", name="Read these answers").click()
    expect(page.locator("h1")).to_have_text("Answers")
    page.reload()
    expect(page.locator(".answer").first).to_contain_text("Where is my refund?")
    expect(page.locator(".answer", has_not_text="refund")).to_have_count(0)
    page.go_back()
    page.get_by_label("Attribute").select_option(label="us")
    expect(page.locator("main")).to_contain_text("Nothing stands out")

    assert TOKEN not in json.dumps(page.context.storage_state()) + page.url + ui.running.log()
    assert "a-wrong-guess" not in ui.running.log()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_the_overview_keeps_a_tenant_with_nothing_measured_and_zooms_by_keys(live):
    page = live("/?assistant=support")
    page.get_by_role("link", name="By tenant").click()
    page.reload()
    bare = page.locator(".detail tr", has_text="bare")
    expect(bare).to_contain_text("Nothing measured. The turn came with no context")
    expect(page.locator(".plot .line")).to_have_count(2)
    page.locator(".plot").focus()
    for key in ("ArrowLeft", *["Shift+ArrowLeft"] * 9):
        page.keyboard.press(key)
    expect(page.locator(".tip div")).to_contain_text(["eu", "us"])
    page.keyboard.press("Enter")
    expect(page.get_by_label("From (UTC)")).to_be_visible()
    expect(page.locator(".tile b").first).not_to_have_text("900")
    page.go_back()
    expect(page.locator(".tile b").first).to_have_text("900")
    bare.get_by_role("link").click()
    expect(page.locator("main")).to_contain_text("30 of 30")


def test_new_results_appear_and_move_neither_the_focus_nor_the_reader(ui, live):
    page = live("/answers?sort=newest")
    search, first = page.get_by_label("Search"), page.locator(".answer").first
    search.fill("where")
    expect(first.locator("mark")).to_have_text("Where")
    ui.publish(recent("new-1", ago=2, who="other", query="Where is the first?"))
    expect(first).to_contain_text("the first?")
    expect(search).to_be_focused()

    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator(".answer").nth(50)).to_be_focused()
    read = page.locator(":focus").get_attribute("href"), page.evaluate("scrollY")
    ui.publish(recent("new-2", ago=1, who="other", query="Where is the second?"))
    news = page.get_by_role("button", name="Show new results")
    expect(news).to_be_visible()
    assert (page.locator(":focus").get_attribute("href"), page.evaluate("scrollY")) == read
    expect(first).to_contain_text("the first?")
    news.click()
    expect(first).to_contain_text("the second?")


def test_one_answer_has_its_evidence_tools_context_and_trace_and_takes_a_label(
    ui, live, apache_kafka
):
    tool = {"tool_name": "find_order", "parameters": {"order": 7}, "result": HOSTILE}
    message = {"id": "2", "session_id": "chat", "assistant_id": "agent", "query": "No. 7"}
    message |= {"response": "😀😀 It is lost.", "context": "Ships today.", "tools_used": [tool]}
    message["event_time"] = recent("chat", ago=20).event_time.isoformat()
    produce(apache_kafka, ui.turns, [json.dumps(message)])
    score = pointing_at(("assistant", 9, 13), value=0.2).model_copy(update={"reason": "Made up."})
    changes = {
        "source": RecordSource(topic=ui.turns, partition=0, offset=0),
        "trace_id": "a/../b?c#javascript:",
        "scores": {"true": score},
    }
    answer = Empty.run([message])[0].model_copy(update=changes)

    page = live(f"/turns/{answer.id}")
    expect(page.locator("main")).to_contain_text("This answer isn't here")
    ui.publish(recent("chat", "1", ago=30, who="agent", query="Where is my parcel?"), answer)
    expect(page.locator(".focus mark")).to_have_text("lost")
    expect(page.locator(".focus .reply")).to_be_in_viewport()
    expect(page.locator("summary").first).to_contain_text("1 earlier turnWhere is my parcel?")
    expect(page.locator(".tool")).to_contain_text(["find_order"])
    expect(page.locator(".tool pre").last).to_have_text(HOSTILE)
    expect(page.locator("[data-key=context]")).to_contain_text("Ships today.")
    expect(page.locator(".score")).to_contain_text("Made up.Higher is better. The threshold is")
    expect(page.get_by_role("link", name="Open trace")).to_have_attribute(
        "href", "https://traces.example.com/t/a%2F..%2Fb%3Fc%23javascript%3A?x=1"
    )

    page.get_by_label("Your name").fill("on-call")
    page.get_by_label("Note").fill("It was lost.")
    page.get_by_role("button", name="Label true good").click()
    expect(page.locator(".given")).to_contain_text(["true: goodon-call"])
    [label] = [each for each in ui.labels() if each["result_id"] == answer.id]
    assert (label["passed"], label["note"], label.get("sample")) == (True, "It was lost.", None)

    def saved_turns():
        with page.expect_download() as download:
            page.get_by_role("button", name="Save as a set").click()
        expect(page.locator("main")).to_contain_text("Saved 1 turn.")
        return list(map(json.loads, download.value.path().read_text().splitlines()))

    [line] = saved_turns()
    assert (line["masked"], line["labels"][0]["by"]) == (True, "on-call")
    assert line["batch"]["agentic"]["tools_used"][0]["result"] == HOSTILE
    assert line["batch"]["history"][0]["content"] == "Where is my parcel?"
    page = live(f"/answers?q={answer.id}")
    page.get_by_label("Masked").uncheck()
    assert [(e["result_id"], e["masked"]) for e in saved_turns()] == [(answer.id, False)]


def test_compare_opens_wins_and_losses_and_takes_two_values_of_an_attribute(live):
    page = live("/compare?assistant=support")
    expect(page.locator("tbody tr")).to_contain_text(["trueworse"])
    expect(page.locator(".pair").first).to_contain_text(re.compile("of support.*of next"))
    page.get_by_role("link", name="Wins").click()
    page.reload()
    expect(page.locator(".pair").first.locator(".message").last).to_contain_text("0.95 better")
    page.get_by_role("button", name="Show more").press("Enter")
    expect(page.locator(".pair").nth(10)).to_be_focused()
    page.get_by_label("Compare", exact=True).select_option(label="prompt")
    expect(page.locator("h2").first).to_have_text("prompt v2 against v1")
    page.get_by_label("Pair by").select_option(label="Nothing")
    expect(page.locator("main")).to_contain_text("to different questions")
    expect(page.locator("tbody tr")).to_contain_text(["trueworse"])


def test_every_view_fits_a_phone_in_the_dark(live):
    page = live("/?metric=true", width=390, scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(14, 17, 22)")
    parts = {"What changed": ".lead", "Label": ".keys", "Compare": ".pair", "Overview": ".plot"}
    for view, part in (parts | {"Answers": ".answer"}).items():
        go(page, view)
        expect(page.locator(part).first).to_be_visible()
        assert fits(page), view
    page.locator(".answer").first.click()
    expect(page.locator(".focus")).to_be_in_viewport()
    assert fits(page)


def test_an_address_that_makes_no_sense_says_why(live):
    page = live("/answers?outcome=splendid")
    expect(page.locator(".empty")).to_contain_text("outcome: Input should be")
    page.goto(page.url.replace("outcome=splendid", "since=yesterday"))
    expect(page.locator(".empty")).to_contain_text("“since” is not a time")
    page.get_by_role("link", name="Start again").click()
    expect(page.locator(".answer").first).to_be_visible()


def test_labels_are_blind_and_survive_a_restart_even_if_given_while_it_was_down(ui, live):
    def sampled():
        return [label for label in ui.labels() if label.get("sample")]

    page = live("/label?metric=true&assistant=support")
    expect(page.locator(".question")).to_contain_text("1 of 50")
    expect(page.locator(".badge, mark, .labelling a")).to_have_count(0)
    page.keyboard.press("n")
    page.keyboard.type("gbuz")
    page.keyboard.press("Enter")
    page.keyboard.press("g")
    expect(page.locator(".question")).to_contain_text("2 of 50")
    expect(page.locator(".last")).to_have_count(0)
    page.keyboard.press("z")
    expect(page.get_by_label("Note")).to_have_value("gbuz")
    page.keyboard.type("bg")
    expect(page.locator(".last")).to_contain_text(re.compile(r"You said bad.*agrees: true 0\.\d"))
    page.keyboard.type("zz")  # The first answer's score is out, so Back stops short of it.
    expect(page.locator(".question")).to_contain_text("2 of 50")
    for key in "gb" * 24:
        page.keyboard.press(key)
    expect(page.locator(".question")).to_contain_text("50 of 50")
    wait_until(lambda: page.evaluate("localStorage.length") == 0)
    first, corrected = sampled()[:2]
    assert (corrected["result_id"], corrected["note"]) == (first["result_id"], "gbuz")
    assert ui.running.metric("ui_requests_total", route="label", outcome="ok") >= 50

    assert ui.running.stop() == 0
    page.keyboard.press("g")
    expect(page.get_by_role("alert")).to_contain_text("1 label not saved.")
    page.goto("about:blank")
    ui.start()
    page.goto(f"{ui.url}/?assistant=support")
    expect(page.locator(".detail")).to_contain_text("By 50 sampled labels")
    assert len(sampled()) == 52
    page.goto(f"{ui.url}/turns/{first['result_id']}")
    expect(page.locator(".given")).to_contain_text(["true: bad"])


# A report


@pytest.fixture
def show(visit, tmp_path):
    def open_report(results, view="/", **options):
        return visit(f"{report(tmp_path, results).as_uri()}#{view}", **options)

    return open_report


def test_a_report_has_the_same_views_and_links_with_no_server(show):
    page = show(SHOP, width=390)
    page.get_by_role("link", name="By tenant").click()
    page.reload()
    expect(page.locator(".detail tbody tr")).to_contain_text(["eu", "us", "Nothing measured"])
    go(page, "Compare")
    expect(page.locator(".pair")).to_have_count(10)
    assert fits(page)
    go(page, "What changed")
    page.get_by_role("link", name="Read these answers").click()
    expect(page.locator(".answer").first).to_contain_text("Where is my refund?")
    expect(page.locator(".answer", has_not_text="refund")).to_have_count(0)
    page.locator(".answer").first.click()
    page.reload()
    expect(page.locator(".score")).to_contain_text("Made up.")
    page.go_back()
    expect(page.locator("h1")).to_have_text("Answers")
    expect(page.get_by_role("link", name="Label")).to_have_count(0)


def test_an_audited_metric_has_its_corrected_rate_and_its_auditor_is_set_apart(show):
    few = [
        r.model_copy(update={"assistant_id": "sales"})
        for r in audited_results((0, 0, 0), (9, 0, 1), prefix="s")
    ]
    page = show([*audited_results((100, 20, 20), (291, 0, 29)), *few])
    expect(page.locator(".metrics > a")).to_contain_text(["25.0%12.5% corrected", "auditor"])
    expect(page.locator(".detail")).to_contain_text("Of the flags, 50.0% are right")
    expect(page.locator(".detail tr", has_text="sales")).to_contain_text("too few audits")


def test_the_list_is_worst_first_and_search_marks_only_what_users_can_read(show):
    scores = {"a": pointing_at(("assistant", 3, 6), ("reference", 6, 8), value=0.3)}
    scores["b"] = pointing_at(("assistant", 5, 9), ("query", 90, 99), value=0.4)
    page = show(
        [
            result(1, assistant="😀😀 <b>new & $5.", reference="It is $7.", scores=scores),
            result(2, context="😀 The İstanbul depot.", scores={"a": ok(1)}),
            result(3, assistant="The worst.", scores={"a": ok(0.1)}),
            result(3, who="next", shadow_of="support", assistant="A zebra.", scores={"a": ok(0.9)}),
        ],
        "/answers?role=production",
    )
    expect(page.locator(".answer")).to_contain_text(["The worst.", "new &", "Answer 2"])
    for words, marks in [
        ("DEPOT question", ["Question", "depot"]),
        ("data", []),
        ('"a zebra"', ["A zebra"]),
        ("source", []),
        ("$5.", ["$5."]),
        ("turn", []),
        ("<b>", ["<b>"]),
    ]:
        page.get_by_label("Search").fill(words)
        expect(page.locator("mark.match")).to_have_text(marks)
        expect(page.locator(".answer")).to_have_count(1 if marks else 0)
    page.locator(".answer").click()
    expect(page.locator(".conversation mark")).to_have_text(["<b>new", "$7"])
    expect(page.locator(".focus .reply p")).to_have_text("😀😀 <b>new & $5.")


def test_a_candidates_failed_calls_are_shown_as_such(show):
    failure = RunnerCall(name="next", success=False, execution_time_ms=9, error="timeout")
    skipped = Score(status="skipped", reason="runner_failed", version="v1")
    results = []
    for n in range(80):
        failed = {"assistant": "", "runner": failure, "scores": {"m": skipped}}
        outcome = failed if n % 2 else {"scores": {"m": ok(1)}}
        results += [result(n, scores={"m": ok(0)})]
        results += [result(n, who="next", shadow_of="support", **outcome)]
    page = show(results, "/compare")
    expect(page.locator("main")).to_contain_text("40 questions that both answered")
    expect(page.locator("tbody .badge")).to_have_text("too many failed calls")
    page.get_by_role("link", name="See them").click()
    expect(page.locator(".pair").first).to_contain_text("The call failed (timeout). No reply came")
    expect(page.locator("main")).not_to_contain_text("An empty answer")


def test_unmeasured_answers_are_counted_and_phrases_are_found_as_whole_words(show):
    blank = Score(status="skipped", reason="no_answer", version="v1")
    questions = ["My order_id, can I?", "Cancel it.", "मुझे रिफंड चाहिए", "我想要退款ok"]
    results = []
    for n in range(80):
        asked = {"query": questions[n]} if n < 4 else {}
        results += [result(n, scores={"m": ok(0)}, **asked)]
        scores = {"m": blank if n % 2 else ok(1)}
        results += [result(n, who="next", shadow_of="support", scores=scores, **asked)]
    page = show(results, "/compare")
    expect(page.locator("tbody .badge")).to_have_text("unmeasured")
    expect(page.locator("main")).to_contain_text("m measured 80 of the baseline's answers and 40")
    for phrase, n in (("order_id", 0), ("रिफंड", 2), ("can", 0), ("退款", 3)):
        page.goto(f"{page.url.partition('#')[0]}#/answers?role=production&phrase={phrase}")
        expect(page.locator(".answer")).to_contain_text([questions[n]])
        expect(page.locator(".answer")).to_have_count(1)


def test_assistants_with_long_ids_that_are_paired_by_text_are_told_apart_and_read_together(show):
    old, new = (f"projects/{'x' * 60}/{name}/{'y' * 60}" for name in ("old", "new"))
    results = [
        result(f"{who} {n}", who=who, query=f"Why {n}?", assistant=text, scores={"m": ok(value)})
        for who, text, value in ((old, "Because.", 1), (new, "No idea.", 0))
        for n in range(3)
    ]
    page = show(results, width=390)
    expect(page.locator(".detail .who")).to_have_text([new, old])
    assert fits(page)
    go(page, "Compare")
    expect(page.locator("main")).to_contain_text("paired by their text")
    assert set(page.locator(".pair").first.locator(".reply .text").all_inner_texts()) == {
        "Because.",
        "No idea.",
    }
    assert fits(page)


def test_a_report_has_the_judges_cost_repeated_questions_means_and_all_its_answers(show):
    def scored(value):
        return {"m": ok(value).model_copy(update={"details": {"judge_cost": 0.25}})}

    said = [("a", "Fine.", 1), ("a", "Fine.", 1), ("b", "Wrong.", 0), ("b", "Fine.", 1)]
    results = [
        result(n, who=who, query="Why?", assistant=text, scores=scored(value))
        for n, (who, text, value) in enumerate(said)
    ]
    page = show([*results, result(0, None, who="a", kind="session", scores={"m": ok(1)})])
    costs = page.locator("table", has_text="Judges' cost").locator("tbody td:last-child")
    expect(costs).to_have_text(["0.5000", "0.5000"])
    go(page, "Compare")
    sides = ["1.00 betterFine.Mean of 2: 1.00", "0.00Wrong.Mean of 2: 0.50. This is the worst"]
    expect(page.locator(".pair .reply")).to_contain_text(sides)
    go(page, "Answers")
    expect(page.locator(".answer")).to_have_count(4)
    expect(page.locator("main")).not_to_contain_text("This report holds")


def test_users_text_stays_text_in_every_view_and_in_a_download(show):
    text = HOSTILE
    scores = {text: ok(0, text, version=text), "e": Score.error(text, detail=text)}
    common = {"query": text, "assistant": "=1+1", "context": text, "scores": scores}
    attributes = {text: text, "__proto__": 1}
    page = show(
        [
            result(text, text, who=text, attributes=attributes, **common),
            result(text, text, who="__proto__", shadow_of=text, attributes={text: 2}, **common),
        ]
    )
    for view in ("Overview", "Compare", "Answers"):
        go(page, view)
        expect(page.locator("main")).to_contain_text(text)
    with page.expect_download() as download:
        page.get_by_role("button", name="Download CSV").click()
    rows = list(csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig"))))
    assert [(row["query"], row["assistant"]) for row in rows] == [(text, "'=1+1")] * 2
    page.locator(".answer").first.click()
    expect(page.locator(".focus .text")).to_have_text([text, "=1+1"])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


SKIPPED = Score(status="skipped", reason="no_reference", version="v1")


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([result(scores={"m": SKIPPED})], ["nothing measured", "came with no reference"]),
        ([result(query=None, assistant=None)], ["Nothing was measured", "include_text is false"]),
        ([result(kind="best_of", who=None, scores={"best_of": ok(0.5)})], ["Nothing to compare"]),
        ([result(shadow_of="gone", assistant="", scores={"m": ok(0)})], ["An empty answer."]),
        ([result(), result(qa=None, kind="session", scores={"g": ok(0, "Unmet.")})], ["Unmet."]),
    ],
)
def test_odd_sets_of_results_make_a_report_too(show, results, words):
    page, seen = show(results), ""
    for view in ("Overview", "What changed", "Compare", "Answers"):
        go(page, view)
        seen += page.inner_text("main")
    if page.locator(".answer").count():
        page.locator(".answer").first.click()
        expect(page.locator(".message").first).to_be_visible()
    assert all(each in seen for each in words) and "can't be shown" not in seen
