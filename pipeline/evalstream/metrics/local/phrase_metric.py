"""What the metrics that look for phrases share."""

from collections.abc import Sequence
from typing import Any

from evalstream.metrics.base import Metric
from evalstream.metrics.text.language import gives_no_sign
from evalstream.metrics.text.phrasebook import BUILT_IN, Kind, Language, Phrasebook
from evalstream.model.turn import Turn


class PhraseMetric(Metric):
    """Fails an answer for what it says, in any language that has phrases."""

    needs = ("answer", "text")
    higher_is_better = False
    _looks_for: Kind
    _phrasebook = BUILT_IN

    def __init__(self, *, phrases: str | Sequence[str] | None = None, **options: Any) -> None:
        super().__init__(**options)
        if phrases is not None:
            self._phrasebook = Phrasebook(phrases)

    def yardstick(self) -> object:
        return self._phrasebook.added or None

    def languages_of(self, text: str, turn: Turn) -> tuple[Language, ...]:
        """The languages whose phrases to look for. None if the text is in one that has none."""
        languages = self._phrasebook.languages_of(text, turn.language)
        english = self._phrasebook.english
        if languages is english:
            return languages
        # A text that shows no language is most likely in the question's, which may have no phrases.
        unsure = languages == english and gives_no_sign(text)
        if unsure and not self._phrasebook.languages_of(turn.query, turn.language):
            return ()
        if not languages or not languages[0].has(self._looks_for):
            return ()
        # A model that answers in another language often falls back on English to refuse.
        return languages if english[0] in languages else languages + english
