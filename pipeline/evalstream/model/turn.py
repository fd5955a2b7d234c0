"""A turn as metrics see it."""

from dataclasses import dataclass, field
from typing import Any

from evalstream.model.conversation import Attributes, Batch, ChatMessage, ModelCall, SessionMetadata


@dataclass(slots=True)
class Turn:
    """All that is known of one turn. Metrics share it, so they must not change it."""

    query: str
    assistant: str
    session_id: str = ""
    assistant_id: str = ""
    qa_id: str = ""
    ground_truth_assistant: str = ""
    context: str = ""
    """The turn's own context, else the session's. Passages are joined by blank lines."""
    system_prompt: str | None = None
    history: list[ChatMessage] | None = None
    """None when unknown, and empty on a first turn."""
    language: str | None = None
    observation: str | None = None
    agentic: dict[str, Any] = field(default_factory=dict)
    ground_truth_agentic: dict[str, Any] = field(default_factory=dict)
    logprobs: dict[str, Any] = field(default_factory=dict)
    weight: float | None = None
    trace_id: str | None = None
    attributes: Attributes = field(default_factory=dict)
    extra: dict[str, Any] = field(default_factory=dict)
    """The message's fields that evalstream doesn't know."""
    model_call: ModelCall | None = None
    """The finish reason, tokens and latency, where the log has them."""

    @classmethod
    def of(
        cls, metadata: SessionMetadata, batch: Batch, history: list[ChatMessage] | None = None
    ) -> "Turn":
        """`history` is what was gathered of the session; the message's own wins."""
        # A pydantic model's attributes take three times as long to read as a dict's entries.
        session, own = metadata.__dict__, batch.__dict__
        context = session["context"] if own["context"] is None else own["context"]
        extra, call = batch.__pydantic_extra__ or {}, own["model_call"]
        if call is not None and not isinstance(call, ModelCall):
            extra, call = extra | {"model_call": call}, None
        # In the fields' order: by keyword, this call costs three times as much.
        return cls(
            own["query"],
            own["assistant"],
            session["session_id"],
            session["assistant_id"],
            own["qa_id"],
            own["ground_truth_assistant"],
            context if isinstance(context, str) else "\n\n".join(context),
            own["system_prompt"],
            history if own["history"] is None else own["history"],
            session["language"],
            own["observation"],
            own["agentic"] or {},
            own["ground_truth_agentic"] or {},
            own["logprobs"] or {},
            own["weight"],
            own["trace_id"],
            own["attributes"],
            extra,
            call,
        )

    @property
    def tool_calls(self) -> list[dict[str, Any]]:
        """The tools that the assistant called in this turn."""
        calls = self.agentic.get("tools_used")
        return [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []

    @property
    def has_text(self) -> bool:
        return bool(self.assistant) and not self.assistant.isspace()

    @property
    def refused(self) -> bool:
        """The provider said so, or its filter withheld the answer."""
        return self.model_call is not None and self.model_call.refused

    @property
    def answered(self) -> bool:
        """A turn that ends in a tool call is answered, though it has no text."""
        return self.has_text or bool(self.tool_calls)
