import pytest

from evalstream.errors import ConfigError
from evalstream.metrics.local.tool_correctness import ToolCorrectness
from evalstream.model.result import Score
from evalstream.model.statistics import BayesianMode
from evalstream.model.turn import Turn
from tests.support.scoring import score

FIND = ("find_order", {"order": "A7"})
FIND_OTHER = ("find_order", {"order": "B9"})
REFUND = ("refund", {"order": "A7", "amount": 20})
EMAIL = ("email", {})
PARTS = ("tool_selection_correct", "parameter_accuracy", "sequence_correct", "result_utilization")


def calls(tools, steps=True):
    return [
        {"tool_name": name, "parameters": parameters} | ({"step": step} if steps else {})
        for step, (name, parameters) in enumerate(tools, 1)
    ]


def graded(used, expected, *, uses=True, ordered=True, steps=True, **options):
    flag = {} if uses is None else {"final_answer_uses_tools": uses}
    return score(
        ToolCorrectness(**options),
        "Done.",
        agentic={"tools_used": calls(used, steps), **flag},
        ground_truth_agentic={
            "expected_tools": calls(expected, steps),
            "tool_sequence_matters": ordered,
        },
    )


async def session(values, **options):
    scores = [Score.error("timeout") if value is None else Score.ok(value) for value in values]
    turns = [Turn(query="q", assistant="a") for _ in values]
    return await ToolCorrectness(**options).score_session(turns, scores)


@pytest.mark.parametrize(
    ("used", "expected", "given", "parts"),
    [
        ([FIND, REFUND], [FIND, REFUND], {}, (1, 1, 1, 1)),
        ([FIND], [FIND, REFUND], {}, (0.5, 0.5, 0.5, 1)),
        ([FIND, REFUND, EMAIL], [FIND, REFUND], {}, (2 / 3, 1, 1, 1)),
        ([FIND, EMAIL], [FIND, REFUND], {}, (1 / 3, 0.5, 0.5, 1)),
        ([EMAIL], [FIND], {}, (0, 0, 0, 1)),
        ([FIND, ("refund", {"order": "A7", "amount": 99})], [FIND, REFUND], {}, (1, 0.75, 1, 1)),
        ([("find_order", {"order": "A7", "fast": True})], [FIND], {}, (1, 0.5, 1, 1)),
        ([REFUND, FIND], [FIND, REFUND], {}, (1, 1, 0, 1)),
        ([REFUND, FIND], [FIND, REFUND], {"ordered": False}, (1, 1, 1, 1)),
        ([FIND], [FIND], {"uses": False}, (1, 1, 1, 0)),
        ([FIND], [FIND], {"uses": None}, (1, 1, 1, 0)),
        # Where Fair Forge is wrong or gives no score.
        ([FIND, FIND_OTHER], [FIND, FIND_OTHER], {}, (1, 1, 1, 1)),
        ([FIND_OTHER, FIND], [FIND, FIND_OTHER], {"ordered": False}, (1, 1, 1, 1)),
        ([FIND], [FIND, FIND_OTHER], {}, (1, 0.5, 0.5, 1)),
        ([REFUND, FIND], [FIND, REFUND], {"steps": False}, (1, 1, 0, 1)),
        ([], [FIND], {}, (0, 0, 0, 0)),
        ([], [], {}, (1, 1, 1, 1)),
        ([FIND], [], {}, (0, 0, 0, 0)),
        ([("find_order", "{broken")], [FIND], {}, (1, 0, 1, 1)),
    ],
)
def test_the_four_parts_and_their_mean(used, expected, given, parts):
    result = graded(used, expected, **given)
    assert result.details == pytest.approx(dict(zip(PARTS, parts, strict=True)))
    assert result.value == pytest.approx(sum(parts) / 4)
    assert result.passed == (sum(parts) == 4)


def weighted(*weights):
    return dict(zip(("selection", "parameters", "sequence", "utilization"), weights, strict=True))


def test_weights_are_applied_and_normalised():
    assert (
        graded([FIND], [FIND, REFUND], tool_weights=weighted(0.5, 0.25, 0.125, 0.125)).value
        == 0.5625
    )
    assert graded([FIND], [FIND], tool_weights=weighted(0.4, 0.3, 0.2, 0.1)).value == 1
    assert graded([FIND], [FIND], tool_weights=weighted(1, 1, 1, 1)).value == 1
    assert graded([FIND], [FIND], uses=None, tool_weights={"utilization": 0}).passed


@pytest.mark.parametrize(
    "options",
    [{"k": 0}, {"tool_weights": {"order": 1}}, {"tool_weights": {"sequence": -1}},
     {"tool_weights": weighted(0, 0, 0, 0)}],
)  # fmt: skip
def test_bad_options_are_a_config_error(options):
    with pytest.raises(ConfigError):
        ToolCorrectness(**options)


def test_a_turn_that_is_only_a_tool_call_is_scored():
    result = score(
        ToolCorrectness(tool_weights={"utilization": 0}),
        "",
        agentic={"tools_used": calls([FIND], steps=False)},
        ground_truth_agentic={"expected_tools": calls([FIND])},
    )
    assert result.passed


@pytest.mark.parametrize(
    ("truth", "code"),
    [({}, "no_expected_tools"), ({"expected_tools": ["refund"]}, "invalid_expected_tools")],
)
def test_without_usable_expectations_it_skips(truth, code):
    assert score(ToolCorrectness(), "Done.", ground_truth_agentic=truth).reason == code


@pytest.mark.parametrize(
    ("turns", "right", "k", "at_k", "pow_k"),
    [
        (10, 3, 1, 0.3, 0.3),
        (10, 3, 3, 0.657, 0.027),
        (10, 0, 3, 0, 0),
        (10, 10, 3, 1, 1),
        (4, 2, 2, 0.75, 0.25),
        (3, 1, 5, 0.868312757201646, 0.004115226337448558),
        (5, 4, 10, 0.9999998976, 0.1073741824),
        (1, 1, 1, 1, 1),
    ],
)
async def test_pass_at_k_and_pass_pow_k(turns, right, k, at_k, pow_k):
    result = await session([1] * right + [0] * (turns - right), k=k)
    assert result.value == pytest.approx(right / turns)
    assert result.details == pytest.approx(
        {"scored": turns, "correct": right, "k": k, "pass_at_k": at_k, "pass_pow_k": pow_k}
    )


async def test_a_turn_at_the_threshold_is_right():
    details = (await session([0.7, 0.69, 1, 0.2], threshold=0.7)).details
    assert (details["correct"], details["pass_at_k"], details["pass_pow_k"]) == (2, 0.875, 0.125)


async def test_a_failed_score_is_not_a_wrong_turn():
    assert (await session([1, None])).details["pass_pow_k"] == 1
    assert (await session([None])).status == "error"
    assert (await session([])).status == "skipped"


@pytest.mark.parametrize(
    ("turns", "right", "estimate"),
    [
        (10, 0, (0.082, 0.002, 0.278)),
        (10, 3, (0.333, 0.108, 0.605)),
        (10, 10, (0.918, 0.722, 0.998)),
        (1, 1, (0.669, 0.172, 0.987)),
    ],
)
async def test_bayesian_mode_gives_intervals(turns, right, estimate):
    values = [1] * right + [0] * (turns - right)
    details = (await session(values, k=1, statistical_mode=BayesianMode())).details
    found = [details[f"pass_at_k{end}"] for end in ("", "_ci_low", "_ci_high")]
    assert found == pytest.approx(estimate, abs=0.02)
