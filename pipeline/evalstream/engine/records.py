"""Finished work as the records that are written: results, and retries."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from evalstream.model.conversation import ModelCall
from evalstream.model.result import ClosedBy, Kind, Result, SessionSummary, result_id, unchecked
from evalstream.model.stored import Retry
from evalstream.model.work import Scores, SessionWork, TurnWork

_BLANK_TURN: dict[str, Any] = dict.fromkeys(Result.model_fields)
_BLANK_TURN.update(schema_version=1, kind="turn", clipped=False)


def id_of(kind: Kind, session: SessionWork, qa_id: str | None) -> str:
    """The result id of a turn, or of the session that begins with that turn."""
    metadata, namespace = session.metadata, session.options.namespace
    return result_id(
        kind, namespace, metadata.assistant_id, metadata.session_id, qa_id, session.shadow_of
    )


def id_of_session(session: SessionWork) -> str:
    return id_of("session", session, session.turns[0].batch.qa_id if session.turns else None)


def turn_result(session: SessionWork, work: TurnWork) -> Result:
    metadata, batch = session.metadata.__dict__, work.batch.__dict__  # Quicker, as in `Turn.of`.
    fields = _BLANK_TURN.copy()  # A literal of this size grows its table again and again.
    fields["session_id"] = session_id = metadata["session_id"]
    fields["assistant_id"] = assistant_id = metadata["assistant_id"]
    fields["qa_id"] = qa_id = batch["qa_id"]
    fields["shadow_of"] = shadow_of = session.shadow_of
    namespace = session.options.namespace
    fields["id"] = result_id("turn", namespace, assistant_id, session_id, qa_id, shadow_of)
    fields["query"], fields["assistant"] = batch["query"], batch["assistant"]
    fields["language"] = metadata["language"]
    fields["trace_id"], fields["span_id"] = batch["trace_id"], batch["span_id"]
    fields["attributes"], fields["scores"] = batch["attributes"].copy(), work.scores.copy()
    fields["runner"] = work.runner_call
    if (call := batch["model_call"]) is not None and isinstance(call, ModelCall):
        fields["model_call"] = call
    fields["source"] = work.origin
    fields["event_time"], fields["scored_at"] = work.event_time, datetime.now(UTC)
    return unchecked(Result, fields)


def session_result(session: SessionWork, scores: Scores, closed_by: ClosedBy) -> Result:
    metadata = session.metadata
    return Result(
        id=id_of_session(session),
        kind="session",
        session_id=metadata.session_id,
        assistant_id=metadata.assistant_id,
        shadow_of=session.shadow_of,
        language=metadata.language,
        attributes={k: v for work in session.turns for k, v in work.batch.attributes.items()},
        scores=scores.copy(),
        clipped=session.clipped,
        session=SessionSummary(turns=len(session.turns), closed_by=closed_by),
        source=session.origin,
        event_time=session.event_time,
        scored_at=datetime.now(UTC),
    )


def tournament_result(contestants: Sequence[SessionWork], scores: Scores) -> Result:
    first, shadow_of = contestants[0], contestants[-1].shadow_of
    asked = [work.batch for work in first.turns]
    questions = [[batch.qa_id, batch.query] for batch in asked]
    # Shadows contest one production session. Assistants in a file share only their questions.
    session_id = first.metadata.session_id if shadow_of else None
    winner = next(iter(scores.values())).details.get("winner")
    return Result(
        id=result_id("best_of", first.options.namespace, None, session_id, questions, shadow_of),
        kind="best_of",
        session_id=first.metadata.session_id,
        assistant_id=winner if isinstance(winner, str) else None,
        qa_id=asked[0].qa_id if len(asked) == 1 else None,
        shadow_of=shadow_of,
        query=asked[0].query if len(asked) == 1 else None,
        language=first.metadata.language,
        attributes=asked[0].attributes,
        scores=scores,
        source=first.origin,
        event_time=first.event_time,
        scored_at=datetime.now(UTC),
    )


def retry_of(result: Result, sessions: Sequence[SessionWork], finished: bool = False) -> Retry:
    fields = {
        "schema_version": 1,
        "id": result.id,
        "kind": result.kind,
        "conversations": [session.to_stored() for session in sessions],
        "outline": [],
        "scores": {} if result.kind == "turn" else result.scores,
        "closed_by": result.session.closed_by if result.session else None,
        "source": result.source,
        "attempts": sessions[0].attempt,
        "failed_at": datetime.now(UTC),
        "finished": finished,
        "earlier_history": None,
    }
    return unchecked(Retry, fields)
