"""Annotations in Arize Phoenix, through its REST API."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from evalstream.assembly import is_judged
from evalstream.calls.endpoint import header_value
from evalstream.calls.failure import AttemptError
from evalstream.config.keys import Config
from evalstream.export import content
from evalstream.export.destination import NO_SPAN, HttpDestination, Rejection, object_in
from evalstream.model.result import Result

_MISSING = re.compile(r"\w+ with IDs (.*) do not exist\.", re.DOTALL)


class _Target(NamedTuple):
    kind: str
    """`span`, `trace` or `session`."""
    id: str


class Phoenix(HttpDestination):
    def __init__(self, name: str, config: Config) -> None:
        key = header_value("api_key", config.exports[name].api_key)
        super().__init__(name, config, {"authorization": f"Bearer {key}"} if key else {}, key)
        self._judged = {each for each, entry in config.metrics.items() if is_judged(each, entry)}

    def why_not(self, result: Result) -> str | None:
        if self._target(result) is None:
            return "no_trace"
        return None if content.measured(result) else "no_scores"

    async def send(self, results: Sequence[Result]) -> dict[int, Rejection]:
        targets = {at: target for at, each in enumerate(results) if (target := self._target(each))}
        refusals = {}
        for kind in ("span", "trace", "session"):
            left = {at: target for at, target in targets.items() if target.kind == kind}
            while left:
                data = [each for at in left for each in self._annotations(results[at], left[at])]
                missing = await self._annotate(kind, data)
                if not missing:
                    break
                # Phoenix has stored none of them, so the others go again.
                for at in [at for at, target in left.items() if target.id in missing]:
                    refusals[at] = Rejection(NO_SPAN, f"Phoenix has no {kind} {left.pop(at).id}.")
        return refusals

    async def check(self) -> str:
        self._read(await self.request(_path("span"), b'{"data":[]}'))
        return f"{self.host} takes annotations."

    async def _annotate(self, kind: str, data: list[dict[str, Any]]) -> set[str]:
        """Gives the ids that Phoenix doesn't know."""
        try:
            self._read(await self.post_results(_path(kind), content.as_json({"data": data})))
        except AttemptError as error:
            said = (object_in(error.reply) or {}).get("detail", error.reply.decode(errors="ignore"))
            named = _MISSING.fullmatch(str(said)) if error.status == 404 else None
            listed = f", {named[1]}, " if named else ""
            ids = {each[f"{kind}_id"] for each in data}
            if missing := {each for each in ids if f", {each}, " in listed}:
                return missing
            raise
        return set()

    def _read(self, reply: bytes) -> None:
        if "data" not in (object_in(reply) or {}):
            raise self.unexpected()

    def _target(self, result: Result) -> _Target | None:
        if result.kind == "session" and self.settings.sessions:
            return _Target("session", result.session_id)
        if span := content.hex_id(result.span_id, 16):
            return _Target("span", span)
        trace = content.hex_id(result.trace_id, 32)
        return _Target("trace", trace) if trace else None

    def _annotations(self, result: Result, target: _Target) -> Iterator[dict[str, Any]]:
        for metric, score in content.measured(result).items():
            name = content.shown_name(result, metric)
            yield {
                f"{target.kind}_id": target.id,
                "name": "note.score" if name == "note" else name,  # Phoenix keeps that name.
                # Phoenix replaces the annotation with the same target, name and identifier.
                "identifier": result.id,
                "annotator_kind": "LLM" if metric in self._judged else "CODE",
                "result": {
                    "score": score.value,
                    "label": content.label_of(score),
                    "explanation": content.explanation_of(score),
                },
                "metadata": content.facts_of(result, metric),
            }


def _path(kind: str) -> str:
    # Without `sync`, Phoenix answers 200 before it has stored anything. It then keeps an
    # annotation whose span is missing only in memory, and drops it in silence after ten minutes.
    return f"/v1/{kind}_annotations?sync=true"
