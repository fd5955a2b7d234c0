"""Trained models in a real worker."""

from tests.support.cli import evalstream, read_lines, write_lines
from tests.support.labels import labelled
from tests.support.models import tiny_model
from tests.support.workers import Pipeline, turn


def test_a_worker_scores_as_evaluate_does_and_outlives_a_failing_model(embedded_broker, tmp_path):
    rows = write_lines(tmp_path / "rows.jsonl", labelled())
    embedder = tiny_model(tmp_path / "embedder", output="last_hidden_state")
    metrics = {
        "toxic": {"type": "classifier", "model": tiny_model(tmp_path / "c"), "label": "toxic"}
    }
    for name, options in (
        ("ngrams", ["--start-from", "refusal"]),
        ("vectors", ["--embedder", embedder]),
    ):
        path = str(tmp_path / f"{name}.json")
        assert evalstream("learn", rows, "--out", path, *options).returncode == 0
        metrics[name] = {"type": "learned", "path": path}
    answers = [
        "Not my department, bad luck.",
        "Your parcel arrives soon.",
        "poison",
        "so " * 50_000,
    ]
    turns = [turn(number, f"s{number}", answer) for number, answer in enumerate(answers)]
    with Pipeline(embedded_broker, tmp_path, metrics=metrics) as pipeline:
        worker = pipeline.start()
        pipeline.send(turns)
        results = pipeline.wait_for_results(len(turns))
        assert worker.stop() == 0
    live = {r.qa_id: r.model_dump(mode="json")["scores"] for r in results if r.kind == "turn"}
    assert [live[qa_id]["ngrams"]["passed"] for qa_id in "01"] == [False, True]
    assert [live["2"][name]["status"] for name in ("ngrams", "vectors", "toxic")] == [
        "ok",
        "error",
        "error",
    ]
    traffic = write_lines(tmp_path / "traffic.jsonl", turns)
    done = evalstream("evaluate", traffic, "-c", pipeline.path, "--out", "-")
    assert live == {r["qa_id"]: r["scores"] for r in read_lines(done.stdout) if r["kind"] == "turn"}
