"""One spelling for keys. The same API is logged in camel case by one SDK, and in snake case with
every unused field as null by another."""

from typing import Any

Fields = dict[str, Any]
"""An object whose keys are in lower case with no underscores, and which has no nulls."""

# What may stand beside an answer, or in its absence, without being it.
_BOOKKEEPING_NAMES = (
    "role from type kind id index name status object model modelversion responseid created "
    "createdat timestamp finishreason finishmessage stopreason usage usagemetadata logprobs "
    "annotations reasoning reasoningcontent reasoningdetails thinking thinkingblocks signature "
    "thoughtsignature safetyratings contentfilterresults citationmetadata groundingmetadata "
    "metadata responsemetadata additionalkwargs providermetadata provideroptions cachecontrol "
    "providerspecificfields extracontent toolcalls functioncall toolcallid parentid channel "
    "videometadata mediaresolution state error event.name genai.system sdkhttpresponse createtime"
)
_BOOKKEEPING = frozenset(_BOOKKEEPING_NAMES.split())


def spelled(key: str) -> str:
    return key.replace("_", "").lower()


def fields_of(value: Any) -> Fields:
    """Empty for anything but an object."""
    if type(value) is not dict:
        return {}
    # `spelled` is written out, since this runs for every key of every message.
    return {
        key.replace("_", "").lower(): inner for key, inner in value.items() if inner is not None
    }


def kind_of(fields: Fields) -> str:
    kind = fields.get("type") or fields.get("partkind") or fields.get("kind")
    return kind.lower().replace("-", "_") if isinstance(kind, str) else ""


def first(fields: Fields, *keys: str) -> Any:
    for key in keys:
        if key in fields:
            return fields[key]
    return None


def first_object(value: Any) -> Fields:
    return fields_of(value[0]) if isinstance(value, list) and value else {}


def other_keys(fields: Fields) -> set[str]:
    return fields.keys() - _BOOKKEEPING


def says_more(fields: Fields) -> bool:
    """Whether an object with no content that we know has something that could be content."""
    return any(
        inner and isinstance(inner, str | list | dict)
        for key, inner in fields.items()
        if key not in _BOOKKEEPING
    )
