"""From results back to whole turns, as the lines of a regression set."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice, takewhile

from evalstream.config.keys import Config
from evalstream.engine.privacy import Masker, Privacy
from evalstream.engine.threads import Aside
from evalstream.engine.transcript import HISTORY_TURNS
from evalstream.metrics.text.masking import mask
from evalstream.model.conversation import Batch, ChatMessage, LoneTurn, StreamedBatch, exchange_of
from evalstream.model.result import Result, encode, short_hash
from evalstream.model.saved import LABELS, MUST_PASS, SavedLabel, SavedTurn
from evalstream.results import views as asked
from evalstream.results.inputs import InputTurns, turn_in
from evalstream.results.views import Answer, Views

_AT_ONCE = 100
_LONGEST_TEXT = 1_000_000
_MOST_CAUSES = 5
# Masking a number that only looks like a phone's would break these, and they hold no one's words.
_NOT_MASKED = {"qa_id", "trace_id", "span_id", "event_time", "weight", "end_of_session"}


class RegressionSet:
    """Turns without duplicates: one for each question with the same history and context."""

    def __init__(self) -> None:
        self.turns: list[SavedTurn] = []
        self.duplicates = 0
        self._masker = Masker(Privacy(mask=mask), [], Aside())
        self._known: dict[str, SavedTurn] = {}

    def keep(self, turn: SavedTurn) -> None:
        """Take a turn that the set has had, even if someone made it a duplicate."""
        self.turns.append(turn)
        for key in self._keys(turn):
            self._known.setdefault(key, turn)

    def add(self, turn: SavedTurn) -> bool:
        """False for a duplicate. The turn that is there then gains its `must_pass`."""
        first = next((self._known[key] for key in self._keys(turn) if key in self._known), None)
        if first is None:
            self.keep(turn)
            return True
        self.duplicates += 1
        first.must_pass = sorted({*first.must_pass, *turn.must_pass})
        if turn.result_id and turn.result_id == first.result_id:  # Labels are of one answer.
            given = self.masked(turn).labels if first.masked else turn.labels
            labels = {(e.metric, e.source, e.by): e for e in (*first.labels, *given)}
            first.labels = list(labels.values())
        return False

    def lines(self) -> Iterator[bytes]:
        return (encode(turn) + b"\n" for turn in self.turns)

    def masked(self, turn: SavedTurn) -> SavedTurn:
        masked = self._masker.masked
        # Log probabilities spell out the answer in pieces too small to recognise.
        fields: dict[str, object] = turn.batch.model_dump() | {"logprobs": {}}
        kept = {name: fields.pop(name) for name in _NOT_MASKED}
        labels = [
            e.model_copy(update={"by": masked(e.by), "note": masked(e.note)}) for e in turn.labels
        ]
        kept["qa_id"] = self._pseudonym(turn.batch.qa_id)
        session = {
            "context": masked(turn.metadata.context),
            "session_id": self._pseudonym(turn.metadata.session_id),
        }
        changes = {
            "metadata": turn.metadata.model_copy(update=session),
            "batch": Batch.model_validate(masked(fields) | kept),
            "labels": labels,
            "masked": True,
        }
        return turn.model_copy(update=changes)

    def _pseudonym(self, name: str) -> str:
        """An id may be made of an email address. Its hash still tells it from the others."""
        return name if self._masker.masked(name) == name else f"id-{short_hash(name, 16)}"

    def _keys(self, turn: SavedTurn) -> list[str]:
        """Texts are compared masked, so that a turn is the same whether or not it was."""
        batch = turn.batch
        context = turn.metadata.context if batch.context is None else batch.context
        history = [message["content"] for message in batch.history or ()]
        question = self._masker.masked([batch.query.strip(), history, context])
        own = short_hash([turn.metadata.assistant_id, question], 32)
        return [turn.result_id, own] if turn.result_id else [own]


def ids_of(views: Views, request: asked.AnswersRequest) -> Iterator[str]:
    """Every turn of a list of answers, as far as the views page."""
    for offset in range(0, 100_001, asked.MOST_ROWS):
        page = request.model_copy(update={"offset": offset, "limit": asked.MOST_ROWS})
        rows = views.answers(page).rows
        yield from (row.answer.id for row in rows if row.answer.kind == "turn")
        if len(rows) < asked.MOST_ROWS:
            return


class Saver:
    """Adds results' turns to a set, and keeps count of what could not be had. Its calls block."""

    def __init__(
        self,
        views: Views,
        inputs: InputTurns,
        config: Config,
        into: RegressionSet,
        *,
        masks: bool,
        must_pass: Collection[str] | None = None,
        only_as_results_show: bool = False,
    ) -> None:
        """`must_pass` limits the failures that a turn is marked with. `only_as_results_show` is
        for someone who may read results and not the inputs: what those hid stays hidden."""
        self.added: list[SavedTurn] = []
        self.left_out: Counter[str] = Counter()
        self._views, self._inputs, self._set = views, inputs, into
        self._masks, self._must_pass = masks or config.redact, must_pass
        self._is_guarded, self._most_bytes = only_as_results_show, config.limits.message_bytes
        self._has_more = False
        self._sent: dict[str, StreamedBatch | str] = {}
        """The messages of the results at hand, and of the turns just before them."""

    def save(self, results: Iterable[Result], most: int) -> None:
        """Until `most` have been added."""
        left, seen = iter(results), set()
        while some := list(islice(left, _AT_ONCE)):
            around = self._views.conversations([r.id for r in some], longest=_LONGEST_TEXT)
            # Each look into the input reads a file from its start, so they are all asked at once.
            before = {e for each in around.threads for e in takewhile(each.id.__ne__, each.turns)}
            others = (around.answers[e] for e in before - {result.id for result in some})
            self._sent = self._inputs.find([*some, *self._lacking_text(others)])
            for result in some:
                if len(self.added) >= most:
                    self._has_more = True
                    return
                if result.id not in seen and result.id in around.answers:
                    seen.add(result.id)
                    turn = self._saved(result, self._sent[result.id], around)
                    if isinstance(turn, str):
                        self.left_out[turn] += 1
                    elif self._set.add(turn):
                        self.added.append(turn)

    def notes(self) -> Iterator[str]:
        partial = Counter(turn.incomplete for turn in self.added if turn.incomplete)
        if partial:
            yield (
                f"Saved from the result alone: {partial.total():,}. Those have no system prompt or "
                "tool calls, and may lack the context."
            )
            yield from (f"  {n:,}: {cause}" for cause, n in partial.most_common(_MOST_CAUSES))
        if self.left_out:
            yield f"Not saved: {self.left_out.total():,}."
            yield from (f"  {n:,}: {why}" for why, n in self.left_out.most_common(_MOST_CAUSES))
        if self._must_pass != () and (free := sum(not turn.must_pass for turn in self.added)):
            yield (
                f"Turns that failed no metric: {free:,}. The gate only compares those. To hold "
                "one to more, add a metric that sees its fault to its `must_pass`."
            )
        if self._has_more:
            yield f"More turns match than the {len(self.added):,} that were saved."

    def _saved(
        self, result: Result, sent: StreamedBatch | str, around: asked.Conversations
    ) -> SavedTurn | str:
        """The turn, or why it can't be saved."""
        if result.kind != "turn":
            return "The result is not of a turn."
        if self._is_guarded and result.query is None:
            return "The result holds no text, so its message is not given out."
        turn = sent if not isinstance(sent, str) else None if result.clipped else turn_in(result)
        if turn is None:
            return f"{sent} The result {'was cut short' if result.clipped else 'holds no text'}."
        answer, history = around.answers[result.id], turn.batch.history
        if history is None and turn.metadata.session_id != turn.batch.qa_id:
            # Turns that only share a fallback id are not one conversation.
            history = [] if isinstance(turn, LoneTurn) else self._history(result.id, around)
            if history is None:
                return "Its conversation's earlier turns can no longer be had."
        batch = turn.batch.model_copy(update={"history": history, "end_of_session": False})
        extra = batch.model_extra or {}
        for name in [name for name in extra if name == MUST_PASS or name.startswith(LABELS)]:
            del extra[name]  # The input was a set itself.
        saved = SavedTurn(
            must_pass=self._failures(answer),
            metadata=turn.metadata,
            batch=batch,
            labels=[_label(each) for each in answer.labels],
            result_id=result.id,
            source=str(result.source) if result.source else None,
            incomplete=sent if isinstance(sent, str) else None,
        )
        # A file of results may have been masked under another config than ours.
        was_changed = (result.query, result.assistant) != (batch.query, batch.assistant)
        if self._masks or (self._is_guarded and was_changed):
            saved = self._set.masked(saved)
        if len(encode(saved)) > self._most_bytes:
            return "With its history it is over limits.message_bytes, so it could not be read."
        return saved

    def _failures(self, answer: Answer) -> list[str]:
        """Any version's failure counts, as in the choice of turns. A label has the last word."""
        failed = {score.metric: False for score in answer.scores}
        failed |= {score.metric: True for score in answer.scores if score.outcome == "failed"}
        failed |= {e.metric: not e.passed for e in answer.labels if e.metric in failed}
        wanted = failed if self._must_pass is None else self._must_pass
        return sorted(name for name, has_failed in failed.items() if has_failed and name in wanted)

    def _history(self, result_id: str, around: asked.Conversations) -> list[ChatMessage] | None:
        """A message of one turn seldom holds its history. The results of the earlier turns do."""
        earlier: list[Answer] = []
        while thread := next((each for each in around.threads if each.id == result_id), None):
            earlier[:0] = (around.answers[e] for e in takewhile(result_id.__ne__, thread.turns))
            if not thread.earlier or len(earlier) >= HISTORY_TURNS or earlier[0].id == result_id:
                break
            result_id = earlier[0].id
            around = self._views.conversations([result_id], longest=_LONGEST_TEXT)
        earlier = earlier[-HISTORY_TURNS:]
        further = self._lacking_text(each for each in earlier if each.id not in self._sent)
        sent = self._sent | self._inputs.find(further)
        history: list[ChatMessage] = []
        for each in earlier:
            query, answer = each.query, each.assistant
            if _lacks_text(each) and isinstance(turn := sent.get(each.id), StreamedBatch):
                query, answer = turn.batch.query, turn.batch.assistant
            if query is None:
                return None
            history += exchange_of(query, answer)
        return history

    def _lacking_text(self, answers: Iterable[Answer]) -> Iterator[Result]:
        return filter(None, (self._views.result(each.id) for each in answers if _lacks_text(each)))


def _lacks_text(answer: Answer) -> bool:
    return answer.query is None or answer.clipped or bool(answer.cut)


def _label(label: asked.LabelView) -> SavedLabel:
    return SavedLabel(
        metric=label.metric,
        passed=label.passed,
        source=label.source,
        by=label.by,
        note=label.note,
        at=datetime.fromtimestamp(label.at, UTC),
    )


def marks(turns: Sequence[SavedTurn]) -> str:
    """What the turns must pass, as a sentence, if anything."""
    counts = Counter(name for turn in turns for name in turn.must_pass).most_common(10)
    listed = ", ".join(f"{name} on {count:,}" for name, count in counts)
    return f" New answers must pass {listed}." if counts else ""
