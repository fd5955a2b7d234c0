"""Where a model comes from: a folder, a hub, or the hub's cache."""

import subprocess
import sys

import pytest
import yaml

from evalstream import Classifier, ConfigError
from evalstream.metrics.learned.onnx_files import find
from tests.support.cli import evalstream, read_lines, write_lines
from tests.support.models import hub, tiny_model

TOKEN = "hf_notToBePrinted"


@pytest.mark.parametrize("graph", ["model.onnx", "onnx/model.onnx", "onnx/only.onnx"])
def test_the_graph_is_found_from_its_folder_or_named(tmp_path, graph):
    tiny_model(tmp_path, graph=graph)
    for files in (find(str(tmp_path)), find(str(tmp_path / graph))):
        assert (files.graph, files.tokenizer) == (tmp_path / graph, tmp_path / "tokenizer.json")


def test_among_variants_only_the_plain_one_is_chosen_unasked(tmp_path):
    for name in ("model_int8", "model_fp16"):
        tiny_model(tmp_path, graph=f"onnx/{name}.onnx")
    with pytest.raises(ConfigError, match=r"/onnx/model_fp16.onnx, /onnx/model_int8.onnx"):
        find(str(tmp_path))
    assert find(tiny_model(tmp_path, graph="onnx/model.onnx")).graph.name == "model.onnx"


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("model.onnx", None, "has no .onnx file"),
        ("model.onnx", "", "can't be loaded"),
        ("model.onnx", "version https://git-lfs", "can't be loaded"),
        ("weights.bin", None, "can't be loaded"),
        ("tokenizer.json", None, "has no tokenizer.json"),
        ("tokenizer.json", "{", "can't be loaded"),
        ("config.json", "{", "config.json of the model .* can't be read"),
    ],
)
def test_a_missing_or_broken_file_is_a_config_error(tmp_path, file, content, said):
    model = tiny_model(tmp_path, external="weights.bin")
    (tmp_path / file).unlink()
    if content is not None:
        (tmp_path / file).write_text(content)
    with pytest.raises(ConfigError, match=said):
        Classifier(model=model, label="toxic")


@pytest.mark.parametrize("name", ["", "./missing", "/missing/model.onnx", "two words"])
def test_a_missing_path_is_not_asked_of_the_hub(name):
    with pytest.raises(ConfigError, match="not a hub name"):
        find(name)


@pytest.fixture
def served(tmp_path):
    main, old = tmp_path / "main", tmp_path / "old"
    tiny_model(main, graph="onnx/model.onnx", external="weights.bin")
    tiny_model(main, {"bad": [0, 1]}, graph="onnx/model_small.onnx")
    tiny_model(old, {"bad": [0, 2]})
    for name in ("modeling.py", "pytorch_model.bin"):
        (main / name).write_text("never fetched")
    with hub({"main": main, "v1": old}) as server:
        yield server


@pytest.fixture
def run(served, tmp_path):
    """`evalstream evaluate`, with a classifier of each name."""

    def run(*models, **environment):
        entry = {"type": "classifier", "label": "toxic"}
        metrics = {f"m{n}": entry | {"model": model} for n, model in enumerate(models)}
        (tmp_path / "evalstream.yaml").write_text(yaml.safe_dump({"metrics": metrics}))
        turns = write_lines(tmp_path / "turns.jsonl", [{"query": "so", "assistant": "bad"}])
        home = {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache/hub")}
        environment |= home | {"HF_ENDPOINT": served.url, "HF_TOKEN": TOKEN}
        done = evalstream("evaluate", turns, "--out", "-", cwd=tmp_path, **environment)
        assert TOKEN not in done.stdout + done.stderr
        return done

    return run


def test_a_hub_model_is_fetched_without_its_code_and_then_needs_no_hub(served, run):
    def values(**environment):
        done = run("acme/tiny", "acme/tiny@v1", "acme/tiny/onnx/model_small.onnx", **environment)
        assert done.returncode == 0, done.stderr
        return [score["value"] for score in read_lines(done.stdout)[0]["scores"].values()]

    assert values() == [0.9526, 0.8808, 0.7311]
    assert "onnx/weights.bin" in served.fetched
    assert not served.fetched & {"modeling.py", "pytorch_model.bin"}
    served.status = 503
    assert values() == values(HF_HUB_OFFLINE="1") == [0.9526, 0.8808, 0.7311]


@pytest.mark.parametrize(
    ("model", "status", "said"),
    [
        ("acme/other", None, "no such model or revision (HTTP 404)"),
        ("acme/tiny/big.onnx", None, "has no big.onnx"),
        ("acme/tiny", 401, "set HF_TOKEN"),
        ("acme/tiny", 503, "can't be reached (HTTP 503), and the model acme/tiny is not in"),
    ],
)
def test_what_the_hub_does_not_give_is_a_config_error(served, run, model, status, said):
    served.status = status
    done = run(model)
    assert done.returncode == 2
    assert said in " ".join(done.stderr.split())


def test_without_the_extra_the_metrics_are_listed_and_a_model_says_what_to_install():
    code = """
import sys
sys.modules.update(dict.fromkeys("numpy onnxruntime tokenizers huggingface_hub sklearn".split()))
from evalstream import *
from evalstream.cli.main import main
from evalstream.metrics.learned.embedder import Embedder
main(["metrics"], standalone_mode=False)
for build in (Classifier, Embedder):
    try:
        build(model="acme/tiny")
    except ConfigError as error:
        print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "  classifier " in done.stdout, done.stderr
    assert done.stdout.count("pip install 'evalstream[learn]'") == 2
