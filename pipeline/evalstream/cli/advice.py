"""Trying a guess at `fields` on a message, before it is offered to the user."""

from evalstream.errors import UnreadableError
from evalstream.formats.decoder import Decoder
from evalstream.formats.settings import ReadOptions, SizeLimits
from evalstream.formats.suggest import Guess, paths_of, suggest_fields
from evalstream.model.conversation import Item, batches_of

_ABOUT_FIELDS = ("wrong_shape", "ambiguous", "unknown_part")


def needs_advice(items: list[Item], error: UnreadableError | None) -> bool:
    """A message whose answer is under a name that we don't know is read as unanswered."""
    if error is not None:
        return error.code in _ABOUT_FIELDS
    return bool(items) and not _has_answer(items)


def working_fields(
    message: object, options: ReadOptions, limits: SizeLimits, error: UnreadableError | None
) -> dict[str, Guess]:
    """Empty unless the guess reads the message, and finds an answer if that was all it lacked."""
    guesses = suggest_fields(message)
    if not guesses:
        return {}
    decoder = Decoder(options.model_copy(update={"fields": paths_of(guesses)}), limits)
    try:
        items = decoder.decode(message, origin="sample")
    except UnreadableError:
        return {}
    return guesses if items and (error or _has_answer(items)) else {}


def _has_answer(items: list[Item]) -> bool:
    batches = (batch for item in items for batch in batches_of(item))
    return any(batch.assistant or batch.agentic or batch.model_call for batch in batches)
