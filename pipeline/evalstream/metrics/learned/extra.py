"""Importing what only the `learn` extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from evalstream.errors import ConfigError


@contextmanager
def learn_extra(feature: str) -> Iterator[None]:
    """Put it around the imports that `feature` needs, to say what to install if one is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f"{feature} needs {error.name}, which comes with the `learn` extra: "
            "pip install 'evalstream[learn]'"
        ) from None
