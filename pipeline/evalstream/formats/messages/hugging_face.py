"""Hugging Face's Text Generation Inference, and the pipelines of Transformers."""

from typing import Any

from evalstream.formats.messages.parts import Dialect, Stream, said
from evalstream.formats.messages.spelling import Fields, fields_of


class HuggingFace(Dialect):
    def reply(self, reply: Fields) -> Any:
        generated, details = reply.get("generatedtext"), fields_of(reply.get("details"))
        if not isinstance(generated, str):
            return generated  # A pipeline that was given a chat returns the whole thread.
        reason, tokens = details.get("finishreason"), details.get("generatedtokens")
        return said(generated, finish_reason=reason, output_tokens=tokens)

    def event(self, event: Fields, kind: str, stream: Stream) -> bool:
        token = fields_of(event.get("token"))
        if not token.keys() >= {"text", "special"}:
            return False
        if not token["special"]:
            stream.add(token["text"])
        if "generatedtext" in event:
            stream.closed, stream.whole = True, self.reply(event)
        return True
