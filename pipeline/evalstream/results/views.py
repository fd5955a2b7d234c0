"""What a store of results can be asked, and what it answers. `Views` lists the calls.

**Opening.** Each of these is a context manager that gives a `Views`:

- `cli.result_source.ResultSource.open(labels_file=None, metrics=())` reads the files, or the topics
  as far as they go now, into a temporary store. It blocks until all is read, and raises if there
  is no result. Labels may be among the files. `labels_file` is read if it exists, and is where
  `label` appends; without it, labels can't be saved, views have no deadline, and a search finds
  only questions.
- `results.live.open_live(config, path, keep_seconds=…, max_bytes=…, metrics=())` opens or makes
  the store's file, returns at once, and follows the results and labels topics in a thread of its
  own. It raises only if the file can't be used, as when another process has it. Trouble with Kafka
  is in `status().trouble`, and is retried. The views work all the while, on what has been read.

`metrics` are the configured `Metric`s, if they are at hand. They tell thresholds and directions,
which results don't hold. Results also lack tool calls and history, and often the context:
`results.inputs.InputTurns(config).find(results)` fetches those from the input. It blocks, and gives
for each result's id a `StreamedBatch`, or else a sentence that says why there is none.

**Threads.** Any thread may call any method, and several at once. `status` returns at once. Every
other call blocks, so an event loop calls it in a thread. Two views run at a time, each on one
consistent state, and the others wait. One that is not done by its deadline, waiting included,
raises `TooSlowError`.

**Errors.** A request that is out of bounds fails when it is built, with pydantic's
`ValidationError`. One that makes no sense raises `ConfigError`, and any other failure is an
`EvalstreamError`. Their messages are fit to show. A filter that matches nothing is no error.

**Data.** Requests are pydantic models, which also take numbers spelt as text. Responses are
dataclasses that `orjson.dumps` and `dataclasses.asdict` take as they are. Times are seconds since
1970, and a range includes `since` but not `until`. A result's time is its `event_time`, or else
its `scored_at`. Every string may be users' text. Offsets into a text count code points.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, ConfigDict, Field

from evalstream.errors import EvalstreamError
from evalstream.model.label import Label
from evalstream.model.result import Result
from evalstream.results.correction import Corrected
from evalstream.results.paired import Difference

MOST_METRICS = 40
MOST_ASSISTANTS = 20
MOST_VALUES = 20
"""Of an attribute, in an overview. The rest are one group."""
MOST_ROWS = 1000
LONGEST_EXCERPT = 300
BINS = 10

Outcome = Literal["passed", "failed", "skipped", "error"]
Match = Literal["id", "query", "none"]
"""What pairs two answers: their session and turn ids, their question's text, or nothing."""
Conclusion = Literal[
    "better",
    "worse",
    "higher",
    "lower",
    "no_clear_difference",
    "too_little_data",
    "failed_calls",
    "unmeasured",
]
"""`failed_calls` stands for a `better` or `no_clear_difference` that can't be trusted, because
the candidate failed to answer many of the questions. `unmeasured` does so where the metric skipped
or failed on many more of the candidate's answers."""

_Name = Annotated[str, Field(max_length=2000)]
_Time = Annotated[float, Field(ge=-1e11, le=1e12)]


class TooSlowError(EvalstreamError):
    """A view missed its deadline. A shorter range of time may do."""


# Requests


class _Request(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Scope(_Request):
    """The results that a view is about. All that is set must hold."""

    since: _Time | None = None
    until: _Time | None = None
    assistant: _Name | None = None
    """Its own results, be it production or a shadow."""
    attributes: dict[_Name, _Name | None] = Field(default_factory=dict, max_length=10)
    """Values as the views spell them. None chooses the results that lack the attribute."""


class OverviewRequest(_Request):
    scope: Scope = Scope()
    by: _Name | None = None
    """The attribute whose values are the groups. By default the groups are the assistants."""


class AnswersRequest(_Request):
    scope: Scope = Scope()
    metric: _Name | None = None
    """Only results with a score of this metric. `outcome`, `reason` and the order then look at
    that score alone."""
    version: _Name | None = None
    outcome: Outcome | Literal["call_failed"] | None = None
    """Some score has it. `passed` also needs that none failed."""
    reason: _Name | None = None
    """The code of a skip or an error."""
    feedback: Literal["up", "down", "any"] | None = None
    labelled: Literal["passed", "failed", "any", "disagrees"] | None = None
    """Has such a label, other than feedback. `disagrees` is with the score of its metric."""
    role: Literal["production", "shadow"] | None = None
    session_id: _Name | None = None
    trace_id: _Name | None = None
    search: str = Field(default="", max_length=200)
    """Words, or "phrases in quotes", that must all be in the question, the answer or the context,
    whatever their case. Production's turn is also found by its shadow's answer. A whole result,
    session or trace id finds its results too."""
    phrases: list[_Name] = Field(default_factory=list, max_length=5)
    """Each is in the question, as `changes` finds phrases."""
    sort: Literal["worst", "newest", "oldest"] = "worst"
    offset: int = Field(default=0, ge=0, le=100_000)
    limit: int = Field(default=50, ge=1, le=MOST_ROWS)


class ChangesRequest(_Request):
    scope: Scope = Scope()
    metric: _Name | None = None
    """What failing means: this metric, `feedback` for a thumb down, or by default any metric."""


class CompareRequest(_Request):
    scope: Scope = Scope()
    attribute: _Name | None = None
    """With it, the two are values of this attribute. Without it, they are assistants."""
    baseline: _Name | None = None
    candidate: _Name | None = None
    """By default each shadow against its production, or else the only two that there are."""
    match: Match | None = None
    """By default `id`, and `query` if that pairs none, or different questions. Values of an
    attribute are left unpaired if that would leave out most of their turns."""


class PairsRequest(_Request):
    compare: CompareRequest
    """With the `baseline`, `candidate` and `matched_by` of a `Comparison`."""
    metric: _Name | None = None
    """By default, every pair is listed, and `outcome` may only be `call_failed`."""
    version: _Name | None = None
    outcome: Literal["win", "loss", "tie", "call_failed"] | None = None
    """The candidate's."""
    offset: int = Field(default=0, ge=0, le=100_000)
    limit: int = Field(default=20, ge=1, le=200)


class QueueRequest(_Request):
    scope: Scope = Scope()
    metric: _Name
    size: int = Field(default=50, ge=1, le=200)


# Status and choices


@dataclass(frozen=True)
class StoreStatus:
    revision: int
    """It changes whenever a view might. It means nothing after a restart."""
    source: str
    """The files or the topic, for a heading."""
    live: bool
    records: int
    """Result records that have been read, repeats included."""
    unreadable: int
    behind: int | None
    """Records on the topics that are not read yet. None until Kafka has said."""
    trouble: str | None
    """Why it isn't following at the moment."""
    labels_to: str | None
    """The topic or file that `label` writes to, if there is one."""
    labels_trouble: str | None
    """Why labels can't be read. Results are followed all the same."""


@dataclass(frozen=True)
class MetricInfo:
    """One version of a metric. Two versions are never added together."""

    kind: str
    metric: str
    version: str
    higher_is_better: bool | None
    """None if nothing tells."""
    threshold: float | None
    """Known only if a configured metric has this name and version."""
    nearest_pass: float | None
    nearest_failure: float | None
    """The threshold is between these two values, which are the closest that were seen."""
    is_auditor: bool


@dataclass(frozen=True)
class Assistant:
    assistant_id: str
    shadow_of: str | None
    results: int


@dataclass(frozen=True)
class Attribute:
    name: str
    values: list[str]
    """The commonest first, and at most `MOST_VALUES`. Empty if the values look like ids."""
    divides: bool
    """It has several values and they don't look like ids, so it makes a good `by`."""


@dataclass(frozen=True)
class Catalog:
    """What the whole store holds, for menus. Each list has the commonest first."""

    results: int
    first: float | None
    last: float | None
    metrics: list[MetricInfo]
    assistants: list[Assistant]
    attributes: list[Attribute]


# Overview


@dataclass(frozen=True)
class Timeline:
    """Every list over time has `steps` entries, each for `step` seconds."""

    start: int
    step: int
    steps: int


@dataclass(frozen=True)
class Checked:
    """What audits, or sampled labels, say of a metric's flags."""

    turns: int
    """The measured turns that they speak for, all of which could have been picked."""
    verdicts: int
    lost: int
    too_few: str | None
    """Why there is no corrected rate, such as "12 of the 30 needed"."""
    corrected: Corrected | None
    outside: int = 0
    """Sampled labels that don't count, since they are of other turns than those."""


@dataclass(frozen=True)
class Unmeasured:
    status: Literal["skipped", "error"]
    reason: str
    count: int
    example: str | None
    """One error's own words."""


@dataclass(frozen=True)
class Figures:
    """One metric in one group. With nothing measured, `unmeasured` says why, if it is known."""

    measured: int
    flagged: int
    flagged_rate: float | None
    mean: float | None
    corrected: Corrected | None
    """That of the audits or else, if they speak for half the turns, that of the labels."""
    audits: Checked | None
    labels: Checked | None
    unmeasured: list[Unmeasured]
    bins: list[int]
    """How many values are in each tenth from 0 to 1."""
    flagged_bins: list[int]
    measured_over_time: list[int]
    flagged_over_time: list[int]
    mean_over_time: list[float | None]
    corrected_over_time: list[Corrected | None]
    """Empty where `corrected` is None. A step with too few verdicts of its own has None."""


@dataclass(frozen=True)
class Cost:
    """What results tell of cost."""

    input_tokens: int
    output_tokens: int
    """Those of the calls that answered, where the messages told."""
    turns_with_tokens: int
    runner_calls: int
    judged_scores: int
    """Scores that a judge gave or failed to give, of the metrics known to be judged."""
    judge_cost: float
    """Money, for judges that have a `price`."""


@dataclass(frozen=True)
class Group:
    kind: Literal["all", "assistant", "value", "others", "not_set"]
    name: str
    """The assistant or the attribute's value, whole. Otherwise empty."""
    shadow_of: str | None
    turns: int
    flagged_turns: int
    """Those that failed any metric."""
    failed_calls: int
    thumbs_up: int
    thumbs_down: int
    turns_over_time: list[int]
    thumbs_up_over_time: list[int]
    thumbs_down_over_time: list[int]
    cost: Cost
    figures: list[Figures]
    """One for each of the overview's `metrics`, in that order."""


@dataclass(frozen=True)
class Timing:
    name: str
    count: int
    p50_ms: float | None
    p95_ms: float | None
    p99_ms: float | None
    max_ms: float | None
    errors: list[tuple[str, int]]
    """Each code of the failed calls, and how many."""


@dataclass(frozen=True)
class Overview:
    results: int
    sessions: int
    shadow_turns: int
    undated: int
    """Turns with no `event_time`, which are placed by when they were scored."""
    outside: int
    """Results whose clocks are so far out that they are in the totals but not on the timeline."""
    timeline: Timeline
    metrics: list[MetricInfo]
    """By kind and name, with those that were never measured."""
    metrics_left_out: int
    total: Group
    """Production. Only if the scope has nothing but shadows is it those."""
    groups: list[Group]
    """The largest first. Shadows appear only among the assistants."""
    delay: Timing
    """From message to score, for results that came through Kafka."""
    runners: list[Timing]
    unjoined_feedback: int
    """Thumbs in the whole store whose turn isn't in it, or not yet."""


# Answers


@dataclass(frozen=True)
class Mark:
    field: Literal["query", "assistant", "context", "reference"]
    start: int
    end: int
    kind: str
    """The evidence's kind, or `match` for what a search found."""


@dataclass(frozen=True)
class ScoreView:
    metric: str
    version: str
    outcome: Outcome
    value: float | None
    reason: str | None
    """The judge's or the metric's explanation, or the code of a skip or an error."""
    evidence: list[Mark]
    details: str | None
    """The rest of its details, as JSON text, cut like the other texts."""


@dataclass(frozen=True)
class LabelView:
    metric: str
    passed: bool
    source: str
    by: str | None
    note: str | None
    at: float
    sampled: bool


@dataclass(frozen=True)
class Answer:
    """A turn's merged result, or a session's, which has no texts."""

    id: str
    kind: str
    time: float
    session_id: str
    qa_id: str | None
    assistant_id: str
    shadow_of: str | None
    query: str | None
    assistant: str | None
    """None with `outputs.include_text: false`, and when the call failed: see `call_error`."""
    context: str | None
    reference: str | None
    cut: dict[str, int]
    """For each text that this view has cut short, how many characters are missing."""
    clipped: bool
    """The result itself was cut, to fit the broker."""
    call_error: str | None
    """The code, if the runner failed. Then there is no answer, which is not an empty answer."""
    call_detail: str | None
    runner: str | None
    latency_ms: float | None
    model_call: dict[str, Any] | None
    closed_by: str | None
    language: str | None
    trace_id: str | None
    span_id: str | None
    source: str | None
    attributes: dict[str, str]
    scores: list[ScoreView]
    """Failures first. Empty in the queue."""
    labels: list[LabelView]
    """Each author's latest for each metric, feedback included. Empty in the queue."""


@dataclass(frozen=True)
class Hit:
    """Where a search matched, with the words around it."""

    field: Literal["query", "assistant", "context", "candidate"]
    excerpt: str
    marks: list[tuple[int, int]]


@dataclass(frozen=True)
class AnswerRow:
    answer: Answer
    """Its texts are cut to `LONGEST_EXCERPT`."""
    hits: list[Hit]


@dataclass(frozen=True)
class Answers:
    total: int
    rows: list[AnswerRow]


@dataclass(frozen=True)
class Thread:
    """Where an answer stands. The ids are keys of `Conversations.answers`."""

    id: str
    turns: list[str]
    """In order: up to 8 before it, itself and 3 after, or a session's last 20. A shadow's answer
    stands in production's conversation."""
    earlier: int
    later: int
    """How many of the conversation's turns come before and after those."""
    rivals: list[str]
    """Up to 4 other assistants' answers to the same question: by its ids, or else by its text."""


@dataclass(frozen=True)
class Conversations:
    threads: list[Thread]
    """In the order asked for, without those that the store doesn't have."""
    answers: dict[str, Answer]
    metrics: list[MetricInfo]


# What changed


@dataclass(frozen=True)
class Trait:
    kind: Literal["assistant", "attribute", "phrase"]
    name: str
    """The attribute. Otherwise empty."""
    value: str


@dataclass(frozen=True)
class Standout:
    """Turns with all of some traits fail much more often than the others."""

    traits: list[Trait]
    failing: int
    passing: int
    """How many of the compared turns of each sort have the traits."""
    failure_rate: float
    others_failure_rate: float
    examples: list[str]
    """A few failed results' ids."""


@dataclass(frozen=True)
class Changes:
    turns: int
    failed: int
    """Production's turns in the scope that have a verdict, and those that failed."""
    failing: int
    passing: int
    """How many were compared: one turn of a session, and a sample where there are many."""
    findings: list[Standout]
    """Single traits, the clearest first. Empty when nothing stands out."""
    together: Standout | None
    """Two or three traits that narrow the failures down further than any one does."""


# Compare. `evalstream compare --json` prints these, so their fields are promises.


@dataclass(frozen=True)
class WinRate:
    """From the candidate's side. A tie counts as half a win."""

    wins: int
    losses: int
    ties: int
    rate: float


@dataclass(frozen=True)
class MetricComparison:
    kind: str
    metric: str
    version: str
    higher_is_better: bool | None
    pairs: int
    """0 in an unpaired comparison. With no `difference`, it didn't measure like turns of both."""
    verdict: Conclusion
    baseline_mean: float | None = None
    candidate_mean: float | None = None
    difference: Difference | None = None
    baseline_failure_rate: float | None = None
    candidate_failure_rate: float | None = None
    failure_difference: Difference | None = None
    failure_verdict: Conclusion = "too_little_data"
    win_rate: WinRate | None = None
    baseline_measured: int = 0
    candidate_measured: int = 0
    p_value: float | None = None
    failure_p_value: float | None = None
    """Of the exact test, which gives the verdict where there are too few pairs for an interval."""


@dataclass(frozen=True)
class Contests:
    """What one tournament metric's judge made of the two."""

    metric: str
    version: str
    win_rate: WinRate
    low: float | None
    high: float | None
    verdict: Conclusion


@dataclass(frozen=True)
class Latency:
    calls: int
    failures: int
    p50_ms: float | None
    p95_ms: float | None


@dataclass(frozen=True)
class Comparison:
    baseline: str
    candidate: str
    matched_by: Match
    questions: int
    """Those that both answered. A failed call is no answer."""
    metrics: list[MetricComparison]
    contests: list[Contests]
    baseline_latency: Latency | None
    candidate_latency: Latency | None
    tournaments_left_out: int
    """Those that both took part in, with no contest between them that is fair to count."""
    attribute: str | None = None
    baseline_turns: int = 0
    candidate_turns: int = 0
    """All of each one's turns, paired or not."""
    baseline_unanswered: int = 0
    candidate_unanswered: int = 0
    """Questions that both were asked, on which this one's call failed. Unpaired, its turns."""
    share: float = 1.0
    """Below 1 if the figures are of a random share of the traffic, to answer in time."""

    @property
    def is_empty(self) -> bool:
        unanswered = self.baseline_unanswered or self.candidate_unanswered
        found = self.questions or self.metrics or self.contests or self.tournaments_left_out
        return not (found or unanswered)


@dataclass(frozen=True)
class Pair:
    baseline: Answer
    candidate: Answer
    """Of several answers to one question, the winner's best and the loser's worst. With no
    winner, each side's latest."""
    baseline_value: float | None
    candidate_value: float | None
    """The metric's mean over that side's answers to the question."""
    outcome: Literal["win", "loss", "tie", "call_failed"] | None
    baseline_measured: int
    candidate_measured: int
    """How many answers each mean is of."""


@dataclass(frozen=True)
class Pairs:
    total: int
    pairs: list[Pair]
    """The largest difference first."""


# Labelling


@dataclass(frozen=True)
class QueueItem:
    id: str
    ticket: str
    """Pass it to `label`. It tells the store how the turn was picked, and tells a reader nothing
    of the score. The store keeps the latest 20,000."""


@dataclass(frozen=True)
class Queue:
    """A new random sample, in random order, so it is fair to stop at any point."""

    metric: MetricInfo | None
    """The version that is being checked. None if the metric measured nothing in the scope."""
    items: list[QueueItem]
    conversations: Conversations
    """Of the items, with no scores, labels or rivals. `conversations([id])` reveals those."""
    turns: int
    """The turns that the sample was drawn from."""
    labelled: int
    """Those of them that already have a sampled label. They are not drawn again."""


class Views(Protocol):
    def status(self) -> StoreStatus:
        """Never blocks. Poll it, and ask again for a view when `revision` has changed."""

    def catalog(self) -> Catalog: ...

    def overview(self, request: OverviewRequest) -> Overview: ...

    def answers(self, request: AnswersRequest) -> Answers:
        """Turns, and the sessions that have scores of their own."""

    def conversations(self, ids: Sequence[str], *, longest: int = 20_000) -> Conversations:
        """Up to `MOST_ROWS` answers, each in its conversation, with texts cut to `longest`. One
        call for many costs little more than a call for one."""

    def result(self, result_id: str) -> Result | None:
        """The merged record itself, whole."""

    def changes(self, request: ChangesRequest) -> Changes: ...

    def compare(self, request: CompareRequest) -> list[Comparison]:
        """Up to 20. Empty if there are no two to compare, or it isn't clear which two."""

    def pairs(self, request: PairsRequest) -> Pairs:
        """The answers behind a paired comparison, with texts cut to 4,000 characters."""

    def queue(self, request: QueueRequest) -> Queue: ...

    def label(
        self,
        result_id: str,
        metric: str,
        passed: bool | None,
        *,
        by: str | None = None,
        note: str | None = None,
        ticket: str | None = None,
    ) -> Label:
        """Saves a person's label, with the queue's `ticket` if the turn came from there.

        It returns once the broker has confirmed the label, or the labels file is synced to disk,
        and the views show it from then on. If it raises, tell the person: the label may be lost.
        Sending it again does no harm. `passed=None` is "can't tell", or takes a label back. Send
        that for a turn that is skipped in the queue, so that the interval allows for it.
        """

    def figures(self) -> dict[str, Any]:
        """What `report --json` prints."""
