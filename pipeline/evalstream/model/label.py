"""A verdict on one turn from outside evalstream: a person's, or a user's thumb.

It is stored, on the labels topic or as a line of a file, so every later release must read it.
"""

import hashlib
from typing import Literal, Self

import orjson
from pydantic import BaseModel, ConfigDict, Field, model_validator

from evalstream.model.conversation import AwareTime
from evalstream.model.text import mend

FEEDBACK_METRIC = "feedback"
"""The metric of users' thumbs."""
LONGEST_NOTE = 4000
LABELS_TOPIC = {"cleanup.policy": "compact"}
"""People's labels take time to give, so their topic keeps them until they are replaced."""


class Sample(BaseModel):
    """How the labelling queue came to pick a turn.

    A sample is drawn at random from production's turns that one version of the label's metric
    measured, within a span of time and perhaps of one assistant or with some attributes.
    """

    model_config = ConfigDict(use_attribute_docstrings=True, frozen=True)

    id: str = Field(min_length=1, max_length=64)
    """The same for every turn of one draw."""
    version: str
    """The version of the metric whose flags divided the turns."""
    flagged: bool
    """Whether that version failed this turn."""
    chance: float = Field(gt=1e-12, le=1)
    """The chance that the draw had of picking this turn."""
    among: int = Field(gt=0, lt=2**63)
    """How many turns the draw could pick that were flagged, or passed, like this one. With it the
    chance can be put right when only the first part of a draw gets labelled."""
    since: AwareTime
    until: AwareTime
    assistant_id: str | None = None
    attributes: dict[str, str] = Field(default_factory=dict, max_length=10)


class Label(BaseModel):
    """Names its turn by `result_id`, by `session_id` and `qa_id`, by `trace_id`, or by `qa_id`
    alone: the first of those that finds one. The latest label of a turn, metric and author wins."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    schema_version: Literal[1] = 1
    result_id: str | None = None
    session_id: str | None = None
    qa_id: str | None = None
    trace_id: str | None = None
    assistant_id: str | None = None
    """Needed only where several assistants share those session, turn or trace ids."""
    metric: str = Field(min_length=1)
    """The metric that it speaks to, or `feedback` for a user's thumb."""
    passed: bool | None
    """True if the answer is good in that respect, whichever way the metric's values run. Null is
    "can't tell", and takes back the author's earlier label."""
    source: str = Field(default="person", min_length=1, max_length=64)
    """`person` for someone who reviews answers, `user` for a thumb, or `model`."""
    by: str | None = None
    """Who gave it. With `source`, that is its author."""
    note: str | None = Field(default=None, max_length=LONGEST_NOTE)
    at: AwareTime
    sample: Sample | None = None
    """Only on a label from the queue. Others stay out of the corrected rates."""

    @model_validator(mode="after")
    def _names_a_turn(self) -> Self:
        if not (self.result_id or self.qa_id or self.trace_id):
            raise ValueError("a label needs result_id, qa_id or trace_id")
        return self


def label_key(label: Label) -> bytes:
    """Its Kafka key. Labels share one only if the later replaces the earlier, so the topic may be
    compacted. A label given while browsing doesn't replace a sampled one in the rates."""
    if label.result_id:
        turn = ["result", label.result_id]
    elif label.qa_id and (label.session_id or not label.trace_id):
        turn = ["turn", label.session_id or "", label.qa_id, label.assistant_id or ""]
    else:
        turn = ["trace", label.trace_id or "", label.assistant_id or ""]
    parts = [*turn, label.metric, label.source, label.by or "", label.sample is not None]
    return hashlib.sha256(orjson.dumps(mend(parts))).hexdigest().encode()
