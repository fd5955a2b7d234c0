"""Any LangChain chat model as one of ours. LangChain itself is never imported."""

import json
import re
from typing import Any

from pydantic import SecretStr

from evalstream.calls.failure import (
    AttemptError,
    error_in_choice,
    exception_failure,
    late_failure,
    refusal,
)
from evalstream.calls.wordings import ending_of
from evalstream.errors import ConfigError
from evalstream.llm.chat_model import ChatModel
from evalstream.llm.completion import (
    ChatRequest,
    Completer,
    Completion,
    KnownFallbacks,
    count_of,
    text_of,
)
from evalstream.model.text import mend

_DEAD_CONNECTION = re.compile("loop is closed|different event loop|the handler is closed")
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")


def as_completer(model: object) -> Completer:
    if isinstance(model, ChatModel):
        return model
    if isinstance(model, type) or not callable(getattr(model, "ainvoke", None)):
        kind = type(model).__name__
        raise ConfigError(f"model must be a ChatModel or a LangChain chat model, not a {kind}.")
    return LangChainModel(model)


class LangChainModel:
    def __init__(self, model: Any) -> None:
        names = (getattr(model, key, None) for key in ("model_name", "model", "model_id"))
        self.name = next((name for name in names if isinstance(name, str)), type(model).__name__)
        self._model = model
        self._fallbacks = KnownFallbacks(self.name)
        fields = getattr(model, "__dict__", {}).values()
        self._secrets = [key.get_secret_value() for key in fields if isinstance(key, SecretStr)]

    async def attempt(self, request: ChatRequest) -> Completion:
        """The request's `max_tokens` is not passed on: each provider has its own name for it."""
        self._fallbacks.apply(request)
        structured, messages = self._with_schema(request), mend(request.messages)
        try:
            if structured is None:
                completion = _completion(await self._model.ainvoke(messages))
            else:
                # The raw message is read because LangChain's parser would finish a cut-off object.
                raw = (await structured.ainvoke(messages))["raw"]
                completion = _completion(raw, from_tool=True)
        except AttemptError:
            raise
        except Exception as error:
            failure = self._failure(error)
            if structured is not None:
                request.fall_back(failure, {"schema": "plain_text"})
            raise failure from error
        self._fallbacks.learn(request)
        return completion

    async def aclose(self) -> None:
        """The model's clients are its owner's to close."""

    def _with_schema(self, request: ChatRequest) -> Any:
        """The model bound to the request's schema, or None if it is to be asked for plain text."""
        if request.schema is None or "plain_text" in request.fallbacks:
            return None
        titled = {"title": "verdict", "description": "Your verdict.", **request.schema}
        try:
            return self._model.with_structured_output(titled, include_raw=True)
        except Exception:  # Binding sends nothing, so this can only be about the schema.
            request.fallbacks |= {"plain_text"}
            return None

    def _failure(self, error: Exception) -> AttemptError:
        # Some integrations wrap their library's exception in one of their own.
        causes = (error, error.__cause__)
        for cause in causes:
            if reply := _http_reply(cause):
                status, headers, body = reply
                return refusal(
                    status, headers, json.dumps(body, default=str).encode(), self._secrets
                )
        if error.args and isinstance(error.args[0], dict):  # It is the `error` of a 200 reply.
            return late_failure(error.args[0], self._secrets)
        failure = exception_failure(error, self._secrets)
        # A model keeps connections from event loops that have ended. Each fails once and is gone.
        if any(isinstance(c, RuntimeError) and _DEAD_CONNECTION.search(str(c)) for c in causes):
            failure.remedy = "reconnect"
        return failure


def _http_reply(error: BaseException | None) -> tuple[int, Any, object] | None:
    """The status, headers and body of the HTTP error behind an exception, if there was one."""
    response = getattr(error, "response", None)
    if isinstance(response, dict):  # botocore
        about = response.get("ResponseMetadata", {})
        statuses, headers = [about.get("HTTPStatusCode")], about.get("HTTPHeaders")
    else:  # OpenAI's and Anthropic's libraries have `status_code`, and Google's have `code`.
        statuses = [getattr(error, name, None) for name in ("status_code", "code")]
        statuses.append(getattr(response, "status_code", None))
        headers = getattr(response, "headers", None)
    status = next((each for each in statuses if isinstance(each, int) and 300 <= each < 600), None)
    if status is None:
        return None
    bodies = (getattr(error, name, None) for name in ("body", "details"))
    body = next((each for each in bodies if each and isinstance(each, dict)), None)
    return status, headers or {}, body or getattr(error, "body", None) or {"message": str(error)}


def _completion(message: Any, *, from_tool: bool = False) -> Completion:
    if isinstance(message, str):
        return Completion(mend(message))
    calls = getattr(message, "tool_calls", None) if from_tool else None
    text = "\n".join(json.dumps(call["args"]) for call in calls or ()) or text_of(message.content)
    about = getattr(message, "response_metadata", None) or {}
    reason = next(filter(None, map(about.get, _FINISH_KEYS)), None)
    if error := error_in_choice({"finish_reason": reason}):
        raise late_failure(error)
    ending, usage = ending_of(reason), getattr(message, "usage_metadata", None)
    if calls and ending == "cut_off":
        text = ""  # The arguments were completed by LangChain, not by the model.
    tokens = count_of(usage, "input_tokens"), count_of(usage, "output_tokens")
    return Completion(mend(text), ending, *tokens, reason)
