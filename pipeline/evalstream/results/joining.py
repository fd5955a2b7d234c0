"""Labels, from the labels topic or a file, joined to their turns for `calibrate` and `learn`."""

from collections import Counter
from collections.abc import Iterator
from itertools import islice, takewhile

from evalstream.errors import ConfigError, EvalstreamError, suggest
from evalstream.model.conversation import LoneTurn, StreamedBatch, exchange_of
from evalstream.model.label import Sample
from evalstream.model.result import Result
from evalstream.results import answers, sampling
from evalstream.results.inputs import InputTurns, turn_in
from evalstream.results.labelled import Labelled, LeftOut, as_scored
from evalstream.results.store import Store
from evalstream.results.views import Answer

_AT_ONCE = 500
_MOST_LABELS = 100_000
_MOST_CAUSES = 5
_LONGEST_TEXT = 100_000
# A turn has one verdict: the latest that any author gave it. It keeps the chance with which the
# queue picked it, whoever had the last word.
_VERDICTS = """
SELECT n, passed, sample FROM (
    SELECT n, arg_max(passed, (given, number)) AS passed FROM standing WHERE metric = $metric
    GROUP BY n
) LEFT JOIN (SELECT n, max(sample) AS sample FROM joined WHERE metric = $metric GROUP BY n)
    USING (n)
ORDER BY n DESC LIMIT $most
"""


class JoinedLabels:
    """The latest 100,000 turns that have a label for one metric."""

    def __init__(self, store: Store, metric: str, inputs: InputTurns, left_out: LeftOut) -> None:
        self._store, self._inputs, self._left_out = store, inputs, left_out
        with store.snapshot() as snapshot:
            known = {
                name for (name,) in snapshot.rows("SELECT DISTINCT metric FROM labels LIMIT 100")
            }
            snapshot.join_labels()
            rows = snapshot.rows(_VERDICTS, metric=metric, most=_MOST_LABELS)
            self._chances = sampling.chances_of(snapshot, metric)
            (self._unjoined,) = snapshot.row(
                """SELECT count(*) FROM labels WHERE metric = $metric AND passed IS NOT NULL
                AND number NOT IN (SELECT number FROM joined)""",
                metric=metric,
            )
        if not known:
            raise EvalstreamError(
                f"There are no labels in {store.progress.source}. `evalstream ui` takes them."
            )
        if metric not in known and not rows:
            raise ConfigError(f"No label is of {metric!r}. {suggest(metric, known)}")
        self._verdicts = [
            (n, passed, Sample.model_validate_json(sample) if sample else None)
            for n, passed, sample in reversed(rows)
        ]
        self.sampled = sum(sample is not None for *_, sample in self._verdicts)
        self._lacking: Counter[str] = Counter()
        """Why some turns are only as whole as their results."""

    def read(self, one_is_good: bool) -> Iterator[Labelled]:
        """A label says whether the answer is good, which is label 0 where 1 is the bad thing."""
        self._left_out.add("skipped", "no_result", count=self._unjoined)
        weights, verdicts = self._weights(), iter(self._verdicts)
        while some := list(islice(verdicts, _AT_ONCE)):
            with self._store.snapshot() as snapshot:
                results = snapshot.merged(n for n, *_ in some)
                around = answers.conversations(snapshot, list(results), _LONGEST_TEXT, blind=True)
            threads = {thread.id: thread.turns for thread in around.threads}
            sent = self._inputs.find(results.values())
            for n, passed, _ in some:
                if turn := self._turn(result := results[n], sent[result.id]):
                    ids = threads[result.id]
                    earlier = [around.answers[e] for e in takewhile(result.id.__ne__, ids)]
                    source = str(result.source or result.id[:12])
                    whole = as_scored(_with_history(turn, earlier))
                    yield Labelled(source, whole, passed == one_is_good, weights.get(n, 1.0))

    def notes(self) -> Iterator[str]:
        """Call it after `read`."""
        if lacking := self._lacking.total():
            yield (
                f"For {lacking} of the labelled turns the message could not be had, so the result "
                "stands in. It has no system prompt or tool calls, and may lack the context."
            )
            for cause, count in self._lacking.most_common(_MOST_CAUSES):
                yield f"  {count}: {cause}"

    def _turn(self, result: Result, sent: StreamedBatch | str) -> StreamedBatch | None:
        if not isinstance(sent, str):
            return sent
        if result.kind != "turn":
            self._left_out.add("skipped", "not_a_turn")
        elif result.runner and not result.runner.success:
            self._left_out.add("skipped", "runner_failed")
        else:
            self._lacking[sent] += 1
            # The label may be about the part that is gone.
            if not result.clipped and (turn := turn_in(result)):
                return turn
            self._left_out.add("skipped", "clipped" if result.clipped else "no_text")
        return None

    def _weights(self) -> dict[int, float]:
        """How many turns each sampled one stands for, where the one that stands for fewest is 1."""
        # Without the scores that a sample was drawn by, only the draw's own chance is known.
        chances = {n: self._chances.get(n, s.chance) for n, _, s in self._verdicts if s}
        highest = max(chances.values(), default=1)
        return {n: highest / chance for n, chance in chances.items()}


def _with_history(turn: StreamedBatch, earlier: list[Answer]) -> StreamedBatch:
    """A message of one turn seldom holds its history. The results of the turns before it do."""
    if isinstance(turn, LoneTurn):
        return turn  # Turns that only share a fallback id are not one conversation.
    if turn.batch.history is not None or any(each.query is None for each in earlier):
        return turn
    history = [said for each in earlier for said in exchange_of(each.query or "", each.assistant)]
    batch = turn.batch.model_copy(update={"history": history})
    return StreamedBatch(metadata=turn.metadata, batch=batch)
