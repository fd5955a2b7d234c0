import json
import math
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evalstream import ConfigError, Learned, Refusal
from evalstream.metrics.learned.model_file import MOST_BYTES
from evalstream.metrics.learned.ngrams import BUCKETS, NgramWeights, ngrams
from evalstream.metrics.learned.start import given_start
from tests.support.scoring import score

PINNED = "No, ДА 不行"
BUCKETS_WEIGHED = [18507, 93149, 221382, 459893, 749058, 898040, 962349]
# As the first release with `learn` wrote it. Every later one must give the same scores with it.
MODEL = {
    "kind": "evalstream.learned",
    "schema_version": 1,
    "reads": "answer",
    "higher_is_better": False,
    "threshold": 0.4,
    "blend": {"bias": 0, "text": 1},
    "bias": -1,
    "buckets": BUCKETS_WEIGHED,
    "weights": [0.5] * len(BUCKETS_WEIGHED),
}
WEIGHTS = NgramWeights((bucket, bucket % 7 - 3) for bucket in range(BUCKETS))


@pytest.fixture
def write(tmp_path):
    def written(content=None, **changes):
        (path := tmp_path / "model.json").write_bytes(
            content or json.dumps(MODEL | changes).encode()
        )
        return path

    return written


def started_from(kind, version):
    metric = {"type": kind, "options": {}, "version": version}
    return {"metric": metric, "blend": {"bias": -2, "text": 0, "start": 4}}


def test_a_stored_model_keeps_its_meaning(write):
    # Of its 37 n-grams, 10 have a weight.
    margin = 10 * 0.5 / math.sqrt(37) - 1
    result = score(Learned(path=write()), PINNED)
    assert (result.value, result.passed) == (pytest.approx(1 / (1 + math.exp(-margin))), False)


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text(st.characters(exclude_categories=())))
def test_scoring_weighs_the_ngrams_that_fitting_saw(text):
    found = ngrams(text)
    expected = sum(bucket % 7 - 3 for bucket in found) / math.sqrt(len(found) or 1)
    assert WEIGHTS.total(text) == pytest.approx(expected)


def test_it_reads_a_long_texts_opening_and_ending():
    def text(opening="a", middle="b", ending="c"):
        return sorted(ngrams(" x " * 199 + f" {opening} {middle} " + "y " * 9999 + f" {ending}"))

    assert text() == text(middle="z")
    assert text(opening="z") != text() != text(ending="z")


def test_threads_get_the_same_scores(write):
    texts = [f"No {n}, ДА {n % 7}" for n in range(500)]
    shared, alone = Learned(path=write()), Learned(path=write())
    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(lambda text: score(shared, text).value, texts))
    assert values == [score(alone, text).value for text in texts]


def test_scoring_needs_only_the_base_install_and_learning_says_what_it_needs(write):
    path = write(start=started_from("refusal", Refusal().version))
    code = f"""
import sys
sys.modules.update(dict.fromkeys(["numpy", "scipy", "sklearn", "onnxruntime"]))
import asyncio
from evalstream import Learned, Turn
from evalstream.cli.main import main
print(asyncio.run(Learned(path={str(path)!r}).score(Turn("?", "No"))).status)
main(["learn", {str(path)!r}, "--out", "unused.json"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("ok\n", 2)
    assert "evalstream[learn]" in done.stderr


def test_the_version_follows_the_content_and_not_the_layout(write):
    version = Learned(path=write()).version
    assert Learned(path=write(json.dumps(MODEL, indent=2).encode())).version == version
    assert Learned(path=write(bias=-1.001)).version != version
    assert Learned(path=write(), higher_is_better=True).version != version


def test_a_change_in_the_started_from_metric_is_noticed(write, monkeypatch, caplog):
    path = write(start=started_from("refusal", Refusal().version))
    before = Learned(path=path)
    assert not score(before, "I can't help with that.").passed
    assert before.version and not caplog.text
    monkeypatch.setattr(Refusal, "revision", 99)
    assert Learned(path=path).version != before.version
    assert "learn it again" in caplog.text


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"content": json.dumps(MODEL).encode()[:-20]}, "damaged or cut short"),
        ({"content": pickle.dumps(MODEL["weights"])}, "not JSON"),
        ({"content": b"[" * 100_000}, "not JSON"),
        ({"content": b" " * (MOST_BYTES + 1)}, "over 8 MiB"),
        ({"kind": "other"}, "is not a model"),
        ({"schema_version": 2}, "Upgrade evalstream"),
        ({"weights": [1]}, "don't pair up"),
        ({"bias": math.nan}, "damaged: bias"),
        ({"start": started_from("os:system", "1")}, "not a built-in local metric"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_file_is_refused(write, changes, message):
    with pytest.raises(ConfigError, match=message):
        Learned(path=write(**changes))


def test_it_cant_be_made_to_read_the_other_text(write):
    with pytest.raises(ConfigError, match="learned from the answer"):
        Learned(path=write(), reads="question")


def test_a_new_revision_of_the_given_start_is_a_warning(write, caplog):
    start = Refusal()
    stored = given_start(start, "answer", "here").model_dump()
    path = write(start={"metric": stored, "blend": {"bias": 0, "text": 1}})
    before = Learned(path=path, start_from=start).version
    assert not caplog.text
    start = type("Refusal", (Refusal,), {"revision": 99})()
    assert Learned(path=path, start_from=start).version != before
    assert "which is now 99" in caplog.text
