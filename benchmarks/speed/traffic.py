"""As many distinct messages as a run needs, from a file of turns or from generated ones."""

import json
import random
import zlib
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from evalstream.errors import ConfigError
from evalstream.model.conversation import StreamedBatch
from evalstream.options import explain

Turn = dict[str, Any]

_CONTEXT = "You are a support assistant. Answer from the product's documentation only."
_NUMBER, _SESSION = "\0number\0", "\0session\0"
_SUBJECTS = ("The order", "Your invoice", "The cluster", "A refund", "The backup", "This plan")
_VERBS = ("is checked by", "depends on", "is sent to", "can be changed in", "is listed under")
_OBJECTS = ("the billing page", "our support team", "the nearest region", "your account settings")
_ENDINGS = ("within 3 days", "after approval", "unless you cancel", "at no extra cost", "each week")


class Traffic:
    """Message `n` is turn `n` modulo their count, with `n` as its id and in its question.

    Each lap has sessions of its own, so sessions keep the length that they have in the turns.
    """

    def __init__(self, turns: Sequence[Turn]) -> None:
        self.turns = turns
        self._templates = [_template(turn) for turn in turns]

    def message(self, number: int) -> tuple[bytes, bytes]:
        """The key and the value."""
        lap, place = divmod(number, len(self._templates))
        session = b"%d-%d" % (lap, self._templates[place][0])
        return session, self.in_session(number, session)

    def in_session(self, number: int, session: bytes) -> bytes:
        return self._templates[number % len(self._templates)][1] % {b"n": number, b"s": session}

    def for_a_judge(self) -> "Traffic":
        """The turns that have an answer, each with a context, so that each costs a call."""
        return Traffic(
            [
                turn | {"metadata": {**meta, "context": meta.get("context") or _CONTEXT}}
                for turn in self.turns
                if turn["batch"].get("assistant", "").strip()
                for meta in [turn["metadata"]]
            ]
        )

    def with_contexts(self) -> "Traffic":
        """Each turn with its session's last context, or else with another session's."""
        found = {
            t["metadata"]["session_id"]: c
            for t in self.turns
            if (c := t["metadata"].get("context"))
        }
        others = cycle(list(found.values()) or [_CONTEXT])
        return Traffic(
            [
                turn
                | {"metadata": {**meta, "context": found.get(meta["session_id"]) or next(others)}}
                for turn in self.turns
                for meta in [turn["metadata"]]
            ]
        )

    def save(self, path: Path) -> None:
        path.write_text("".join(f"{json.dumps(turn)}\n" for turn in self.turns))


def load(path: Path) -> Traffic:
    turns = []
    for number, line in enumerate(path.read_bytes().splitlines(), 1):
        if line.strip():
            try:
                StreamedBatch.model_validate_json(line)
            except ValidationError as error:
                raise ConfigError(f"{path}:{number}: no StreamedBatch: {explain(error)}") from None
            turns.append(json.loads(line))
    if not any(turn["batch"].get("assistant", "").strip() for turn in turns):
        raise ConfigError(f"{path} holds no turn with an answer.")
    return Traffic(turns)


def generate() -> Traffic:
    """120 interleaved sessions of five turns, about 1 kB each. A session's last has a context."""
    rng = random.Random(0)

    def text(sentences: int) -> str:
        parts = (_SUBJECTS, _VERBS, _OBJECTS, _ENDINGS)
        return " ".join(" ".join(map(rng.choice, parts)) + "." for _ in range(sentences))

    return Traffic(
        [
            {
                "metadata": {
                    "session_id": f"s{session}",
                    "assistant_id": f"assistant-{session % 4}",
                    "language": "english",
                    "context": text(40) if turn == 4 else "",
                },
                "batch": {
                    "qa_id": f"q{turn}",
                    "query": f"Is this right? {text(1)}",
                    "assistant": text(rng.randint(1, 14)),
                    "ground_truth_assistant": "",
                },
            }
            for turn in range(5)
            for session in range(120)
        ]
    )


def _template(turn: Turn) -> tuple[int, bytes]:
    """A number for the turn's session, and its JSON with places for the number and the session."""
    metadata, batch = turn["metadata"], turn["batch"]
    marked = {
        "metadata": metadata | {"session_id": _SESSION},
        "batch": batch | {"qa_id": _NUMBER, "query": f"{batch['query']} (#{_NUMBER})"},
    }
    text = json.dumps(marked).replace("%", "%%")
    for mark, place in ((_NUMBER, "%(n)d"), (_SESSION, "%(s)s")):
        text = text.replace(json.dumps(mark)[1:-1], place)
    return zlib.crc32(metadata["session_id"].encode()), text.encode()
