"""The page in Chromium."""

import random
from itertools import islice

import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.report import made_up_results
from evalstream.model.result import RunnerCall, Score
from tests.support.audits import audited_results
from tests.support.made_up_results import ok, report, result
from tests.support.programs import program

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens the report of some results. Any error, or any request but for the page, fails."""
    problems, pages = [], []

    def open_report(results, width=1280, scheme="light"):
        url = report(tmp_path, results).as_uri()
        page = browser.new_page(viewport={"width": width, "height": 900}, color_scheme=scheme)
        pages.append(page)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda request: request.url == url or problems.append(request.url))
        page.goto(url)
        return page

    yield open_report
    for page in pages:
        text = page.inner_text("body")
        problems += [word for word in ("NaN", "undefined", "[object") if word in text]
        page.close()
    assert not problems


def usual():
    return islice(made_up_results(random.Random(1), 800), 800)


@pytest.mark.parametrize(
    ("width", "scheme", "background"),
    [(1280, "light", "rgb(246, 247, 249)"), (360, "dark", "rgb(16, 19, 24)")],
)
def test_every_section_is_there_and_fits_the_window(show, width, scheme, background):
    page = show(usual(), width, scheme)
    expect(page.locator("h2")).to_have_text(
        ["Scores", "Candidates", "Worst answers", "Coverage", "Latency"]
    )
    expect(page.locator("body")).to_have_css("background-color", background)
    expect(page.locator(".plot .line")).to_have_count(2)
    page.locator("summary").first.click()
    expect(page.locator(".message.focus")).to_be_visible()
    assert page.locator("html").evaluate("html => html.scrollWidth") == width


def test_an_audited_metric_has_its_corrected_rate_and_its_auditor_is_set_apart(show):
    few = [
        r.model_copy(update={"assistant_id": "sales"})
        for r in audited_results((0, 0, 0), (9, 0, 1), prefix="s")
    ]
    page = show([*audited_results((100, 20, 20), (291, 0, 29)), *few])
    cheap, judge = page.locator(".pickable tbody tr").all()
    expect(cheap).to_contain_text("25.0%12.5%")
    expect(judge).to_contain_text("audit sample")
    expect(page.locator(".detail")).to_contain_text("From 70 audits: precision 50.0%")
    expect(page.locator(".detail tr", has_text="sales")).to_contain_text("too few audits")


def test_evidence_is_marked_in_its_text(show):
    def failing(*found):
        listed = [{"field": name, "start": a, "end": b, "kind": "x"} for name, a, b in found]
        return ok(0).model_copy(update={"details": {"evidence": listed}})

    scores = {
        "a": failing(("assistant", 3, 6), ("assistant", 12, 14), ("reference", 6, 8)),
        "b": failing(("assistant", 5, 9), ("query", 90, 99)),
    }
    page = show([result(assistant="😀😀 <b>new & $5.", reference="It is $7.", scores=scores)])
    page.locator("summary").click()
    expect(page.locator(".conversation mark")).to_have_text(["<b>new", "$5", "$7"])
    expect(page.locator(".message.focus p")).to_have_text("😀😀 <b>new & $5.")


def test_a_metric_is_broken_down_by_an_attribute_over_time(show):
    results = [
        result(n, at=n, attributes={"tenant": tenant}, scores={"a": ok(0), "b": ok(tenant == "x")})
        for n, tenant in enumerate("xxy" * 100)
    ]
    page = show(results)
    page.get_by_role("button", name="b", exact=True).click()
    page.get_by_role("button", name="By tenant").click()
    expect(page.locator(".detail tbody tr")).to_contain_text(["y100%1001000.00", "x0%02001.00"])
    page.get_by_role("button", name="Mean").click()
    page.locator(".plot svg").hover()
    expect(page.locator(".tip div")).to_contain_text(["x1.00", "y0.00"])


def test_the_worst_answers_are_searched_filtered_and_read_as_conversations(show):
    results = [
        *(result(n, scores={"tone": ok(0.3, "Curt.")}) for n in range(40)),
        result("s", "1", at=1, query="Where is my parcel?", assistant="Which order?"),
        result(
            "s", "2", at=2, query="No. 7", assistant="Lost.", scores={"true": ok(0, "Made up.")}
        ),
    ]
    page = show(results)
    expect(page.get_by_role("status")).to_have_text("15 of 41")
    page.get_by_role("button", name="Show more").click()
    expect(page.locator("details")).to_have_count(41)
    page.get_by_label("Search").fill("PARCEL made")
    page.locator("summary").click()
    expect(page.locator(".message p")).to_have_text(
        ["Where is my parcel?", "Which order?", "No. 7", "Lost."]
    )
    expect(page.locator(".message.focus")).to_contain_text("Made up.")
    page.get_by_label("Metric", exact=True).select_option("tone")
    expect(page.get_by_role("status")).to_have_text("Nothing on this page matches.")


def test_users_text_stays_text_wherever_it_is(show):
    text = "</script><!--<script><img src=x onerror=alert(1)>$data &amp; \"'"
    scores = {text: ok(0, text, version=text), "e": Score.error(text, detail=text)}
    call = RunnerCall(name=text, success=False, execution_time_ms=1, error=text)
    common = {"query": text, "assistant": text, "context": text, "scores": scores, "runner": call}
    results = [
        result(text, text, who=text, attributes={text: text, "__proto__": 1}, **common),
        result(text, text, who="__proto__", shadow_of=text, attributes={text: 2}, **common),
    ]
    page = show(results)
    page.locator("summary").first.click()
    expect(page.locator(".message p")).to_have_text([text] * 4)
    for name in ("scores", "candidates", "coverage", "latency"):
        expect(page.locator(f"#{name}")).to_contain_text(text[:50])
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)


@pytest.mark.parametrize(
    ("results", "words"),
    [
        ([result()], "Nothing was measured"),
        ([result(scores={"m": ok(1)})], "No score failed"),
        ([result(kind="best_of", who=None, scores={"best_of": ok(0.5)})], "best_of"),
        ([result(shadow_of="gone", scores={"m": ok(0)})], "100%"),
        ([result(qa=str(n), at=n, scores={"m": ok(n != 15)}) for n in range(30)], "12 of this"),
        ([result(assistant="", scores={"empty": ok(0)})], "An empty answer."),
        ([result(), result(qa=None, kind="session", scores={"g": ok(0, "Unmet.")})], "Unmet."),
    ],
)
def test_odd_sets_of_results_make_a_page_too(show, results, words):
    page = show(results)
    for summary in page.locator("summary").all():
        summary.click()
        expect(page.locator(".message.focus")).to_be_visible()
    expect(page.locator("main")).to_contain_text(words)
