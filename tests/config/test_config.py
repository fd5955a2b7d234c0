import re
from importlib.resources import files

import pytest

from evalstream import BayesianMode, ConfigError, Metric, Score
from evalstream.assembly import assemble
from evalstream.config import load_config

HERE = "tests.config.test_config"
SECRET = "hunter2-very-secret"


@pytest.fixture
def load(tmp_path):
    def load(text="", **environment):
        path = tmp_path / "evalstream.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, environment)

    return load


class Mine(Metric):
    def __init__(self, longest: int):
        self.longest = longest

    async def score(self, turn):
        return Score.ok(1)


class Echo:
    def __init__(self, prefix: str = ""):
        self.prefix = prefix

    async def run_batch(self, batch, session_id, **known):
        return batch, True, 0.0


async def shout(query):
    return query.upper()


def test_the_defaults(load):
    config = load()
    assert list(config.metrics) == ["empty", "refusal", "groundedness", "correctness", "pii"]
    assert [entry.topic for entry in config.inputs] == ["evalstream.batches", "evalstream.sessions"]
    assert (config.http.host, config.http.port) == ("127.0.0.1", 6066)
    assert (config.limits.in_flight, config.limits.window) == (2000, 100_000)


def test_the_template_adds_metrics_and_inputs_to_the_defaults_and_each_of_its_options_works(load):
    template = files("evalstream.config").joinpath("template.yaml").read_text()
    written, defaults = load(template).model_dump(), load().model_dump()
    assert [written["inputs"].pop()["format"] for _ in range(2)] == ["feedback", "trace"]
    added = written.pop("metrics").keys() ^ defaults.pop("metrics").keys()
    assert (written, added) == (defaults, {"abstention", "secrets", "prompt_leak", "broken"})
    everything = re.sub(r"(?m)^( *)#> ", r"\1", template)
    assembly = assemble(load(everything, KAFKA_PASSWORD="p", JUDGE_KEY="k"))
    assert (len(assembly.metrics), len(assembly.runners), len(assembly.judges)) == (11, 2, 1)


def test_the_environment_overrides_any_key(load):
    config = load(
        "kafka: {group_id: file}",
        EVALSTREAM_KAFKA__GROUP_ID="007",
        EVALSTREAM_LIMITS__IN_FLIGHT="5",
        EVALSTREAM_INPUTS__1__TOPIC="chats",
        EVALSTREAM_TELEMETRY__LABELS='["tenant"]',
        EVALSTREAM_METRICS__REFUSAL__THRESHOLD="0.9",
        EVALSTREAM_REDACT="true",
        EVALSTREAM_PORT="tcp://set-by-kubernetes:6066",
    )
    assert (config.kafka.group_id, config.limits.in_flight, config.redact) == ("007", 5, True)
    assert [entry.topic for entry in config.inputs] == ["evalstream.batches", "chats"]
    assert config.telemetry.labels == ["tenant"]
    assert [metric.threshold for metric in assemble(config).metrics][1] == 0.9
    assert len(config.metrics) == 5


def test_variables_are_filled_in_as_text(load):
    config = load('kafka: {group_id: "${A}-${B:-b}-$${C}"}', A="x: [y")
    assert config.kafka.group_id == "x: [y-b-${C}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_is_read(load, encoding):
    assert load("kafka:\r\n  group_id: é\r\nhttp:\r\n".encode(encoding)).kafka.group_id == "é"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("kafak: {}", "unknown key 'kafak'. Did you mean 'kafka'?"),
        ("kafka: {group: x}", "unknown key 'kafka.group'. Did you mean 'group_id'?"),
        ("inputs: [{topic: a, runer: x}]", "Did you mean 'runner'?"),
        ("judges: {big: {modle: x}}", "Did you mean 'model'?"),
        ("limits: {in_flight: many}", "limits.in_flight: Input should be a valid integer"),
        ("limits: {in_flight: 0}", "limits.in_flight: Input should be greater than 0"),
        ("kafka: localhost", "kafka: must hold keys and values"),
        ("a: 1\n b: 2", "line 2: not valid YAML"),
        ("http: {}\nhttp: {}", "line 2: not valid YAML: the key 'http' appears twice"),
        ("judge: {api_key: ${KEY}}", "in quotes"),
        ("- 1", "must hold keys"),
        ("a: &a [*a]", "holds itself"),
        (b"kafka: \xff", "not valid YAML"),
        ('judge: {api_key: "${UNSET}"}', "judge.api_key needs the environment variable UNSET"),
        ("inputs: [{topic: 'a b'}]", "a topic's name has"),
        ("inputs: [{topic: evalstream.results}]", "named twice"),
        ("inputs: [{topic: a, runner: x}]", "no runner 'x'"),
        ("metrics: {}", "at least 1"),
        ("metrics: {refusl: {}}", "Did you mean 'refusal'?"),
        (
            "metrics: {refusal: {treshold: 1}}",
            "metrics.refusal: unknown option 'treshold'. Did you mean 'threshold'?",
        ),
        (
            "metrics: {refusal: {threshold: high}}",
            "metrics.refusal.threshold: Input should be a valid number",
        ),
        ("metrics: {refusal: {sample: 10}}", "metrics.refusal: sample must be from 0 to 1"),
        ("metrics: {refusal: {statistical_mode: magic}}", "must be frequentist, bayesian"),
        ("metrics: {context: {}}", "metrics.context needs a judge"),
        ("metrics: {context: {judge: big}}", "no 'big' in judges"),
        ("metrics: {x: {type: 'no.such:Thing'}}", "metrics.x: Can't load 'no.such:Thing'"),
        ("metrics: {x: {type: 'json:loads'}}", "not a subclass of Metric"),
        (f"metrics: {{x: {{type: '{HERE}:Mine'}}}}", "longest"),
        ("runners: {a: {type: res}}", "Did you mean 'rest'?"),
        ("runners: {a: {type: mock, sample: 0.1}}", "needs `shadow: true`"),
        ("runners: {a: {type: rest, base_ur: x}}", "Did you mean 'base_url'?"),
        ("runners: {a: {type: 'json:loads'}}", "neither a class nor an async function"),
        ("telemetry: {labels: [metric]}", "can't be a label"),
    ],
)
def test_a_mistake_is_named(load, text, words):
    with pytest.raises(ConfigError) as error:
        assemble(load(text))
    assert words in str(error.value)


def test_a_mistake_in_the_environment_names_the_variable(load):
    with pytest.raises(ConfigError, match=r"EVALSTREAM_KAFKA__GROUP: unknown key.*group_id"):
        load(EVALSTREAM_KAFKA__GROUP="x")


@pytest.mark.parametrize(
    "text",
    [
        f"judge: {{api_key: [{SECRET}]}}",
        f"judge: {{apikey: {SECRET}}}",
        f"judge: {{api_key: '{SECRET}}}",
        f"runners: {{a: {{type: rest, base_url: 'http://localhost', api_key: [{SECRET}]}}}}",
        f"runners: {{a: {{type: rest, base_url: 'ftp://me:{SECRET}@localhost'}}}}",
    ],
)
def test_an_error_never_shows_a_secret(load, text):
    with pytest.raises(ConfigError) as error:
        assemble(load(text))
    assert SECRET not in str(error.value)


def test_a_config_never_shows_a_secret(load):
    config = load(
        f"judge: {{api_key: {SECRET}}}\nrunners: {{a: {{type: rest, api_key: {SECRET}}}}}"
    )
    assert SECRET not in f"{config} {config!r}"


def test_users_classes_get_their_options_and_the_common_ones(load):
    config = load(
        f"""
        metrics:
          mine: {{type: "{HERE}:Mine", longest: "12", threshold: 0.9, statistical_mode: bayesian}}
        runners:
          echo: {{type: "{HERE}:Echo", prefix: 7, timeout: 3}}
          shout: {{type: "{HERE}:shout", concurrency: 2}}
        """
    )
    assembly = assemble(config)
    (mine,) = assembly.metrics
    assert (mine.name, mine.longest, mine.threshold) == ("mine", 12, 0.9)
    assert mine.statistical_mode == BayesianMode()
    assert assembly.runners["echo"].runner.prefix == "7"
    assert assembly.runners["shout"].name == "shout"


def test_metrics_share_a_judge_unless_they_name_their_own(load):
    text = """
    judge: {model: small}
    judges: {big: {model: large}}
    metrics: {context: {}, relevance: {}, toxicity: {judge: big}}
    """
    context, relevance, toxicity = assemble(load(text)).metrics
    assert context.judge is relevance.judge
    assert (context.judge.name, toxicity.judge.name) == ("small", "large")


def test_each_pattern_has_its_own_rule(load):
    for text, rule in {
        "ui: {user_header: X_User}": "a header's name",
        "exports: {a: {type: langfuse, environment: Production}}": "an environment's name",
        "exports: {a: {type: topic, topic: a b}}": "a topic's name",
    }.items():
        with pytest.raises(ConfigError, match=rule):
            load(text)


def test_an_exports_header_from_the_environment_has_dashes(load):
    text = "exports: {my_own: {type: otlp, endpoint: 'http://127.0.0.1:1'}}"
    config = load(text, EVALSTREAM_EXPORTS__MY_OWN__HEADERS__X_API_KEY="k")
    assert list(config.exports["my_own"].headers) == ["x-api-key"]
