import asyncio

import numpy as np
import pytest

from evalstream.errors import ConfigError
from evalstream.metrics.learned.embedder import Embedder
from tests.support.models import REAL_EMBEDDER, real_model, tiny_model, write_json

VECTORS = {"[CLS]": [1, 0], "[SEP]": [0, 1], "good": [2, 0], "bad": [0, 3]}


def embedder(folder, pooling=None, weights=VECTORS):
    if pooling:
        write_json(folder / "1_Pooling/config.json", pooling)
    return Embedder(tiny_model(folder, weights, output="last_hidden_state"))


@pytest.mark.parametrize(
    ("pooling", "direction"),
    [
        (None, [3, 4]),
        ({"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, [1, 0]),
        ({"pooling_mode_max_tokens": True}, [2, 3]),
        ({"pooling_mode_weightedmean_tokens": True}, [5, 13]),
        ({"pooling_mode": "lasttoken"}, [0, 1]),
    ],
)
def test_it_pools_as_the_models_config_says(tmp_path, pooling, direction):
    [vector] = embedder(tmp_path, pooling).embed_all(["good bad"])
    assert vector == pytest.approx(direction / np.linalg.norm(direction))


def test_it_reads_the_start_of_a_long_text(tmp_path):
    long, start = embedder(tmp_path).embed_all(["good " * 16 + "bad " * 10**5, "good " * 16])
    assert (long == start).all()


def test_it_takes_any_number_of_texts(tmp_path):
    model = embedder(tmp_path)
    assert model.embed_all([]).shape == (0, 2)
    texts = ["good", "", "bad bad"]
    assert (model.embed_all(texts * 100) == np.tile(model.embed_all(texts), (100, 1))).all()


def test_what_is_no_embedder_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="not an embedder"):
        Embedder(tiny_model(tmp_path))
    with pytest.raises(ConfigError, match="pools by cls and max"):
        embedder(tmp_path, {"pooling_mode": ["cls", "max"]})


def test_the_fingerprint_follows_what_decides_a_vector(tmp_path):
    first = embedder(tmp_path / "first").fingerprint
    assert embedder(tmp_path / "copy").fingerprint == first
    assert embedder(tmp_path / "pooled", {"pooling_mode": "cls"}).fingerprint != first
    assert embedder(tmp_path / "trained", weights={"good": [1, 1]}).fingerprint != first
    tokenizer = tmp_path / "copy/tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"lowercase": true', '"lowercase": false'))
    assert Embedder(str(tmp_path / "copy")).fingerprint != first


@pytest.mark.parametrize("file", ["", "/onnx/model_quantized.onnx"])
def test_a_real_model_finds_meaning_whatever_else_is_in_the_batch(file):
    model = Embedder(real_model(REAL_EMBEDDER + file))
    texts = ["My cat is asleep now.", "The kitten is taking a nap.", "Taxes are due in April."]
    cat, kitten, taxes = together = model.embed_all(texts)
    assert cat @ kitten > 0.5 > 0.2 > cat @ taxes

    async def one_by_one():
        vectors = [await model.embed(text) for text in texts]
        await model.aclose()
        return np.array(vectors)

    for _ in range(2):
        assert asyncio.run(one_by_one()) == pytest.approx(together, abs=1e-5)
    assert model._model.runs_batches == (not file)
