"""Lists of answers, and answers in their conversations."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, Literal, cast

from evalstream.model.evidence import TEXTS, evidence_in, within
from evalstream.model.label import FEEDBACK_METRIC
from evalstream.model.result import Result, Score
from evalstream.results import views
from evalstream.results.merging import Merged
from evalstream.results.phrases import phrase_pattern
from evalstream.results.snapshot import Snapshot
from evalstream.results.views import LONGEST_EXCERPT, MOST_METRICS

_BEFORE, _AFTER, _OF_A_SESSION = 8, 3, 20
_MOST_RIVALS = 4
_MOST_TERMS = 8
_MOST_ITEMS = 100
"""Of one answer's scores, attributes and labels."""
_TERM = re.compile(r'"([^"]+)"|(\S+)')

_THREADS = """
WITH turns AS (
    SELECT n, session, side, turn, count(*) OVER conversation AS length,
        row_number() OVER (conversation ORDER BY if(dated, time, 0), position, n) AS place
    FROM results WHERE kind = 'turn' AND session IN (SELECT session FROM asked)
    WINDOW conversation AS (PARTITION BY session, side)
), spans AS (
    SELECT asked.n, asked.session, home, length, place AS own,
        greatest(1, place - $before) AS first, least(length, place + $after) AS last
    FROM asked JOIN turns
        ON (turns.session, turns.side, turns.turn) = (asked.session, home, asked.turn)
    WHERE kind = 'turn'
    QUALIFY row_number() OVER (PARTITION BY asked.n ORDER BY turns.n != asked.n, place) = 1
    UNION ALL
    SELECT asked.n, asked.session, home, length, 0, greatest(1, length - $most + 1), length
    FROM asked JOIN turns ON (turns.session, turns.side, place) = (asked.session, home, 1)
    WHERE kind = 'session'
)
SELECT s.n, list(if(s.place = own, s.n, turns.n) ORDER BY s.place), min(first) - 1,
    min(s.length - last)
FROM (SELECT *, unnest(range(first, last + 1)) AS place FROM spans) s
JOIN turns ON (turns.session, turns.side, turns.place) = (s.session, home, s.place)
GROUP BY s.n
"""
# A shadow answered in production's conversation, so only its ids make it anyone's rival.
_RIVALS = """
WITH by_ids AS (
    SELECT asked.n, max(r.n) AS rival FROM asked JOIN results r USING (turn)
    WHERE r.kind = 'turn' AND asked.kind = 'turn' AND r.side != asked.side
        AND r.question IS NOT DISTINCT FROM asked.question
    GROUP BY asked.n, r.side
), by_text AS (
    SELECT asked.n, rival FROM asked JOIN (
        SELECT question, side, max(n) AS rival FROM results
        WHERE kind = 'turn' AND NOT shadow AND question IN (SELECT question FROM asked) GROUP BY ALL
    ) r USING (question)
    WHERE r.side != asked.side AND asked.n NOT IN (SELECT n FROM by_ids)
)
SELECT n, min(rival, $most) FROM (FROM by_ids UNION ALL FROM by_text) GROUP BY n
"""


def answers(store: Snapshot, request: views.AnswersRequest) -> views.Answers:
    terms = [quoted or word for quoted, word in _TERM.findall(request.search)][:_MOST_TERMS]
    shown = store.yardsticks(request.metric, request.version)
    chosen = f"yardstick IN {store.among(shown)}"
    conditions = " AND ".join(_conditions(store, request, chosen, terms))
    listed = f"(SELECT n, time, answered FROM results WHERE {conditions})"
    if terms or request.phrases or request.scope.attributes:
        store.keep("listed", f"FROM {listed}")  # Those take too long to do twice.
        listed = "listed"
    (total,) = store.row(f"SELECT count(*) FROM {listed}")
    order = "time, n" if request.sort == "oldest" else "time DESC, n DESC"
    if request.sort == "worst":
        upside_down = [n for n in shown if store.metrics[n].higher_is_better is False]
        counts = "value IS NOT NULL" if request.metric else "outcome = 'failed'"
        listed += f""" LEFT JOIN (
            SELECT n, count(*) FILTER (outcome = 'failed') AS failures,
                round(max(if(yardstick IN {store.among(upside_down)}, value, 1 - value)), 9)
                    AS badness
            FROM scores WHERE {counts} AND {chosen} AND {store.within(_times(request.scope))}
            GROUP BY n
        ) USING (n)"""
        # Failed scores, then failed calls, then the rest.
        rank = "CASE WHEN failures > 0 THEN 0 WHEN NOT answered THEN 1 ELSE 2 END"
        order = f"{rank}, badness DESC NULLS LAST, failures DESC, {order}"
    numbers = [
        n
        for (n,) in store.rows(
            f"SELECT n FROM {listed} ORDER BY {order} LIMIT $limit OFFSET $offset",
            limit=request.limit,
            offset=request.offset,
        )
    ]
    shadows = _matching_shadows(store, numbers) if terms else {}
    results = store.merged([*numbers, *shadows.values()])
    shaped = shape(store, results, LONGEST_EXCERPT)
    patterns = [*map(re.escape, terms), *(phrase_pattern(each, "re") for each in request.phrases)]
    finder = re.compile("|".join(patterns), re.IGNORECASE) if patterns else None
    return views.Answers(
        total,
        [
            views.AnswerRow(
                shaped[n],
                _hits(finder, results[n], results.get(shadows.get(n, -1))) if finder else [],
            )
            for n in numbers
            if n in results
        ],
    )


def _conditions(
    store: Snapshot, request: views.AnswersRequest, chosen: str, terms: list[str]
) -> Iterable[str]:
    bind, scope = store.bind, store.within(request.scope)

    def scored(condition: str) -> str:
        return f"n IN (SELECT n FROM scores WHERE {chosen} AND {condition})"

    yield scope
    of_sessions = [n for n, info in store.metrics.items() if info.kind == "session"]
    if of_sessions:
        own = f"n IN (SELECT n FROM scores WHERE yardstick IN {store.among(of_sessions)})"
        yield f"(kind = 'turn' OR {own})"
    else:
        yield "kind = 'turn'"
    tests = [] if request.reason is None else [f"code = {bind(request.reason)}"]
    if request.outcome == "call_failed":
        yield "NOT answered"
    elif request.outcome:
        tests.append(f"outcome = {bind(request.outcome)}::outcome")
    if request.outcome == "passed":
        yield "NOT " + scored("outcome = 'failed'")
    if tests or request.metric is not None or request.version is not None:
        yield scored(" AND ".join(tests) or "true")
    if request.role:
        yield "shadow" if request.role == "shadow" else "NOT shadow"
    if request.session_id is not None:
        yield f"session = hash({bind(request.session_id)})"
    if request.trace_id is not None:
        yield f"trace = trace_key({bind(request.trace_id)})"
    if request.feedback or request.labelled:
        store.join_labels()
    sides = {"up": "passed", "down": "NOT passed", "passed": "passed", "failed": "NOT passed"}
    if request.feedback:
        side = sides.get(request.feedback, "true")
        yield f"n IN (SELECT n FROM standing WHERE metric = {bind(FEEDBACK_METRIC)} AND {side})"
    if request.labelled:
        of = (
            f"!= {bind(FEEDBACK_METRIC)}" if request.metric is None else f"= {bind(request.metric)}"
        )
        labels = (
            f"SELECT * FROM standing WHERE metric {of} AND {sides.get(request.labelled, 'true')}"
        )
        if request.labelled == "disagrees":
            labels = f"""SELECT n FROM ({labels})
                JOIN (FROM scores JOIN yardsticks USING (yardstick)) USING (n, metric)
                WHERE newest AND value IS NOT NULL AND passed = (outcome = 'failed')"""
        yield f"n IN (SELECT n FROM ({labels}))"
    if request.phrases:
        found = " AND ".join(
            f"regexp_matches(question, {bind(phrase_pattern(each, 're2'))})"
            for each in request.phrases
        )
        # The plain search is many times quicker, and leaves the pattern little to do.
        first_words = (bind((each.lower().split() or [""])[0]) for each in request.phrases)
        likely = " AND ".join(f"contains(question, {word})" for word in first_words)
        store.keep("phrased", f"SELECT n FROM records WHERE if({likely}, {found}, false)")
        yield "n IN (FROM phrased)"
    if terms:
        found = " AND ".join(
            f"(contains(question, {term}) OR contains(rest, {term}))"
            for term in (f"lower({bind(each)})" for each in terms)
        )
        first, last = store.row(
            f"SELECT min(n), max(n) FROM results WHERE {store.within(_times(request.scope))}"
        )
        store.keep(
            "found",
            f"""SELECT n, turn, shadow FROM results WHERE n IN (
                SELECT n FROM records WHERE n BETWEEN $first AND $last AND {found})""",
            first=first,
            last=last,
        )
        whole = bind(request.search.strip())
        store.keep(
            "matches",
            f"""SELECT n FROM found UNION ALL
            SELECT n FROM results WHERE hash({whole}) IN (key, session)
                OR trace = trace_key({whole})
            UNION ALL
            SELECT n FROM results WHERE NOT shadow
                AND turn IN (SELECT turn FROM found WHERE shadow)""",
        )
        yield "n IN (FROM matches)"


def _times(scope: views.Scope) -> views.Scope:
    return views.Scope(since=scope.since, until=scope.until)


def _matching_shadows(store: Snapshot, numbers: list[int]) -> dict[int, int]:
    rows = store.rows(
        f"""SELECT r.n, min(found.n) FROM results r JOIN found USING (turn)
        WHERE found.shadow AND NOT r.shadow AND r.n IN {store.among(numbers)} GROUP BY r.n"""
    )
    return dict(rows)


def _hits(finder: re.Pattern[str], result: Merged, shadow: Merged | None) -> list[views.Hit]:
    texts: dict[Literal["query", "assistant", "context", "candidate"], str | None] = {
        "query": result.query,
        "assistant": result.assistant,
        "context": result.context,
        "candidate": shadow.assistant if shadow else None,
    }
    hits = []
    for name, text in texts.items():
        if text and (first := finder.search(text)):
            start = max(0, min(first.start() - LONGEST_EXCERPT // 4, len(text) - LONGEST_EXCERPT))
            end = start + LONGEST_EXCERPT
            excerpt = "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
            marks = [match.span() for match in finder.finditer(excerpt) if match[0]]
            hits.append(views.Hit(name, excerpt, marks))
    return hits


def conversations(
    store: Snapshot, numbers: Sequence[int], longest: int, *, blind: bool = False
) -> views.Conversations:
    """`blind` withholds all that would tell a labeller what others made of the answers."""
    store.keep(
        "asked",
        f"""SELECT n, kind, session, turn, question, r.side,
            if(kind = 'turn', coalesce(production.side, r.side), r.side) AS home
        FROM results r LEFT JOIN sides own USING (side) LEFT JOIN sides production
            ON production.assistant_id = own.shadow_of AND production.shadow_of IS NULL
        WHERE n IN {store.among(numbers)}""",
    )
    spans = store.rows(_THREADS, before=_BEFORE, after=_AFTER, most=_OF_A_SESSION)
    around = {n: (turns, earlier, later) for n, turns, earlier, later in spans}
    rivals = {} if blind else dict(store.rows(_RIVALS, most=_MOST_RIVALS))
    others = [*(turns for turns, *_ in around.values()), *rivals.values()]
    results = store.merged({*numbers, *(n for each in others for n in each)})

    def ids(some: list[int]) -> list[str]:
        return [results[n].id for n in some if n in results]

    threads = []
    for n in filter(results.__contains__, numbers):
        turns, earlier, later = around.get(n, ([n] * (results[n].kind == "turn"), 0, 0))
        threads.append(
            views.Thread(results[n].id, ids(turns), earlier, later, ids(rivals.get(n, [])))
        )
    if blind:
        _hide_what_only_failures_hold(list(results.values()))
    shaped = shape(store, results, longest, blind=blind)
    used = {(s.metric, s.version) for each in shaped.values() for s in each.scores}
    infos = [info for info in store.metrics.values() if (info.metric, info.version) in used]
    return views.Conversations(
        threads, {each.id: each for each in shaped.values()}, infos[: 5 * MOST_METRICS]
    )


def _hide_what_only_failures_hold(results: list[Merged]) -> None:
    """With `include_context: failed`, having a context would give the score away."""
    passed = [r for r in results if all(s.passed is not False for s in r.scores.values())]
    for name in ("context", "reference"):
        if passed and not any(getattr(result, name) for result in passed):
            for result in results:
                setattr(result, name, None)


def shape(
    store: Snapshot, results: dict[int, Merged], longest: int, *, blind: bool = False
) -> dict[int, views.Answer]:
    labels: dict[int, list[views.LabelView]] = defaultdict(list)
    if not blind:
        store.join_labels()
        for n, *label in store.rows(
            f"""SELECT n, metric, passed, source, author, note, given, sample IS NOT NULL
            FROM standing WHERE n IN {store.among(results)}
            QUALIFY row_number() OVER (PARTITION BY n ORDER BY given DESC) <= $most
            ORDER BY given, number""",
            most=_MOST_ITEMS,
        ):
            labels[n].append(views.LabelView(*label))
    return {n: _answer(result, longest, labels[n], blind) for n, result in results.items()}


def time_of(result: Result) -> float:
    return (result.event_time or result.scored_at).timestamp()


def _answer(
    result: Merged, longest: int, labels: list[views.LabelView], blind: bool
) -> views.Answer:
    call, model_call = result.runner, result.model_call
    failed = call if call and not call.success else None
    whole = {name: text for name in TEXTS if (text := getattr(result, name)) is not None}
    if failed:
        whole.pop("assistant", None)
    texts = {name: text[:longest] for name, text in whole.items()}
    lengths = {name: len(text) for name, text in texts.items()}
    scores = [] if blind else [_score(*each, lengths, longest) for each in result.every_score()]
    # Failures first, so that the bound never hides the reason why it is here.
    scores.sort(key=lambda score: score.outcome != "failed")
    latency = call.execution_time_ms if call else model_call.latency_ms if model_call else None
    return views.Answer(
        id=result.id,
        kind=result.kind,
        time=time_of(result),
        session_id=result.session_id,
        qa_id=result.qa_id,
        assistant_id=result.assistant_id or "",
        shadow_of=result.shadow_of,
        query=texts.get("query"),
        assistant=texts.get("assistant"),
        context=texts.get("context"),
        reference=texts.get("reference"),
        cut={name: len(text) - longest for name, text in whole.items() if len(text) > longest},
        clipped=result.clipped,
        call_error=(failed.error or "unknown") if failed else None,
        call_detail=failed.detail[:longest] if failed and failed.detail else None,
        runner=call.name if call else None,
        latency_ms=latency if latency is not None and abs(latency) < 1e15 else None,
        model_call={k: _modest(v) for k, v in model_call} if model_call else None,
        closed_by=result.session.closed_by if result.session else None,
        language=result.language,
        trace_id=result.trace_id,
        span_id=result.span_id,
        source=str(result.source) if result.source else None,
        attributes={k: _spelling(v) for k, v in list(result.attributes.items())[:_MOST_ITEMS]},
        scores=scores[:_MOST_ITEMS],
        labels=labels,
    )


def _score(name: str, score: Score, lengths: dict[str, int], longest: int) -> views.ScoreView:
    evidence, details = evidence_in(score), score.details
    if evidence:
        details = {key: value for key, value in details.items() if key != "evidence"}
    outcome: views.Outcome = "failed" if score.passed is False else "passed"
    return views.ScoreView(
        name,
        score.version,
        outcome if score.status == "ok" else score.status,
        score.value if score.status == "ok" else None,
        _cut(score.reason, longest) if score.reason else None,
        [views.Mark(**cast(Any, each)) for each in within(evidence, lengths)] if evidence else [],
        _cut(json.dumps(details, ensure_ascii=False), longest) if details else None,
    )


def _modest(value: object) -> object:
    """A message may claim any number of tokens, and JSON's writers take only 64 bits."""
    return None if isinstance(value, int) and not 0 <= value < 1e10 else value


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else text[:longest] + "…"


def _spelling(value: str | bool | float) -> str:
    """As the table of attributes has it."""
    return (value if isinstance(value, str) else json.dumps(value))[:200]
