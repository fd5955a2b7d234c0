"""What is evaluated, in Fair Forge's data model."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
)
from typing_extensions import TypedDict

Attributes = dict[str, str | bool | int | FiniteFloat]


def _assume_utc(time: datetime) -> datetime:
    return time if time.tzinfo else time.replace(tzinfo=UTC)


AwareTime = Annotated[datetime, AfterValidator(_assume_utc)]


class IterationLevel(StrEnum):
    FULL_DATASET = "full_dataset"
    STREAM_SESSIONS = "stream_sessions"
    STREAM_BATCHES = "stream_batches"


class ChatMessage(TypedDict):
    role: Literal["system", "user", "assistant", "tool"]
    content: str


def exchange_of(query: str, answer: str | None) -> list[ChatMessage]:
    """What one turn adds to the history of the next."""
    asked: ChatMessage = {"role": "user", "content": query}
    return [asked, {"role": "assistant", "content": answer}] if answer else [asked]


class ModelCall(BaseModel):
    """What a log says about the call that gave an answer. Null is for what it doesn't say."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    finish_reason: str | None = None
    """As the provider spells it, such as `stop`, `length` or `MAX_TOKENS`."""
    refused: bool = False
    """The provider marked the answer as a refusal, or its content filter stopped it."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    latency_ms: FiniteFloat | None = None


class Batch(BaseModel):
    """One turn: a question and its answer. Unknown fields reach metrics as `Turn.extra`."""

    model_config = ConfigDict(extra="allow", use_attribute_docstrings=True)

    qa_id: str
    query: str
    assistant: str = ""
    ground_truth_assistant: str = ""
    observation: str | None = None
    agentic: dict[str, Any] | None = Field(default_factory=dict)
    """Tool calls go under `tools_used`, each with `tool_name`, `parameters` and `step`."""
    ground_truth_agentic: dict[str, Any] | None = Field(default_factory=dict)
    logprobs: dict[str, Any] | None = Field(default_factory=dict)
    weight: float | None = Field(default=None, ge=0, allow_inf_nan=False)

    context: str | list[str] | None = None
    """Overrides the session's context."""
    system_prompt: str | None = None
    history: list[ChatMessage] | None = None
    """The messages before this turn; None when they are unknown."""
    trace_id: str | None = None
    span_id: str | None = None
    attributes: Attributes = Field(default_factory=dict)
    event_time: AwareTime | None = None
    end_of_session: bool = False
    model_call: ModelCall | Any = Field(default=None, exclude_if=lambda call: call is None)
    """A value of any other shape is the sender's own, and reaches metrics in `Turn.extra`."""

    @field_validator("model_call", mode="wrap")
    @classmethod
    def _unless_the_senders_own(cls, value: Any, _: object) -> Any:
        """Release 0.1 let a message use this name for anything."""
        try:
            return ModelCall.model_validate(value, extra="forbid")
        except ValidationError:
            return value


class SessionMetadata(BaseModel):
    session_id: str
    assistant_id: str
    context: str = ""
    language: str | None = "english"


class Dataset(SessionMetadata):
    """One whole session."""

    conversation: list[Batch]


class StreamedBatch(BaseModel):
    """One turn, with what is known of its session."""

    metadata: SessionMetadata
    batch: Batch


class LoneTurn(StreamedBatch):
    """A turn that named no session. Whatever id stands in, it is ordered and sampled by its own."""


Item = StreamedBatch | Dataset


def split(session: Dataset) -> list[StreamedBatch]:
    """A session's turns, one by one."""
    metadata = metadata_of(session)
    return [StreamedBatch(metadata=metadata, batch=batch) for batch in session.conversation]


def batches_of(item: Item) -> list[Batch]:
    return item.conversation if isinstance(item, Dataset) else [item.batch]


def metadata_of(item: Item) -> SessionMetadata:
    if isinstance(item, StreamedBatch):
        return item.metadata
    return SessionMetadata(
        session_id=item.session_id,
        assistant_id=item.assistant_id,
        context=item.context,
        language=item.language,
    )
