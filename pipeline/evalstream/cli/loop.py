"""The event loop that commands run on."""

import asyncio
import gc
import sys
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")


def run(work: Coroutine[Any, Any, T]) -> T:
    # The collector runs when this many more objects are made than freed. Thousands of calls in
    # flight swing that by tens of thousands, and walking them took an eighth of the CPU.
    gc.freeze()
    gc.set_threshold(100_000, 2, 10)
    # How long a thread at work on a large text keeps the loop waiting, after each system call.
    sys.setswitchinterval(0.001)
    if sys.platform == "win32":
        return asyncio.run(work)
    import resource

    import uvloop

    # Each call in flight is a socket, and the usual soft limit is 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        wanted = 65_536 if hard == resource.RLIM_INFINITY else hard
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
    return uvloop.run(work)
