"""The config file's keys."""

import hashlib
import re
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator

from evalstream.config.exports import ExportConfig
from evalstream.config.patterns import TOPIC
from evalstream.config.servers import ReceiveConfig, UiConfig
from evalstream.errors import suggest
from evalstream.formats.settings import FEEDBACK, TRACE, ReadOptions, SizeLimits
from evalstream.kafka.settings import KafkaConfig, RegistryConfig
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.catalog import DEFAULT_METRICS
from evalstream.model.conversation import IterationLevel
from evalstream.model.settings import InputOptions, Settings, WorkLimits
from evalstream.telemetry.settings import HttpConfig, TelemetryConfig


def own_topic(group: str, topic: str, kind: Literal["changelog", "turns", "refused"]) -> str:
    """The name of a topic that a group keeps for one of its inputs or exports."""
    name = f"{group}-{topic}"
    legal = re.sub(r"[^a-zA-Z0-9._-]", "_", name)
    if legal != name or len(name) > 239:
        # A group's name may be any text, and a topic's only 249 of those characters.
        legal = f"{legal[:230]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return f"{legal}-{kind}"


class InputConfig(InputOptions, ReadOptions):
    topic: str = Field(pattern=TOPIC)
    skip: list[str] = Field(default_factory=list, max_length=10_000)
    """Messages to turn into dead letters unread, each as `"partition:offset"`."""

    @property
    def has_changelog(self) -> bool:
        return self.session_idle is not None or self.format == TRACE

    @model_validator(mode="after")
    def _thumbs_are_no_turns(self) -> Self:
        scores_turns = self.runner or self.session_idle or self.max_age or self.sample < 1
        if self.format == FEEDBACK and scores_turns:
            raise ValueError("format: feedback takes no runner, session_idle, max_age or sample")
        return self

    @field_validator("skip")
    @classmethod
    def _places(cls, places: list[str]) -> list[str]:
        found = [re.fullmatch(r"\s*([0-9]{1,9}):([0-9]{1,19})\s*", place) for place in places]
        if not all(found):
            # Without the quotes, YAML reads 1:17 as the number 77.
            raise ValueError('each must be "partition:offset" in quotes, such as "0:17"')
        return [f"{int(match[1])}:{int(match[2])}" for match in found if match]


class OutputsConfig(Settings):
    results: str = Field(default="evalstream.results", pattern=TOPIC)
    """Never compact it: a session's results share a key."""
    dead_letters: str = Field(default="evalstream.dead-letters", pattern=TOPIC)
    """Unreadable messages, as they came."""
    retries: str = Field(default="evalstream.retries", pattern=TOPIC)
    """What `evalstream replay` needs to finish a failed result."""
    labels: str = Field(default="evalstream.labels", pattern=TOPIC)
    """People's labels and users' thumbs. Only what reads or writes labels needs this topic."""
    key: Literal["session", "id"] = "session"
    """What results are keyed by: `session` or `id`."""
    include_text: bool = True
    """Results carry the question and the answer."""
    include_context: bool | Literal["failed"] = False
    """Results carry the context. With `failed`, only those that fail a metric that needs it."""
    include_reference: bool | Literal["failed"] = False
    """The same, for a turn's reference answer."""


class LimitsConfig(SizeLimits, WorkLimits):
    pass


class _Component(Settings):
    """Keys beyond the declared ones are options of the class that `type` names."""

    model_config = ConfigDict(extra="allow")

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def __repr_args__(self) -> Any:
        # Nothing says which options are secrets.
        return [(key, value if key in type(self).model_fields else "…") for key, value in self]


class RunnerConfig(_Component):
    type: str
    """`rest`, `llm`, `mock`, or `package.module:Class`."""
    shadow: bool = False
    """Also answer production's questions, as a candidate to compare with it."""
    sample: float = Field(default=1.0, ge=0, le=1)
    """For a shadow: the share of sessions that it answers."""
    queue: PositiveInt = 256
    """For a shadow: messages that it may be working on. More are skipped as `overloaded`."""


class MetricConfig(_Component):
    type: str | None = None
    """A built-in metric, or `package.module:Class`. By default, the key."""
    judge: str | None = None
    """For a judged metric: one of `judges`, in place of `judge`."""


class Config(Settings):
    kafka: KafkaConfig = KafkaConfig()
    schema_registry: RegistryConfig | None = None
    """Where the schemas of Avro and Protobuf messages are. It needs the `registry` extra."""
    inputs: list[InputConfig] = Field(
        default=[
            InputConfig(topic="evalstream.batches", level=IterationLevel.STREAM_BATCHES),
            InputConfig(topic="evalstream.sessions", level=IterationLevel.STREAM_SESSIONS),
        ],
        min_length=1,
    )
    """By default, `evalstream.batches` for turns and `evalstream.sessions` for whole sessions."""
    outputs: OutputsConfig = OutputsConfig()
    limits: LimitsConfig = LimitsConfig()
    http: HttpConfig = HttpConfig()
    telemetry: TelemetryConfig = TelemetryConfig()
    receive: ReceiveConfig = ReceiveConfig()
    """For `evalstream receive`. Workers don't use it."""
    ui: UiConfig = UiConfig()
    """For `evalstream ui`. `report` uses its `trace_url`."""
    exports: dict[str, ExportConfig] = Field(default_factory=dict, max_length=32)
    """Where `evalstream export` sends results, by name. Workers don't use it."""
    redact: bool = False
    """Mask what `pii` and `secrets` find, in results and in what judges see."""
    judge: JudgeConfig | None = None
    """The model that judged metrics ask."""
    judges: dict[str, JudgeConfig] = Field(default_factory=dict)
    """More judges, by name, for a metric's `judge` key."""
    runners: dict[str, RunnerConfig] = Field(default_factory=dict)
    """Systems that answer questions, by name."""
    metrics: dict[str, MetricConfig] = Field(
        default={name: MetricConfig() for name in DEFAULT_METRICS}, min_length=1
    )
    """The key names the score. By default, empty, refusal, groundedness, correctness and pii."""

    @property
    def turn_topics(self) -> dict[str, str]:
        """For each input of traces: the topic through which their turns pass, keyed by session."""
        traced = (entry.topic for entry in self.inputs if entry.format == TRACE)
        return {topic: own_topic(self.kafka.group_id, topic, "turns") for topic in traced}

    @property
    def has_feedback(self) -> bool:
        return any(entry.format == FEEDBACK for entry in self.inputs)

    @property
    def written_topics(self) -> list[str]:
        """Those that a worker writes to, apart from the ones that it keeps for an input."""
        outputs = self.outputs
        labels = [outputs.labels] if self.has_feedback else []
        return [outputs.results, outputs.dead_letters, outputs.retries, *labels]

    @property
    def worker_inputs(self) -> list[InputConfig]:
        """All that a worker reads. What an input of traces says about turns and sessions goes to
        its topic of turns."""
        inputs, turn_topics = {entry.topic: entry for entry in self.inputs}, self.turn_topics
        for topic, turns in turn_topics.items():
            options = inputs[topic].model_dump(include=set(InputOptions.model_fields))
            inputs[topic] = inputs[topic].model_copy(update={"session_idle": None})
            if turns in inputs:  # It is named for the sake of `skip`.
                options["skip"] = inputs[turns].skip
            reading = {"topic": turns, "format": "streamed_batch", "text_format": "plain"}
            inputs[turns] = InputConfig.model_validate(options | reading)
        return list(inputs.values())

    def export_group(self, name: str) -> str:
        return f"{self.kafka.group_id}-export-{name}"

    def refused_topic(self, name: str) -> str:
        """Where the results that an export's destination has refused are kept."""
        return own_topic(self.kafka.group_id, f"export-{name}", "refused")

    def input_for(self, *, sessions: bool) -> InputConfig:
        """The input that a whole session, or a single turn, would be sent to."""
        other = IterationLevel.STREAM_BATCHES if sessions else IterationLevel.STREAM_SESSIONS
        inputs = [entry for entry in self.inputs if entry.format != FEEDBACK] or self.inputs
        return next((entry for entry in inputs if entry.level != other), inputs[0])

    @field_validator("metrics", mode="before")
    @classmethod
    def _bare_names(cls, metrics: object) -> object:
        """`refusal:` with nothing after it, and `[refusal, pii]`, mean the defaults."""
        if isinstance(metrics, list) and all(isinstance(name, str) for name in metrics):
            metrics = dict.fromkeys(metrics)
        if isinstance(metrics, dict):
            return {name: {} if value is None else value for name, value in metrics.items()}
        return metrics

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        outputs = self.outputs
        topics = [entry.topic for entry in self.inputs]
        topics += [outputs.results, outputs.dead_letters, outputs.retries]
        # Release 0.1 had no labels topic, so one of its configs may use the default name otherwise.
        topics += (
            [outputs.labels] if "labels" in outputs.model_fields_set or self.has_feedback else []
        )
        for topic in topics:
            if topics.count(topic) > 1:
                raise ValueError(f"The topic {topic!r} is named twice among inputs and outputs")
        for name, export in self.exports.items():
            if not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name):
                raise ValueError(
                    "exports: a name has 1 to 64 letters, digits, dashes or underscores"
                )
            # Its results would come round again, or be taken for something else.
            if export.topic in (*topics, outputs.labels, *self.turn_topics.values()):
                raise ValueError(f"exports.{name}.topic: {export.topic!r} is an input or an output")
        for number, entry in enumerate(self.inputs):
            if entry.runner is not None and entry.runner not in self.runners:
                hint = suggest(entry.runner, self.runners)
                raise ValueError(f"inputs.{number}.runner: no runner {entry.runner!r}. {hint}")
        for name, metric in self.metrics.items():
            if metric.judge is not None and metric.judge not in self.judges:
                hint = suggest(metric.judge, self.judges)
                raise ValueError(f"metrics.{name}.judge: no {metric.judge!r} in judges. {hint}")
        if self.judge is not None and "default" in self.judges:
            raise ValueError("judges.default: `judge` already has that name")
        return self
