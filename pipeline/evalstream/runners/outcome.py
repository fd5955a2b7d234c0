"""What `run_batch` returns, and the checks on a user's."""

import math
from typing import Self

from pydantic import ValidationError

from evalstream.calls.failure import describe, excerpt
from evalstream.errors import CallError
from evalstream.model.conversation import Batch
from evalstream.model.text import mend, one_line


class Outcome(tuple[Batch, bool, float]):
    """`(batch, success, milliseconds)`, which also knows why it failed."""

    error: CallError | None = None
    first_token_ms: float | None = None

    @classmethod
    def answered(cls, batch: Batch, ms: float, first_token_ms: float | None = None) -> Self:
        outcome = cls((batch, True, ms))
        outcome.first_token_ms = first_token_ms
        return outcome

    @classmethod
    def failed(cls, batch: Batch, ms: float, error: BaseException) -> Self:
        outcome = cls((batch, False, ms))
        # A new error, so that a result doesn't keep a traceback and its frames alive.
        if isinstance(error, CallError):
            outcome.error = CallError(error.code, excerpt(str(error.detail), 400))
        else:
            outcome.error = CallError("runner_failed", describe(error))
        return outcome


def checked(asked: Batch, returned: object) -> Outcome:
    """What a runner returned, if it is what a runner must return. Otherwise CallError."""
    if not (isinstance(returned, tuple | list) and len(returned) == 3):
        raise _invalid(f"a {type(returned).__name__}, not (batch, success, milliseconds)")
    batch, success, ms = returned
    if not isinstance(batch, Batch):
        raise _invalid(f"a {type(batch).__name__} in place of the Batch")
    if not isinstance(success, bool):
        raise _invalid(f"a {type(success).__name__} in place of True or False")
    if isinstance(ms, bool) or not isinstance(ms, int | float) or not 0 <= ms < math.inf:
        raise _invalid(f"{one_line(repr(ms), 40)} as its time, not a number of milliseconds")
    if not success:
        # Fair Forge's runners put the error where the answer goes.
        said = batch.assistant if batch.assistant != asked.assistant else ""
        error = CallError("runner_failed", str(said or "The runner reported a failure."))
        return Outcome.failed(asked, float(ms), getattr(returned, "error", None) or error)
    first_token_ms = getattr(returned, "first_token_ms", None)
    return Outcome.answered(_merged(asked, batch), float(ms), first_token_ms)


def _merged(asked: Batch, answered: Batch) -> Batch:
    """The turn with the fields that the runner set. `model_copy` doesn't check them, so we do."""
    changes = {key: value for key, value in answered if key in answered.model_fields_set}
    changes.update(qa_id=asked.qa_id, assistant=mend(answered.assistant))
    try:
        return type(asked).model_validate({**dict(asked), **changes})
    except ValidationError as error:
        problem = error.errors()[0]
        raise _invalid(f"a Batch with a bad {problem['loc'][0]} ({problem['msg']})") from None


def _invalid(what: str) -> CallError:
    return CallError("invalid_reply", f"The runner returned {what}.")
