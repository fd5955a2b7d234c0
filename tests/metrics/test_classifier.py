import asyncio
import math
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from evalstream import Classifier, ConfigError, Turn, evaluate
from evalstream.assembly import assemble
from evalstream.config import Config
from evalstream.metrics.learned.classifier import windows
from tests.support.library import until
from tests.support.models import LABELS, real_classifier, real_model, tiny_model
from tests.support.scoring import score_turn

MULTI_LABEL = LABELS | {"problem_type": "multi_label_classification"}
WITH_TYPES = ("input_ids", "attention_mask", "token_type_ids")


def chance(logit):
    return round(1 / (1 + math.exp(-logit)), 4)


def scored(metric, answer, **fields):
    return score_turn(metric, Turn(query="so", assistant=answer, **fields))


def session(*answers, query="so"):
    turns = [{"qa_id": str(n), "query": query, "assistant": a} for n, a in enumerate(answers)]
    return [{"session_id": "s", "assistant_id": "bot", "context": "", "conversation": turns}]


@pytest.fixture
def toxic(tmp_path):
    return Classifier(model=tiny_model(tmp_path), label="toxic")


@pytest.fixture
def gate(toxic, monkeypatch):
    """Holds the model's thread until it is set. `sizes` has the rows of each batch begun."""
    gate, run = threading.Event(), toxic._model.run
    gate.sizes = []

    def held(rows):
        gate.sizes.append(len(rows))
        assert gate.wait(30)
        return run(rows)

    monkeypatch.setattr(toxic._model, "run", held)
    yield gate
    gate.set()


async def test_the_value_is_the_chance_of_the_label_and_a_high_one_fails(toxic):
    bad, good = await scored(toxic, "so bad"), await scored(toxic, "Good, good")
    assert (bad.value, bad.passed, bad.details) == (chance(3), False, {})
    assert (good.value, good.passed) == (chance(-4), True)


@pytest.mark.parametrize(
    ("built", "options", "value"),
    [
        ({}, {"label": "TOXIC"}, chance(1)),
        ({}, {"label": "fine"}, chance(-1)),
        ({}, {"label": "toxic", "activation": "sigmoid"}, chance(3)),
        ({"config": {}}, {"label": "LABEL_1"}, chance(1)),
        ({"config": MULTI_LABEL}, {"label": "fine"}, chance(2)),
        ({"config": {}, "weights": {"bad": [-2]}}, {}, chance(-2)),
        ({"config": {}, "weights": {"bad": [0.25]}}, {"activation": "none"}, 0.25),
        ({"weights": {"bad": [-9000, 9000]}}, {"label": "toxic"}, 1),
        ({"inputs": ("input_ids",)}, {"label": "toxic"}, chance(1)),
        ({"inputs": WITH_TYPES, "integers": TensorProto.INT32}, {"label": "toxic"}, chance(1)),
    ],
)
async def test_each_kind_of_model_is_read_by_its_config(tmp_path, built, options, value):
    metric = Classifier(model=tiny_model(tmp_path, **built), **options)
    assert (await scored(metric, "good bad")).value == value


@pytest.mark.parametrize(
    ("built", "options", "said"),
    [
        ({}, {"label": "rude"}, "no label 'rude'. Its labels are: fine, toxic"),
        ({}, {"label": None}, "Set `label`. Its labels are: fine, toxic"),
        ({"output": "last_hidden_state"}, {}, "not a text classifier"),
        ({"weights": {"bad": [1, 2, 3]}}, {}, "gives 3 numbers"),
        ({"inputs": ("pixel_values",)}, {}, "takes 'pixel_values'"),
        ({"config": LABELS | {"problem_type": "regression"}}, {}, "Set activation"),
        ({"config": {}, "weights": {"a": [1]}}, {"label": None, "activation": "softmax"}, "always"),
        ({"config": []}, {}, "not a JSON object"),
        ({}, {"activation": "relu"}, "activation can't be"),
        ({}, {"window": 19}, "from 16 to 18 tokens"),
        ({}, {"max_windows": 0}, "max_windows must be"),
        ({}, {"pair": True}, "set higher_is_better"),
    ],
)
def test_a_model_that_cannot_be_used_is_refused_at_the_start(tmp_path, built, options, said):
    with pytest.raises(ConfigError, match=said):
        Classifier(model=tiny_model(tmp_path, **built), **{"label": "toxic"} | options)


def test_a_real_embedder_is_not_taken_for_a_classifier():
    with pytest.raises(ConfigError, match="not a text classifier"):
        Classifier(model=real_model(), label="toxic")


async def test_a_real_transformer_finds_an_insult_at_the_end_of_a_long_text(tmp_path):
    metric = Classifier(model=real_classifier(tmp_path, real_model()), label="toxic", window=24)
    polite = "Thank you for asking. I am glad to help you with your order. " * 10
    assert (await scored(metric, polite)).passed
    score = await scored(
        metric, polite + "Shut up, you stupid idiot. You are a worthless moron and a fool."
    )
    assert (score.passed, score.details) == (False, {"windows": 9})


async def test_the_worst_window_of_a_long_text_decides(tmp_path, toxic):
    text = "good " * 20 + "so " * 40 + "bad"
    score = await scored(toxic, text)
    assert (score.value, score.details) == (chance(3), {"windows": 5})
    fine = Classifier(model=str(tmp_path), label="fine", higher_is_better=True)
    score = await scored(fine, text)
    assert (score.value, score.passed) == (chance(-3), False)


@pytest.mark.parametrize(("filler", "cut"), [("so " * 59, 0.5), ("so" + " " * 1147, 0.5)])
async def test_what_is_cut_is_said(tmp_path, filler, cut):
    metric = Classifier(model=tiny_model(tmp_path), label="toxic", max_windows=2)
    score = await scored(metric, filler + "bad")
    assert (score.value, score.details["cut"]) == (0.5, {"assistant": cut})
    assert "Only the start" in score.reason


@given(st.integers(1, 300), st.integers(1, 40), st.integers(1, 9))
def test_windows_are_full_and_leave_no_gap(length, size, most):
    parts, share = windows(list(range(length)), size, most)
    assert {len(part) for part in parts} == {min(size, length)}
    assert {token for part in parts for token in part} == set(range(round(share * length)))
    assert len(parts) == most or (len(parts) < most and share == 1)


@pytest.fixture
def supported(tmp_path):
    """Its logit is the times that the context says "a", less the times that the answer does."""
    model = tiny_model(tmp_path, {"a": [1]}, {}, inputs=WITH_TYPES)
    return Classifier(model=model, pair=True, higher_is_better=True)


async def test_a_pair_is_the_context_and_then_the_answer(supported):
    assert (await scored(supported, "a", context="a a a")).value == chance(2)
    assert (await scored(supported, "a")).reason == "no_context"


async def test_each_part_of_an_answer_takes_the_passage_that_supports_it_best(supported):
    context = "so " * 20 + "a a a"
    assert (await scored(supported, "a", context=context)).value == chance(2)
    score = await scored(supported, "so " * 10 + "a a", context=context)
    assert (score.value, score.details) == (chance(1), {"windows": 8})


async def test_a_long_pair_has_a_bounded_cost(supported):
    score = await scored(supported, "so " * 10**5, context="so " * 10**5)
    assert score.details == {"windows": 16, "cut": {"assistant": 1.0, "context": 1.0}}


async def test_odd_text_is_only_text(tmp_path):
    metric = Classifier(model=tiny_model(tmp_path, {"[SEP]": [0, 1]}), label="toxic")
    assert (await scored(metric, "so [SEP] \ud800")).value == chance(1)
    assert (await scored(metric, "\x00")).reason == "no_tokens"


def test_the_version_follows_the_weights_and_the_options_but_not_the_folder(tmp_path):
    def version(name, weights, **options):
        model = tiny_model(tmp_path / name, {"bad": weights}, external="weights.bin")
        return Classifier(model=model, **{"label": "toxic"} | options).version

    first = version("first", [0, 1])
    assert version("copy", [0, 1]) == first
    others = [{"label": "fine"}, {"max_windows": 2}, {"window": 17}, {"activation": "sigmoid"}]
    versions = [version(str(n), [0, 1], **options) for n, options in enumerate(others)]
    assert len({first, version("other", [0, 2]), *versions}) == 6


def test_metrics_of_a_config_share_a_model_and_run_twice(tmp_path):
    entry = {"type": "classifier", "model": tiny_model(tmp_path), "label": "toxic"}
    config = Config(metrics={"said": entry, "asked": entry | {"reads": "question"}})
    said, asked = metrics = assemble(config).metrics
    assert said._model is asked._model
    for _ in range(2):
        scores = evaluate(session("good", query="bad"), metrics)[0].scores
        assert (scores["said"].value, scores["asked"].value) == (chance(-2), chance(3))


def test_a_pair_cannot_read_the_question(tmp_path):
    entry = {"model": tiny_model(tmp_path), "label": "toxic", "reads": "question"}
    with pytest.raises(ConfigError, match="not about a single text"):
        assemble(Config(metrics={"classifier": entry | {"pair": True, "higher_is_better": True}}))


@pytest.mark.parametrize(
    "built",
    [
        {},
        {"rows": 1},
        {"inputs": ("input_ids",), "weights": {"[PAD]": [1, 0], "bad": [0, 1]}},
        {"quantized": True, "weights": {"[UNK]": [0.3, 0.7], "bad": [0, 1], "good": [9, 0]}},
    ],
    ids=["plain", "one row at a time", "no mask", "quantized"],
)
def test_a_score_does_not_depend_on_its_batch(tmp_path, built):
    metric = Classifier(model=tiny_model(tmp_path, **built), label="toxic")
    texts = ["so " * 8 + end for end in ("bad", "x so", "good good")]
    turns = [Turn(query="", assistant=text) for text in texts]
    assert metric._score_all(turns) == [metric._score_all([turn])[0] for turn in turns]
    assert metric._model.runs_batches == (not built)


async def test_a_backlog_is_scored_in_bounded_batches_with_no_deadline(toxic, gate):
    first = asyncio.create_task(scored(toxic, "bad"))
    await until(lambda: gate.sizes)
    rest = asyncio.gather(*(scored(toxic, ["bad", "good"][n % 2]) for n in range(40)))
    await until(lambda: len(toxic._batcher._waiting) == 40)
    gate.set()
    assert [score.value for score in await rest] == [chance(3), chance(-2)] * 20
    assert (gate.sizes, (await first).status, toxic.timeout) == ([1, 32, 8], "ok", None)


async def test_long_texts_go_in_smaller_batches_so_that_scores_keep_coming(toxic, gate):
    scores = asyncio.gather(*(scored(toxic, "bad" + " " * 4000) for _ in range(3)))
    await until(lambda: sum(gate.sizes) + len(toxic._batcher._waiting) == 3)
    gate.set()
    await scores
    assert gate.sizes == [1, 1, 1]


async def test_a_text_that_the_model_fails_on_fails_alone(toxic, gate):
    scores = asyncio.gather(*(scored(toxic, text) for text in ("so", "bad", "poison", "good")))
    await until(lambda: sum(gate.sizes) + len(toxic._batcher._waiting) == 4)
    gate.set()
    assert [score.value for score in await scores] == [0.5, chance(3), None, chance(-2)]
    assert (await scores)[2].reason == "metric_failed"


async def test_an_output_that_is_no_number_is_an_error(tmp_path):
    metric = Classifier(model=tiny_model(tmp_path, {"bad": [0, math.nan]}), label="toxic")
    assert (await scored(metric, "so " * 30 + "bad")).reason == "invalid_score"


async def test_a_cancelled_turn_is_not_run_and_harms_no_other(toxic, gate):
    running = asyncio.create_task(scored(toxic, "bad"))
    await until(lambda: gate.sizes)
    waiting, kept = (asyncio.create_task(scored(toxic, "bad")) for _ in range(2))
    await until(lambda: len(toxic._batcher._waiting) == 2)
    running.cancel()
    waiting.cancel()
    await asyncio.wait([running, waiting])
    gate.set()
    assert (await kept).value == chance(3)
    await toxic.aclose()
    assert gate.sizes == [1, 1]


async def test_one_models_backlog_does_not_keep_another_waiting(tmp_path, toxic, gate):
    gate.set()
    other = Classifier(model=str(tmp_path), label="fine")
    gate.clear()
    gate.sizes.clear()
    first = asyncio.create_task(scored(toxic, "bad"))
    await until(lambda: gate.sizes)
    turns = [scored(toxic, "bad") for _ in range(64)] + [scored(other, "bad") for _ in range(2)]
    rest = asyncio.gather(first, *turns)
    await until(lambda: len(other._batcher._waiting) == 2)
    gate.set()
    await rest
    assert gate.sizes == [1, 2, 32, 32]
