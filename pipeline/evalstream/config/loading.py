"""Reading the config from a file and the environment, and saying what is wrong with it."""

import os
import re
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from evalstream.config.keys import Config
from evalstream.config.patterns import RULES
from evalstream.errors import ConfigError, suggest

DEFAULT_PATH = Path("evalstream.yaml")
_PREFIX = "EVALSTREAM_"
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")


def load_config(path: Path | None, environment: Mapping[str, str] = os.environ) -> Config:
    """The file at `path`, else evalstream.yaml if there is one, under the environment's keys."""
    if path is None and DEFAULT_PATH.exists():
        path = DEFAULT_PATH
    name = str(path or "config")
    values = _expand(_read(path), environment, f"{name}: ") if path else {}
    overridden = {}
    for variable, text in sorted(environment.items()):
        keys = variable.removeprefix(_PREFIX).lower().split("__")
        # Kubernetes sets EVALSTREAM_PORT and the like for a Service named evalstream.
        if variable.startswith(_PREFIX) and (len(keys) > 1 or keys[0] in Config.model_fields):
            _override(values, keys, text, variable)
            overridden[tuple(keys)] = variable
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        lines = [_describe(problem, name, overridden) for problem in error.errors()]
        raise ConfigError("\n".join(list(dict.fromkeys(lines))[:10])) from None


class _Loader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key {key.value!r} appears twice"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def _read(path: Path) -> dict[str, Any]:
    try:
        values = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise ConfigError(f"Can't read the config {path}: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # Its own text quotes the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = ' Inside { }, write "${NAME}" in quotes.' if "got '{'" in str(error.problem) else ""
        raise ConfigError(f"{path}{line}: not valid YAML: {error.problem}.{hint}") from None
    except (yaml.YAMLError, ValueError, RecursionError):
        raise ConfigError(f"{path} is not valid YAML in UTF-8 or UTF-16.") from None
    if not isinstance(values, dict | None):
        raise ConfigError(f"{path} must hold keys such as `kafka:` and `metrics:`.")
    # A section whose keys are all commented out.
    return {key: value for key, value in (values or {}).items() if value is not None}


def _expand(value: Any, environment: Mapping[str, str], place: str, depth: int = 0) -> Any:
    """Fill in `${NAME}` and `${NAME:-default}`. `$${NAME}` stays as `${NAME}`."""
    if depth > 50:
        raise ConfigError(f"{place[:80]}… is nested too deeply, or holds itself.")
    if isinstance(value, dict):
        return {k: _expand(v, environment, f"{place}{k}.", depth + 1) for k, v in value.items()}
    if isinstance(value, list):
        return [_expand(v, environment, f"{place}{k}.", depth + 1) for k, v in enumerate(value)]

    def fill(match: re.Match[str]) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if name not in environment and default is None:
            raise ConfigError(
                f"{place[:-1]} needs the environment variable {name}, which is unset."
            )
        return environment.get(name) or default or ""

    return _VARIABLE.sub(fill, value) if isinstance(value, str) else value


def _override(values: dict[str, Any], keys: Sequence[str], text: str, variable: str) -> None:
    # Changing one input or metric must not drop the default others.
    if keys[0] in ("inputs", "metrics") and keys[0] not in values:
        values[keys[0]] = Config().model_dump(mode="json", exclude_defaults=False)[keys[0]]
    if isinstance(names := values.get("metrics"), list) and all(isinstance(n, str) for n in names):
        values["metrics"] = dict.fromkeys(names)
    holder: Any = values
    for number, name in enumerate(keys, 1):
        key: str | int = name
        if isinstance(holder, list):
            if not name.isdecimal() or int(name) >= len(holder):
                raise ConfigError(f"{variable}: {name!r} must be a position below {len(holder)}.")
            key = int(name)
        else:
            # A variable's name can't hold the dashes that a header's has.
            is_header = number == 4 and (keys[0], keys[2]) == ("exports", "headers")
            new = name.replace("_", "-") if is_header else name
            key = next((k for k in holder if str(k).lower().replace("-", "_") == name), new)
            holder.setdefault(key, None)
        if number == len(keys):
            holder[key] = _parsed(text)
        elif not isinstance(holder[key], dict | list):
            holder[key] = {}
        holder = holder[key]


def _parsed(text: str) -> Any:
    """Lists and mappings come in brackets. Anything else stays text: it may be a password."""
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return text
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return text


def _describe(problem: ErrorDetails, file: str, overridden: Mapping[tuple[str, ...], str]) -> str:
    keys = tuple(str(key) for key in problem["loc"])
    related = (name for path, name in overridden.items() if keys and path[: len(keys)] == keys)
    origin, place = next(related, file), ".".join(keys)
    if problem["type"] == "extra_forbidden":
        return f"{origin}: unknown key {place!r}. {suggest(keys[-1], _keys_of(keys[:-1]))}"
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "string_pattern_mismatch":
        message = RULES.get(problem["ctx"]["pattern"], message)
    elif problem["type"] in ("model_type", "dict_type"):
        message = "must hold keys and values"
    sentence = message if message.endswith((".", "?")) else f"{message}."
    return f"{origin}: {place}: {sentence}" if place else f"{origin}: {sentence}"


def _keys_of(path: Sequence[str]) -> list[str]:
    """The valid keys of the section at `path`."""
    model: type[BaseModel] = Config
    for key in path:
        if key in model.model_fields:
            annotation = model.model_fields[key].annotation
            for candidate in (annotation, *typing.get_args(annotation)):
                if isinstance(candidate, type) and issubclass(candidate, BaseModel):
                    model = candidate
    return list(model.model_fields)
