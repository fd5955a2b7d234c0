"""Runners that ask a chat model."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import SecretStr

from evalstream.calls.failure import AttemptError, too_large
from evalstream.errors import ConfigError
from evalstream.formats.messages.notes import CallNotes
from evalstream.llm.chat_model import ChatModel
from evalstream.llm.completion import ChatRequest
from evalstream.llm.langchain import as_completer
from evalstream.llm.settings import Provider
from evalstream.model.conversation import ChatMessage, Dataset
from evalstream.runners.built_in import BuiltInRunner, Question, RunnerReply, said_in
from evalstream.runners.outcome import Outcome


class LLMRunner(BuiltInRunner):
    """`model` is a ChatModel, a LangChain chat model, or the name of a model at `base_url`."""

    def __init__(
        self,
        model: Any,
        system_prompt: str = "",
        *,
        base_url: str | None = None,
        api_key: SecretStr | str | None = None,
        provider: Provider | None = None,
        headers: Mapping[str, SecretStr | str] | None = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
        idempotent: bool = True,
        **options: Any,
    ) -> None:
        super().__init__(idempotent=idempotent, **options)
        endpoint: dict[str, Any] = {
            "base_url": base_url,
            "api_key": api_key,
            "provider": provider,
            "headers": headers,
            "temperature": temperature,
            "max_tokens": max_tokens,
            "extra_body": extra_body,
        }
        if isinstance(model, str):
            if base_url is None:
                raise ConfigError(f"The model {model!r} needs a base_url.")
            model = ChatModel(model=model, max_reply_bytes=self.max_reply_bytes, **endpoint)
        elif unused := [option for option, value in endpoint.items() if value is not None]:
            raise ConfigError(f"{unused[0]} goes with a model's name. Set it on the model itself.")
        self.model = model
        self.system_prompt = system_prompt
        self._completer = as_completer(model)

    async def aclose(self) -> None:
        await super().aclose()
        if completer := getattr(self, "_completer", None):
            await completer.aclose()

    async def _answer(self, question: Question) -> RunnerReply:
        # Attempts share a request, so an option that the server rejects is left out of the next.
        question.request = question.request or ChatRequest(self._messages(question))
        reply = await self._completer.attempt(question.request)
        if len(reply.text.encode()) > self.max_reply_bytes:
            raise too_large(self.max_reply_bytes)
        reply.text = said_in(reply.text)
        # A reply that was stopped after some text is an answer: a user would have seen that text.
        if not reply.text and reply.ending == "cut_off":
            raise AttemptError("truncated", "The model ran out of tokens before it answered.")
        if not reply.text and reply.ending == "refused":
            raise AttemptError("refused", "The provider's filter withheld the answer.")
        notes = CallNotes(refused=reply.ending == "refused")
        notes.finish(reply.finish_reason)
        notes.count(reply.input_tokens, reply.output_tokens)
        return RunnerReply(reply.text, notes=notes)

    def _messages(self, question: Question) -> list[ChatMessage]:
        logged = [m["content"] for m in question.history if m["role"] == "system"]
        prompt = self.system_prompt or question.system_prompt or "\n\n".join(logged)
        # A logged prompt often has the context in it already.
        is_new = question.context.strip() not in prompt
        system = f"{prompt}\n\nContext:\n{question.context}".lstrip() if is_new else prompt
        messages: list[ChatMessage] = [{"role": "system", "content": system}] if system else []
        for message in question.history:
            if message["role"] == "tool":  # APIs refuse a tool's result without the id of its call.
                messages.append({"role": "user", "content": f"Tool result: {message['content']}"})
            elif message["role"] != "system" and message["content"]:
                messages.append(message)
        return [*messages, {"role": "user", "content": question.batch.query}]


class ParallelLLMRunner(LLMRunner):
    """Its `run_dataset` asks a session's questions all at once, so none has a history."""

    def __init__(self, model: Any, max_concurrent: int = 5, **options: Any) -> None:
        super().__init__(model, **{"concurrency": max_concurrent, **options})

    async def _run_turns(self, dataset: Dataset, kwargs: dict[str, Any]) -> Sequence[Outcome]:
        turns = (self._run_turn(dataset, batch, None, kwargs) for batch in dataset.conversation)
        return await asyncio.gather(*turns)
