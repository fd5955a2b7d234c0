"""Whether the answer is JSON of the right shape."""

from typing import Any

import jsonschema_rs
from pydantic_core import from_json

from evalstream.errors import ConfigError
from evalstream.metrics.base import Metric
from evalstream.model.json_size import has_too_many_values
from evalstream.model.result import Score
from evalstream.model.text import mend, one_line
from evalstream.model.turn import Turn


class JsonValid(Metric):
    """The answer is JSON, and fits the schema if there is one."""

    needs = ("answer", "text")
    instant = True

    def __init__(
        self, *, schema: dict[str, Any] | None = None, allow_fence: bool = False, **options: Any
    ) -> None:
        super().__init__(**options)
        self.schema = schema
        self.allow_fence = allow_fence
        self._validator = None if schema is None else _compile(schema)

    def yardstick(self) -> object:
        return [self.schema, self.allow_fence]

    async def score(self, turn: Turn) -> Score:
        text = mend(turn.assistant).strip()
        if len(text) > 6 and text.startswith("```") and text.endswith("```"):
            if not self.allow_fence:
                return Score.ok(0.0, "It is in a code fence; see the option allow_fence.")
            text = text[3:-3].removeprefix("json").removeprefix("JSON")
        if has_too_many_values(text.encode()):
            return Score.skipped("too_many_values")
        # Reasons name a place or a rule, and never quote the answer.
        try:
            document = from_json(text, allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            return Score.ok(0.0, f"It is not JSON: {error}.")
        if self._validator is not None:
            try:
                self._validator.validate(document)
            except jsonschema_rs.ValidationError as error:
                rule = "/" + "/".join(map(str, error.schema_path))
                return Score.ok(0.0, f"It breaks the schema's rule {rule}.", rule=rule)
        return Score.ok(1.0)


def _compile(schema: dict[str, Any]) -> jsonschema_rs.Validator:
    try:
        # Offline, a $ref reaches neither the network nor a file. These patterns can't backtrack.
        return jsonschema_rs.validator_for(
            schema, offline=True, pattern_options=jsonschema_rs.RegexOptions()
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        problem = one_line(str(error).partition("\n")[0], 300).rstrip(".")
        raise ConfigError(
            f"schema can't be used: {problem}. A $ref must point inside the schema, "
            "and a pattern may not have lookarounds or backreferences."
        ) from None
