"""Two assistants, or two values of an attribute, side by side."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import orjson

from evalstream.errors import ConfigError, suggest
from evalstream.metrics.judged.head_to_head import contestants, fair_contests
from evalstream.metrics.selection import NOT_SELECTED
from evalstream.model.audit import LOST
from evalstream.results import pairing, views
from evalstream.results.answers import shape
from evalstream.results.calibration import Z
from evalstream.results.snapshot import Side, Snapshot
from evalstream.results.verdicts import as_share, doubt, doubted, of_contests, of_pairs, of_unpaired
from evalstream.results.views import Comparison, Match, MetricComparison

MOST_COMPARISONS = 20
MOST_UNANSWERED = 0.05
"""If the candidate's calls fail on more of the questions, no verdict in its favour stands. Nor does
a metric's, if it measures a share of the candidate's answers that is this much smaller."""
_NO_LOSS = ["no_claims", "not_sampled", NOT_SELECTED, "other_version", "deferred", *LOST]
"""An answer that has no value for one of these reasons is not likely to be a bad one."""
_MOST_OTHER_TEXTS = 0.5
_MOST_ONE_SIDED = 0.05
_MOST_UNEVEN = 0.2
_FEWEST_REPEATS = 20
_MOST_VALUES = 1000
_LONGEST_TEXT = 4000
_AT_ONCE = 2000
_KEYS = {"id": "turn", "query": "question"}


class Arms(NamedTuple):
    """The two that are compared: sides by their numbers, or else values of an attribute."""

    baseline: Any
    candidate: Any


def compare(store: Snapshot, request: views.CompareRequest, most: int | None) -> list[Comparison]:
    """Each comparison looks at the scores of about `most` turns, picked at random."""
    chosen = choose(store, request)
    if len(chosen) > MOST_COMPARISONS:
        return []
    return [_Comparing(store, request, arms, most).comparison() for arms in chosen]


def pairs(store: Snapshot, request: views.PairsRequest) -> views.Pairs:
    chosen = choose(store, request.compare)
    if not chosen:
        return views.Pairs(0, [])
    return _Comparing(store, request.compare, chosen[0], None).pairs(request)


def values_of(store: Snapshot, attribute: str, scope: views.Scope) -> list[str]:
    """In the order in which they first came."""
    rows = store.rows(
        f"""SELECT value FROM attributes WHERE name = $name AND {store.of_results(scope)}
        GROUP BY value ORDER BY min(n) LIMIT $most""",
        name=attribute,
        most=_MOST_VALUES,
    )
    return [value for (value,) in rows]


def choose(store: Snapshot, request: views.CompareRequest) -> list[Arms]:
    """Each shadow with its production, or else the only two there are; those named, if any."""
    baseline, candidate = request.baseline, request.candidate
    if request.attribute is None:
        sides, noun = store.sides, "assistants"
        missing = "No result is of the assistant"
    else:
        values = values_of(store, request.attribute, request.scope)
        if baseline is not None and candidate is not None and len(values) == _MOST_VALUES:
            values = [baseline, candidate]
        sides, noun = {n: Side(value, None) for n, value in enumerate(values)}, "values"
        missing = f"No result has {request.attribute} ="
    known = {side.assistant_id for side in sides.values()}
    for name in (baseline, candidate):
        if name is not None and name not in known:
            raise ConfigError(f"{missing} {name!r}. {suggest(name, sorted(known)[:100])}")
    if baseline is not None and baseline == candidate:
        raise ConfigError(f"The baseline and the candidate must be different {noun}.")
    olds = {side: n for n, side in sides.items() if baseline in (None, side.assistant_id)}
    news = {side: n for n, side in sides.items() if candidate in (None, side.assistant_id)}
    found = [
        (Side(new.shadow_of, None), new)
        for new in news
        if new.shadow_of is not None and Side(new.shadow_of, None) in olds
    ]
    is_named = baseline is not None or candidate is not None
    if not found and (is_named or len(sides) == 2):
        found = [
            (old, new)
            for old in olds
            for new in news
            if old.assistant_id != new.assistant_id
            and (old.shadow_of in (None, new.shadow_of) or new.shadow_of is None)
        ][: None if is_named else 1]
    if request.attribute is not None:
        return [Arms(old.assistant_id, new.assistant_id) for old, new in found]
    only = request.scope.assistant
    return [
        Arms(olds[old], news[new])
        for old, new in found
        if only in (None, old.assistant_id, new.assistant_id)
    ]


class _Comparing:
    def __init__(
        self, store: Snapshot, request: views.CompareRequest, arms: Arms, most: int | None
    ) -> None:
        self._store, self._request, self._arms, self._most = store, request, arms, most
        scope, old, new = request.scope, store.bind(arms.baseline), store.bind(arms.candidate)
        if request.attribute is None:
            self._names = [store.sides[side].assistant_id for side in arms]
            self._scope = scope.model_copy(update={"assistant": None})
            rows = f"(SELECT *, side = {new} AS is_new FROM results WHERE side IN ({old}, {new}))"
        else:
            self._names, self._scope = list(arms), scope
            rows = f"""(FROM results WHERE {"true" if scope.assistant else "NOT shadow"}) JOIN (
                SELECT n, value = {new} AS is_new FROM attributes
                WHERE name = {store.bind(request.attribute)} AND value IN ({old}, {new}))
                    USING (n)"""
        self._rows = f"""(
            SELECT n, is_new::TINYINT AS arm, kind, session, turn, question, answered, call_ms,
                runner IS NOT NULL AS called
            FROM {rows} WHERE kind != 'best_of' AND {store.within(self._scope)})"""
        if request.attribute is not None:
            store.keep("arms", f"FROM {self._rows}")  # Or each use would join them again.
            self._rows = "arms"
        self._turns = self._count(self._rows)
        self._match = self._pair_up()

    def _count(self, rows: str) -> Any:
        return self._store.row(
            f"""SELECT count(*) FILTER (arm = 0), count(*) FILTER (arm = 1)
            FROM {rows} WHERE kind = 'turn'"""
        )

    def _pair_up(self) -> Match:
        """Makes the table `asked`, of the results for the questions that both were asked."""
        store, wanted = self._store, self._request.match
        is_attribute = self._request.attribute is not None
        tries: Sequence[Match] = [wanted] if wanted else ["id", "query"]
        for match in (each for each in tries if each != "none"):
            key, smaller = _KEYS[match], int(self._turns[1] < self._turns[0])
            store.keep(
                "shared",
                f"""SELECT {key} FROM {self._rows} WHERE arm != $smaller
                AND {key} IN (SELECT {key} FROM {self._rows} WHERE arm = $smaller)""",
                smaller=smaller,
            )
            if match == "id" and not wanted and self._are_ids_reused():
                continue
            store.keep(
                "asked",
                f"""SELECT * EXCLUDE (turn, question), {key} AS question FROM {self._rows}
                WHERE {key} IN (FROM shared)""",
            )
            covered = self._count("asked")[smaller]
            # Between prompt versions in production, the few questions that match are greetings.
            if wanted or (covered and (not is_attribute or 2 * covered >= self._turns[smaller])):
                return match
        return "none" if wanted or is_attribute else "query"

    def _are_ids_reused(self) -> bool:
        """Two logs may both count their sessions and turns from 1, whatever was asked."""
        shared, different = self._store.row(
            f"""SELECT count(*), count(*) FILTER (differs) FROM (
                SELECT min(question) != max(question) AS differs FROM {self._rows}
                WHERE kind = 'turn' AND turn IN (FROM shared) GROUP BY turn)"""
        )
        return bool(different > _MOST_OTHER_TEXTS * shared)

    def comparison(self) -> Comparison:
        store, is_paired = self._store, self._match != "none"
        rows = "asked" if is_paired else self._rows
        latencies: list[views.Latency | None] = [None, None]
        for arm, calls, failures, ms in store.rows(
            f"""SELECT arm, count(*), count(*) FILTER (NOT answered),
                quantile_disc(call_ms, [0.5, 0.95])
            FROM {rows} WHERE called GROUP BY arm"""
        ):
            p50, p95 = (float(f"{each:.4g}") for each in ms) if ms else (None, None)
            latencies[arm] = views.Latency(calls, failures, p50, p95)
        if is_paired:
            asked, questions, *unanswered = store.row(
                """SELECT count(*), count(*) FILTER (old AND new), count(*) FILTER (NOT old),
                    count(*) FILTER (NOT new)
                FROM (SELECT bool_or(answered AND arm = 0) AS old, bool_or(answered AND arm = 1)
                    AS new
                      FROM asked WHERE kind = 'turn' GROUP BY question)"""
            )
        else:
            asked, questions = self._turns[1], 0
            unanswered = [each.failures if each else 0 for each in latencies]
        share = self._gather_scores()
        metrics = sorted(self._metrics(), key=lambda each: (each.metric, each.version))
        contests, left_out = self._contests() if self._request.attribute is None else ([], 0)
        thinned = self._measured_less(f"code NOT IN {store.bind(_NO_LOSS)}")
        metrics = [
            doubted(m, "unmeasured") if (m.kind, m.metric, m.version) in thinned else m
            for m in metrics
        ]
        if contests and self._measured_less("code = 'no_answer'"):  # Those don't compete.
            contests = [replace(c, verdict=doubt(c.verdict, "unmeasured")) for c in contests]
        # A question that was asked again may have an answer, though most of its calls failed.
        failed = latencies[1].failures / max(1, self._count(rows)[1]) if latencies[1] else 0
        if unanswered[1] > MOST_UNANSWERED * asked or failed > MOST_UNANSWERED:
            metrics = [doubted(each, "failed_calls") for each in metrics]
            contests = [replace(c, verdict=doubt(c.verdict, "failed_calls")) for c in contests]
        return Comparison(
            baseline=self._names[0],
            candidate=self._names[1],
            matched_by=self._match,
            questions=questions,
            metrics=metrics,
            contests=contests,
            baseline_latency=latencies[0],
            candidate_latency=latencies[1],
            tournaments_left_out=left_out,
            attribute=self._request.attribute,
            baseline_turns=self._turns[0],
            candidate_turns=self._turns[1],
            baseline_unanswered=unanswered[0],
            candidate_unanswered=unanswered[1],
            share=share,
        )

    def _gather_scores(self) -> float:
        """Makes the table `chosen`, of scores. Returns the share of the turns that it has."""
        store, most = self._store, self._most

        def picked(key: str, chance: str) -> str:
            return f"hash({key}, 2) / 2 ** 64 < {chance}"

        if self._match == "none":
            rows, total = self._rows, sum(self._turns)
            old, new = (store.bind(most / 2 / max(1, n)) if most else "1" for n in self._turns)
            kept = f"FROM {rows} WHERE {picked('session', f'if(arm = 0, {old}, {new})')}"
        else:
            kept = "FROM asked"
            (total,) = store.row("SELECT count(*) FILTER (kind = 'turn') FROM asked")
            if most and total > most and self._match == "id":
                kept += f" WHERE {picked('session', store.bind(most / total))}"
            elif most and total > most:
                # A few questions may be most of the traffic. Those lose answers, not their place.
                (questions,) = store.row("SELECT count(DISTINCT question) FROM asked")
                repeats = store.bind(max(_FEWEST_REPEATS, most / 2 / questions))
                repeats += " / count(*) OVER (PARTITION BY question, arm)"
                kept += f""" WHERE {picked("question", store.bind(most / 2 / questions))}
                    QUALIFY {picked("n", repeats)}"""
        store.keep("kept", kept)
        wanted = [n for n, info in store.metrics.items() if info.kind != "best_of"]
        store.keep(
            "chosen",
            f"""SELECT yardstick AS series, question, arm, session, value,
                (outcome = 'failed')::TINYINT AS failed
            FROM scores JOIN kept USING (n)
            WHERE yardstick IN {store.among(wanted)} AND answered
                AND (value IS NOT NULL OR code = $unselected)""",
            unselected=NOT_SELECTED,
        )
        store.rows("CREATE OR REPLACE TEMP VIEW answers AS FROM chosen WHERE value IS NOT NULL")
        return sum(self._count("kept")) / total if total else 1.0

    def _measured_less(self, is_lost: str) -> set[tuple[str, str, str]]:
        """The metrics that lost more of the candidate's answers than of the baseline's, beyond
        chance. `is_lost` is a condition on a score with no value."""
        store, lost = self._store, f"value IS NULL AND {is_lost}"
        found = set()
        for series, olds, old, news, new in store.rows(
            f"""SELECT yardstick, count(*) FILTER (arm = 0), avg(share) FILTER (arm = 0),
                count(*) FILTER (arm = 1), avg(share) FILTER (arm = 1)
            FROM (
                SELECT yardstick, arm, avg(if({lost}, 0, 1)) AS share
                FROM scores JOIN kept USING (n)
                WHERE answered AND yardstick IN (SELECT yardstick FROM scores WHERE {lost})
                GROUP BY yardstick, arm, {"n" if self._match == "none" else "question"})
            GROUP BY yardstick HAVING min(arm) < max(arm)"""
        ):
            both = as_share((olds * old + news * new) / (olds + news))
            noise = Z * math.sqrt(both * (1 - both) * (1 / olds + 1 / news))
            if old - new > max(MOST_UNANSWERED * old, noise) and series in store.metrics:
                info = store.metrics[series]
                found.add((info.kind, info.metric, info.version))
        return found

    def _metrics(self) -> Iterator[MetricComparison]:
        store = self._store
        counts = store.rows(
            """SELECT series, count(value) FILTER (arm = 0), count(value) FILTER (arm = 1),
                count(*) FILTER (arm = 0), count(*) FILTER (arm = 1)
            FROM chosen GROUP BY series HAVING count(value) > 0"""
        )
        if self._match == "none":
            values, failures = (
                pairing.each_side(store.transaction, of) for of in ("value", "failed")
            )
        else:
            found = pairing.paired(store.transaction, share_sessions=self._match == "id")
            one_sided = store.rows(
                """SELECT series, count(*) FROM (
                    SELECT series FROM chosen WHERE value IS NULL GROUP BY series, question
                    HAVING min(arm) = max(arm))
                GROUP BY series"""
            )
        for series, old, new, all_old, all_new in counts:
            info = store.metrics[series]
            blank = MetricComparison(
                *(info.kind, info.metric, info.version, info.higher_is_better),
                *(0, "too_little_data"),
                baseline_measured=old,
                candidate_measured=new,
            )
            # A metric that chooses its turns may choose different ones on each side, and leave out
            # those where the two differ most.
            if self._match == "none":
                shares = (old / all_old, new / all_new) if old and new else (0, 1)
                if min(shares) < (1 - _MOST_UNEVEN) * max(shares):
                    yield blank
                else:
                    sides = [(sums[series, 0], sums[series, 1]) for sums in (values, failures)]
                    yield of_unpaired(blank, *sides)
            elif series in found and (
                dict(one_sided).get(series, 0) <= _MOST_ONE_SIDED * found[series].pairs
            ):
                yield of_pairs(blank, found[series])
            else:
                yield blank

    def _contests(self) -> tuple[list[views.Contests], int]:
        """Also gives the number of tournaments that were left out."""
        store, names = self._store, self._names
        infos = {(i.metric, i.version): n for n, i in store.metrics.items() if i.kind == "best_of"}
        if not infos:
            return [], 0
        shadowed = [None, *(store.sides[side].shadow_of for side in self._arms)]
        rows = store.rows(
            f"""SELECT n FROM results WHERE kind = 'best_of' AND {store.within(self._scope)}
            ORDER BY hash(session, 2) LIMIT $most""",
            most=self._most and self._most // 20,
        )
        numbers = sorted(n for (n,) in rows)
        store.keep(
            "contests",
            "SELECT 0 AS series, 0 AS question, 0 AS arm, '' AS session, 0 AS value LIMIT 0",
        )
        number = left_out = 0
        for first in range(0, len(numbers), _AT_ONCE):
            outcomes = []
            for result in store.merged(numbers[first : first + _AT_ONCE]).values():
                # Two shadows may both shadow another assistant too.
                if result.shadow_of not in shadowed:
                    continue
                unfair = False
                for name, score in result.every_score():
                    if (series := infos.get((name, score.version))) is None:
                        continue
                    fair = fair_contests(score)
                    met = [c for c in fair if {c["left_id"], c["right_id"]} == {*names}]
                    unfair |= not met and {*names} <= contestants(score)
                    for contest in met:
                        number += 1
                        # Assistants in a file share questions, but not sessions.
                        other = str(contest.get("right_session_id", result.session_id))
                        for arm, who in enumerate(names):
                            session = result.session_id if who == contest["left_id"] else other
                            won = int(contest.get("winner_id") == who)
                            outcomes.append([series, number, arm, session, won])
                left_out += unfair
            store.rows(
                """INSERT INTO contests SELECT row[1], row[2], row[3], row[4], row[5]
                FROM (SELECT unnest(from_json($rows, '[["TEXT"]]')) AS row)""",
                rows=orjson.dumps(outcomes).decode(),
            )
        store.rows(
            """CREATE OR REPLACE TEMP VIEW answers AS
            SELECT * REPLACE (hash(session) AS session), 0 AS failed FROM contests"""
        )
        found = pairing.paired(store.transaction, share_sessions=False)
        return [of_contests(store.metrics[n], found[n]) for n in sorted(found)], left_out

    def pairs(self, request: views.PairsRequest) -> views.Pairs:
        store = self._store
        if self._match == "none":
            return views.Pairs(0, [])
        series = store.yardsticks(request.metric, request.version) if request.metric else []
        series = [n for n in series if store.metrics[n].kind != "best_of"]
        if not request.metric and request.outcome not in (None, "call_failed"):
            raise ConfigError("Wins, losses and ties are of one metric. Name it.")
        info = store.metrics[series[0]] if series else None
        way = store.bind(-1 if info and info.higher_is_better is False else 1)
        number = series[0] if series else 0
        own = f"SELECT n, value FROM scores WHERE yardstick = {store.bind(number)}"
        valued = f"""(FROM asked LEFT JOIN ({own}) USING (n)
            WHERE kind = {store.bind(info.kind if info else "turn")}::kind)"""
        store.keep(
            "compared",
            f"""SELECT *, (new_value - old_value) * {way} AS gain, CASE
                WHEN NOT is_answered THEN 'call_failed' WHEN gain > 1e-9 THEN 'win'
                WHEN gain < -1e-9 THEN 'loss' WHEN gain IS NOT NULL THEN 'tie' END AS outcome
            FROM (
                SELECT question, max(if(arm = 1, n, NULL)) AS latest,
                    avg(if(arm = 0, value, NULL)) AS old_value,
                    avg(if(arm = 1, value, NULL)) AS new_value,
                    bool_or(answered AND arm = 0) AND bool_or(answered AND arm = 1) AS is_answered
                FROM {valued} GROUP BY question HAVING min(arm) < max(arm))
            WHERE if($outcome IS NULL, $every OR outcome IS NOT NULL, outcome = $outcome)""",
            outcome=request.outcome,
            every=not request.metric,
        )
        (total,) = store.row("SELECT count(*) FROM compared")
        order = "round(abs(gain), 9) DESC NULLS LAST, latest DESC"
        # Of a side's answers, one that was measured or at least given. Of those, the winner's best
        # and the loser's worst, since they are why it won. Then the latest.
        rows = store.rows(
            f"""SELECT arg_max(n, rank) FILTER (arm = 0), arg_max(n, rank) FILTER (arm = 1),
                old_value, new_value, outcome,
                count(value) FILTER (arm = 0), count(value) FILTER (arm = 1)
            FROM (
                SELECT *, (value IS NOT NULL, answered, coalesce(value * {way} * (2 * arm - 1)
                    * CASE outcome WHEN 'win' THEN 1 WHEN 'loss' THEN -1 END, 0), n) AS rank
                FROM (FROM compared ORDER BY {order} LIMIT $limit OFFSET $offset)
                JOIN {valued} USING (question))
            GROUP BY old_value, new_value, outcome, gain, latest ORDER BY {order}""",
            limit=request.limit,
            offset=request.offset,
        )
        shaped = shape(store, store.merged(n for row in rows for n in row[:2]), _LONGEST_TEXT)
        return views.Pairs(
            total,
            [
                views.Pair(shaped[old], shaped[new], *rest)
                for old, new, *rest in rows
                if old in shaped and new in shaped
            ],
        )
