import json

from click.testing import CliRunner

from evalstream.cli.main import main
from evalstream.metrics.catalog import DEFAULT_METRICS, METRICS


def metrics(*arguments):
    return CliRunner().invoke(main, ["metrics", *arguments], catch_exceptions=False)


def test_it_lists_every_metric_with_a_description_of_its_own():
    listed = json.loads(metrics("--json").stdout)
    assert [metric["name"] for metric in listed] == list(METRICS)
    assert len({metric["description"] for metric in listed}) == len(METRICS)
    assert {metric["name"] for metric in listed if metric["default"]} == set(DEFAULT_METRICS)


def test_it_says_what_each_needs():
    text = metrics("correctness", "tool_correctness", "toxicity").stdout
    assert "Needs text, reference. Passes from 0.5. Options: separator." in text
    assert "Needs answer, expected_tools." in text
    assert "a judge. Passes under" in text
    assert "groundedness" not in text


def test_an_unknown_name_is_a_wrong_call():
    result = metrics("grounded")
    assert result.exit_code == 2
    assert "Did you mean 'groundedness'" in result.stderr


def test_trained_metrics_stand_apart_and_name_their_extra():
    local, trained = metrics("learned", "empty", "classifier").stdout.split("by a trained model:")
    assert "empty" in local and "[learn]" not in local
    assert trained.count("evalstream[learn]") == 2
