"""JSON on the wire, where broken Unicode is mended rather than refused."""

import json
from typing import Any

import orjson
from pydantic_core import from_json, to_json

from evalstream.model.json_size import has_too_many_values
from evalstream.model.text import mend


def encode_json(value: object) -> bytes:
    try:
        data = orjson.dumps(value, option=orjson.OPT_UTC_Z | orjson.OPT_PASSTHROUGH_DATACLASS)
    except orjson.JSONEncodeError:  # Broken Unicode, or an object that pydantic knows better.
        return to_json(mend(value))
    # orjson's buffer is many times the size of its text, and a request is kept until its reply.
    return memoryview(data).tobytes()


def decode_json(data: bytes) -> Any:
    if has_too_many_values(data):
        raise ValueError("The JSON has too many values.")
    try:
        return from_json(data)
    except ValueError:  # A model that stops in mid-character leaves broken Unicode.
        return mend(json.loads(data.decode("utf-8-sig", "replace")))
