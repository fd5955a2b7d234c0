"""Writing to the store: results a block at a time, merging repeats, labels, and expiry."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import get_args

import orjson

from evalstream.errors import UnreadableError
from evalstream.model.evidence import TEXTS
from evalstream.model.label import FEEDBACK_METRIC, Label, label_key
from evalstream.model.result import ClosedBy, Kind, Result, encode
from evalstream.model.text import mend
from evalstream.results.database import Transaction
from evalstream.results.parsing import looks_like_a_label, parse, parse_label

_PICK = "STRUCT(metric TEXT, version TEXT, flagged BOOLEAN, chance DOUBLE)"
# Anything can be read as TEXT. What is read as JSON keeps its quotes, and so shows its type.
_SHAPE = json.dumps(
    dict.fromkeys(("id", "kind", "session_id", "assistant_id", "qa_id", "shadow_of"), "TEXT")
    | dict.fromkeys(("query", "assistant", "context", "trace_id"), "TEXT")
    | dict.fromkeys(("event_time", "scored_at"), "TEXT")
    | {
        "schema_version": "JSON",
        "attributes": "MAP(TEXT, TEXT)",
        "scores": "MAP(TEXT, STRUCT(status TEXT, value JSON, passed JSON, reason JSON,"
        " version JSON, details JSON))",
        "runner": "STRUCT(name TEXT, success BOOLEAN, execution_time_ms DOUBLE, error TEXT)",
        "model_call": "STRUCT(input_tokens BIGINT, output_tokens BIGINT)",
        "source": 'STRUCT(topic TEXT, "offset" BIGINT, line BIGINT)',
        "session": "STRUCT(closed_by TEXT)",
    }
)
# The fields whose JSON types are checked, and a letter for each type: `v` for text, `u` and `d` for
# whole and other numbers, `b` for a boolean, `o` for an object, `n` for null and `-` for none.
_LAYOUT = {
    "id session_id assistant_id attributes scores clipped": "vv[vn]oob",
    "qa_id shadow_of query assistant context reference language trace_id span_id": "[vn-]{9}",
    "runner .name .success .execution_time_ms .first_token_ms .error .detail": (
        "ovb[ud][udn][vn]{2}|n-{6}"
    ),
    "model_call .finish_reason .refused .input_tokens .output_tokens .latency_ms": (
        "o[vn]b[un]{2}[udn]|[n-]-{5}"
    ),
    "source .topic .partition .offset .file .line": "ovuu--|o---vu|n-{5}",
    "session .turns": "ou|n-",
}
_PATHS = [
    f"$.{names.split()[0]}{name}" if name[0] == "." else f"$.{name}"
    for names in _LAYOUT
    for name in names.split()
]
_IS_LAID_OUT = re.compile("".join(f"(?:{types})" for types in _LAYOUT.values())).fullmatch
# DuckDB's BIGINT is a number below zero, which needs a second look.
_LETTERS = {"VARCHAR": "v", "UBIGINT": "u", "DOUBLE": "d", "BOOLEAN": "b", "OBJECT": "o"}
_LETTERS |= {"NULL": "n", "": "-"}


def _seconds(text: str) -> str:
    """SQL for an ISO time in seconds. It is null for any other spelling, and with no zone."""
    offset = (
        f"TRY_CAST({text}[-6:-4] AS INT) * 3600 + TRY_CAST({text}[-6] || {text}[-2:] AS INT) * 60"
    )
    return f"""CASE
        WHEN {text} LIKE '____-__-__T__:__:__%Z' THEN epoch(TRY_CAST({text} AS TIMESTAMP))
        WHEN {text} LIKE '____-__-__T__:__:__%___:__' AND {text}[-6] IN ('+', '-')
        THEN epoch(TRY_CAST({text}[:-7] AS TIMESTAMP)) - ({offset}) END"""


# A line is plain if its values are as evalstream writes them, and so is its layout. Only the others
# take Python's time: `parse` refuses them, or they are written out plainly and come here again.
_BLOCK = f"""
WITH parsed AS (
    SELECT line, json, TRY(from_json(json, '{_SHAPE}')) AS r,
        hash(TRY(json_type(json, {_PATHS}))) AS layout
    FROM (SELECT TRY(decode(unnest)) AS json, ordinality - 1 AS line
          FROM unnest($lines::BLOB[]) WITH ORDINALITY)
), timed AS (
    SELECT *, {_seconds("r.event_time")} AS event_time, {_seconds("r.scored_at")} AS scored
    FROM parsed
)
SELECT $first + line AS n, json, layout, hash(r.id) AS key, TRY_CAST(r.kind AS kind) AS kind,
    coalesce(r.assistant_id, '') AS assistant_id, r.shadow_of, coalesce(event_time, scored) AS time,
    hash(r.session_id) AS session, hash(r.session_id, coalesce(r.qa_id, '')) AS turn,
    hash(r.qa_id) AS qa, if(r.query != '', hash(r.query), NULL) AS question,
    if(r.trace_id != '', trace_key(r.trace_id), NULL) AS trace, event_time IS NOT NULL AS dated,
    coalesce(r.source."offset", r.source.line, 0) AS position, scored,
    r.source.topic IS NOT NULL AS is_live, r.runner, r.model_call, r.attributes, r.scores,
    lower(coalesce(r.query, '')) AS lower_question,
    if($searchable, lower(concat(r.assistant, chr(10), r.context)), '') AS lower_rest,
    coalesce(
        r.schema_version = '1' AND r.kind IN {get_args(Kind)}
        AND (r.session IS NULL OR r.session.closed_by IN {get_args(ClosedBy)})
        AND scored IS NOT NULL AND (r.event_time IS NULL OR event_time IS NOT NULL)
        AND r.attributes IS NOT NULL AND r.scores IS NOT NULL
        AND NOT list_contains([
            coalesce(NOT (v ^@ '{{' OR v ^@ '[' OR v IN ('NaN', 'Infinity', '-Infinity')), false)
            FOR v IN map_values(r.attributes)], false),
        false) AS plain
FROM timed
"""
_SCORES = f"""
SELECT n, kind, metric, s.version::TEXT AS version,
    if(s.status = 'ok', TRY_CAST(s.value::TEXT AS DOUBLE), NULL) AS value,
    TRY_CAST(CASE WHEN s.status != 'ok' THEN s.status WHEN s.passed::TEXT = 'false' THEN 'failed'
        ELSE 'passed' END AS outcome) AS outcome,
    if(s.status != 'ok', left(coalesce(s.reason ->> '$', 'unknown'), 60), NULL) AS code,
    if(s.status != 'ok', left(s.details ->> 'detail', 200), NULL) AS detail,
    if(contains(s.details, '"audits"'), from_json(s.details -> 'audits', '"{_PICK}[]"'), NULL)
        AS audits,
    if(contains(s.details, '"judge_cost"'), TRY_CAST(s.details ->> 'judge_cost' AS DOUBLE), NULL)
        AS judge_cost,
    coalesce(
        s.version::TEXT ^@ '"' AND coalesce(s.reason::TEXT ^@ '"', true) AND s.details::TEXT ^@ '{{'
        AND coalesce(s.passed::TEXT IN ('true', 'false'), true)
        AND if(s.status = 'ok', value BETWEEN 0 AND 1,
            s.status IN ('skipped', 'error') AND s.value IS NULL),
        false) AS plain
FROM (SELECT n, kind, unnest(map_keys(scores)) AS metric, unnest(map_values(scores)) AS s
    FROM block)
"""
_INSERTS = (
    """INSERT INTO sides
    SELECT (SELECT coalesce(max(side), 0) FROM sides) + row_number() OVER (ORDER BY n),
        new.* EXCLUDE n
    FROM (SELECT assistant_id, shadow_of, min(n) AS n FROM block
        WHERE kind != 'best_of' GROUP BY ALL) new
    ANTI JOIN sides ON new.assistant_id = sides.assistant_id
        AND new.shadow_of IS NOT DISTINCT FROM sides.shadow_of""",
    """INSERT INTO yardsticks
    SELECT (SELECT coalesce(max(yardstick), 0) FROM yardsticks) + row_number()
        OVER (ORDER BY n, metric),
        kind, metric, version
    FROM (SELECT kind, metric, version ->> '$' AS version, n
          FROM (SELECT kind, metric, version, min(n) AS n FROM block_scores GROUP BY ALL))
    ANTI JOIN yardsticks USING (kind, metric, version)""",
    """INSERT INTO records
    SELECT n, key, strlen(json) + strlen(lower_question) + strlen(lower_rest), json, lower_question,
        lower_rest
    FROM block""",
    """CREATE TEMP TABLE block_results AS
    SELECT n, key, kind, coalesce(side, 0) AS side, sides.shadow_of IS NOT NULL AS shadow, time,
        session, turn, qa, question, trace, dated, position, scored,
        if(is_live, greatest(0, scored - time) * 1000, NULL), runner.name,
            coalesce(runner.success, true),
        if(runner.success AND isfinite(runner.execution_time_ms), runner.execution_time_ms, NULL),
        if(NOT runner.success, left(coalesce(runner.error, 'unknown'), 60), NULL),
        if(model_call.input_tokens < 1e10, greatest(0, model_call.input_tokens), NULL),
        if(model_call.output_tokens < 1e10, greatest(0, model_call.output_tokens), NULL),
        n IN (SELECT n FROM block_scores WHERE value IS NOT NULL),
        n IN (SELECT n FROM block_scores WHERE outcome = 'failed')
    FROM block LEFT JOIN sides
        ON if(kind != 'best_of', block.assistant_id, NULL) = sides.assistant_id
        AND block.shadow_of IS NOT DISTINCT FROM sides.shadow_of""",
    "INSERT INTO results FROM block_results",
    """INSERT INTO scores
    SELECT n, side, shadow, time, yardstick, outcome, value, code, detail, n, scored, true,
        if(judge_cost BETWEEN 0 AND 1e9, judge_cost, NULL)
    FROM block_scores s JOIN (SELECT n, side, shadow, time, scored FROM block_results) USING (n)
    JOIN yardsticks y ON y.kind = s.kind AND y.metric = s.metric
        AND to_json(y.version)::TEXT = s.version""",
    """INSERT INTO attributes SELECT n, name, left(value, 200)
    FROM (SELECT n, unnest(map_keys(attributes)) AS name, unnest(map_values(attributes)) AS value
          FROM block)""",
    """INSERT INTO picks SELECT n, yardstick, pick.metric, pick.version, pick.chance
    FROM (SELECT n, kind, metric, version ->> '$' AS version, unnest(audits) AS pick
          FROM block_scores WHERE audits IS NOT NULL)
    JOIN yardsticks USING (kind, metric, version)
    WHERE pick.flagged IS NOT NULL AND pick.chance > 1e-12 AND pick.chance <= 1""",
    "DROP TABLE block_results",
)

# The rule of merging.py, for any number of ids at once. A test holds the two together.
_REPEATED = """
SELECT key, n, first(n) OVER (PARTITION BY key ORDER BY answered DESC, scored DESC, n DESC)
    AS winner
FROM results WHERE key IN (
    SELECT key FROM results WHERE key IN (SELECT key FROM results WHERE n >= $first)
    GROUP BY key HAVING count(*) > 1)
"""
_WINNING_SCORES = """
WITH best AS (
    SELECT scores.*, winner FROM scores JOIN repeated USING (n)
    QUALIFY row_number() OVER (
        PARTITION BY winner, yardstick ORDER BY value IS NULL, scored DESC, origin DESC) = 1
)
SELECT winner AS n, r.side, r.shadow, r.time, yardstick, outcome, value, code, detail, origin,
    best.scored,
    row_number() OVER (PARTITION BY winner, metric ORDER BY best.scored DESC, origin DESC) = 1
        AS newest,
    judge_cost
FROM best JOIN results r ON r.n = winner JOIN yardsticks USING (yardstick)
"""
_MERGE = (
    "DELETE FROM scores WHERE n IN (SELECT n FROM repeated)",
    "INSERT INTO scores FROM winning",
    "DELETE FROM results WHERE n IN (SELECT n FROM repeated WHERE n != winner)",
    "DELETE FROM attributes WHERE n IN (SELECT n FROM repeated WHERE n != winner)",
    """UPDATE results SET measured = now.measured, flagged = now.flagged
    FROM (SELECT n, count(value) > 0 AS measured, bool_or(outcome = 'failed') AS flagged
          FROM winning WHERE newest GROUP BY n) now
    WHERE results.n = now.n
        AND (results.measured, results.flagged) != (now.measured, now.flagged)""",
    """DELETE FROM records WHERE key IN (SELECT key FROM repeated)
    AND n NOT IN (SELECT winner FROM repeated UNION SELECT origin FROM winning)""",
)

_LABEL_SHAPE = json.dumps(
    [
        dict.fromkeys(("key", "result_id", "session_id", "qa_id", "trace_id"), "TEXT")
        | dict.fromkeys(("assistant_id", "metric", "source", "by", "note", "sample"), "TEXT")
        | {"passed": "BOOLEAN", "at": "DOUBLE", "number": "BIGINT"}
    ]
)
_NEW_LABELS = f"""
INSERT INTO labels
SELECT $first + number, key, if(by_result, hash(result_id), NULL),
    if(NOT by_result AND session_id != '' AND qa_id != '', hash(session_id, qa_id), NULL),
    if(NOT by_result AND trace_id != '', trace_key(trace_id), NULL),
    if(NOT by_result AND coalesce(session_id, '') = '' AND qa_id != '', hash(qa_id), NULL),
    assistant_id, metric, passed, source, "by", note, "at", sample,
    200 + strlen(concat(assistant_id, metric, "by", note, sample))
FROM (
    SELECT *, coalesce(result_id != '', false) AS by_result
    FROM (SELECT unnest(from_json($labels, '{_LABEL_SHAPE}'), recursive := true))
)"""
_REPLACED_LABELS = """
DELETE FROM labels WHERE number IN (
    SELECT number FROM labels WHERE key IN (SELECT key FROM labels WHERE number >= $first)
    QUALIFY row_number() OVER (PARTITION BY key ORDER BY given DESC, number DESC) > 1)
"""

# What the narrow tables, and blocks that are partly empty, add to a record's texts.
_BYTES_A_RECORD = 250
_LABELS_SHARE = 0.1
# The file frees rows by the group, and writes a block's new state before it frees the old.
_SLACK_BYTES = 100 * 2**20
_LONGEST_RECORD, _LONGEST_TEXT = 4 * 2**20, 150_000


@dataclass
class Added:
    records: int = 0
    """The results that were taken."""
    unreadable: list[tuple[int, UnreadableError]] = field(default_factory=list)
    """By line, from 0."""


@dataclass(frozen=True)
class Choice:
    """Which records to take. It looks at each before they are merged."""

    since: float | None = None
    until: float | None = None
    matches: Callable[[object], bool] | None = None


def add_results(
    transaction: Transaction,
    lines: Sequence[bytes],
    choice: Choice | None = None,
    *,
    searchable: bool = True,
) -> Added:
    """Add results, and any labels among them. Call `merge_repeats` before any view.

    Without `searchable`, a search finds only questions, and there is less to write."""
    added, first = Added(), _take_numbers(transaction, len(lines))
    modest = [line if len(line) <= _LONGEST_RECORD else b"" for line in lines]
    transaction.keep("block", _BLOCK, lines=modest, first=first, searchable=searchable)
    transaction.keep("block_scores", _SCORES)
    if others := _not_plain(transaction):
        plain, labels = [b""] * len(lines), []
        for number in (n - first for n in others):
            line = lines[number].removeprefix(b"\xef\xbb\xbf")
            try:
                if looks_like_a_label(line):
                    labels.append(parse_label(line))
                elif line.strip():
                    plain[number] = _plainly(parse(line))
            except UnreadableError as error:
                added.unreadable.append((number, error.with_traceback(None)))
        add_labels(transaction, labels)
        _drop(transaction, others)
        if any(plain):
            again = f"INSERT INTO block FROM ({_BLOCK}) WHERE json != ''"
            transaction.rows(again, lines=plain, first=first, searchable=searchable)
            transaction.keep("block_scores", _SCORES)
    if choice:
        _drop(transaction, _unwanted(transaction, choice))
    (added.records,) = transaction.row("SELECT count(*) FROM block")
    for statement in _INSERTS if added.records else ():
        transaction.rows(statement)
    return added


def merge_repeats(transaction: Transaction, first: int = 0) -> None:
    """Merge the ids that have a record from number `first` on."""
    transaction.keep("repeated", _REPEATED, first=first)
    if transaction.row("SELECT count(*) FROM repeated")[0]:
        transaction.keep("winning", _WINNING_SCORES)
        for statement in _MERGE:
            transaction.rows(statement)


def next_number(transaction: Transaction) -> int:
    return int(transaction.row("SELECT next FROM evalstream_store")[0])


def add_labels(transaction: Transaction, labels: Sequence[Label]) -> None:
    if not labels:
        return
    rows = [
        vars(label)
        | {"key": label_key(label).decode(), "at": label.at.timestamp(), "number": number}
        | {"sample": label.sample and label.sample.model_dump_json()}
        for number, label in enumerate(labels)
    ]
    first = _take_numbers(transaction, len(labels))
    transaction.rows(_NEW_LABELS, labels=orjson.dumps(mend(rows)).decode(), first=first)
    transaction.rows(_REPLACED_LABELS, first=first)


def remove_labels(transaction: Transaction, keys: list[str]) -> None:
    if keys:
        transaction.rows("DELETE FROM labels WHERE key IN (SELECT unnest($keys))", keys=keys)


def expire(transaction: Transaction, before: float, most_bytes: int) -> None:
    """Drop the results that were scored before a time, and then the oldest that don't fit."""
    (last_gone,) = transaction.row(
        """SELECT coalesce(max(last), -1) FROM (
            SELECT max(n) AS last, sum(sum(size + $extra)) OVER (ORDER BY n // 64 DESC) AS newer
            FROM records GROUP BY n // 64)
        WHERE newer > $room""",
        extra=_BYTES_A_RECORD,
        room=max(most_bytes / 2, most_bytes * (1 - _LABELS_SHARE) - _SLACK_BYTES),
    )
    transaction.keep(
        "gone",
        "SELECT n, key FROM results WHERE scored < $before OR n <= $last",
        before=before,
        last=last_gone,
    )
    if transaction.row("SELECT count(*) FROM gone")[0]:
        for table in ("results", "scores", "attributes"):
            transaction.rows(f"DELETE FROM {table} WHERE n IN (SELECT n FROM gone)")
        transaction.rows("DELETE FROM records WHERE key IN (SELECT key FROM gone)")
        transaction.rows("DELETE FROM picks WHERE origin NOT IN (SELECT n FROM records)")
        transaction.rows("DELETE FROM sides WHERE side NOT IN (SELECT DISTINCT side FROM results)")
        transaction.rows(
            "DELETE FROM yardsticks WHERE yardstick NOT IN (SELECT DISTINCT yardstick FROM scores)"
        )
    # A label outlasts the span as long as its result does. Thumbs give way to people's labels.
    has_result = " UNION ALL ".join(
        f"""SELECT number FROM labels SEMI JOIN results ON labels.{ours} = results.{theirs}
        WHERE given < $before"""
        for ours, theirs in (("result", "key"), ("turn", "turn"), ("trace", "trace"), ("qa", "qa"))
    )
    transaction.rows(
        f"""DELETE FROM labels WHERE number IN (
            SELECT number FROM labels QUALIFY
                sum(size) OVER (ORDER BY metric = $feedback, number DESC) > $room
            ) OR (given < $before AND number NOT IN ({has_result}))""",
        feedback=FEEDBACK_METRIC,
        room=most_bytes * _LABELS_SHARE,
        before=before,
    )


def clear(transaction: Transaction, *, labels: bool) -> None:
    """Drop every label, or else every result."""
    of_results = ("records", "results", "scores", "attributes", "picks", "yardsticks", "sides")
    for table in ("labels",) if labels else of_results:
        transaction.rows(f"DELETE FROM {table}")


def _plainly(result: Result) -> bytes:
    """DuckDB needs many times a record's size in memory, so a huge one loses some of its text."""
    if len(line := encode(result)) > _LONGEST_RECORD:
        texts = {name: (text := getattr(result, name)) and text[:_LONGEST_TEXT] for name in TEXTS}
        line = encode(result.model_copy(update=texts | {"clipped": True}))
    if len(line) > _LONGEST_RECORD:
        raise UnreadableError("too_large", "it has over 4 MiB, even with its texts cut")
    return line


def _not_plain(transaction: Transaction) -> list[int]:
    """Lines come in a few layouts, so one of each speaks for the rest."""
    layouts = transaction.rows(
        f"""SELECT layout, TRY(json_type(json, {_PATHS})) FROM block
        WHERE n IN (SELECT min(n) FROM block WHERE plain GROUP BY layout)"""
    )
    usual = [
        str(layout)
        for layout, types in layouts
        if _IS_LAID_OUT("".join(_LETTERS.get(each or "", "?") for each in types))
    ]
    rows = transaction.rows(
        """SELECT n FROM block WHERE NOT plain OR NOT list_contains($usual::UBIGINT[], layout)
        UNION SELECT n FROM block_scores WHERE NOT plain ORDER BY n""",
        usual=usual,
    )
    return [n for (n,) in rows]


def _unwanted(transaction: Transaction, choice: Choice) -> list[int]:
    unwanted = []
    if choice.since is not None or choice.until is not None:
        outside = "SELECT n FROM block WHERE time < $since OR time >= $until"
        unwanted += [
            n for (n,) in transaction.rows(outside, since=choice.since, until=choice.until)
        ]
    if matches := choice.matches:
        rows = transaction.rows("SELECT n, json(json) FROM block")
        unwanted += [n for n, line in rows if not matches(json.loads(line))]
    return unwanted


def _drop(transaction: Transaction, numbers: list[int]) -> None:
    for table in ("block", "block_scores") if numbers else ():
        transaction.rows(f"DELETE FROM {table} WHERE n IN {transaction.among(numbers)}")


def _take_numbers(transaction: Transaction, count: int) -> int:
    first = next_number(transaction)
    transaction.rows("UPDATE evalstream_store SET next = $next", next=first + count)
    return first
