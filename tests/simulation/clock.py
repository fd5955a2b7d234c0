"""Virtual time: an event loop that never sleeps, and clocks that follow it."""

import asyncio
import selectors
import sys
import time
from types import SimpleNamespace

_EPOCH = 1_800_000_000


class _Selector(selectors.SelectSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits, and no timer is set"
        self.now += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """It jumps to its next timer, and does in place what would have gone to a thread."""

    def __init__(self):
        super().__init__(_Selector())

    def time(self):
        return self._selector.now

    def run_in_executor(self, executor, work, *arguments):
        async def later():
            await asyncio.sleep(0.001)
            return work(*arguments)

        return self.create_task(later())


def now():
    return asyncio.get_running_loop().time()


def use_virtual_time(patch):
    """For every module of the product that is loaded. `patch` is as `monkeypatch.setattr`."""
    clocks = SimpleNamespace(monotonic=now, perf_counter=now, time=lambda: _EPOCH + now())
    stand_ins = {time: clocks, time.monotonic: now, time.perf_counter: now}
    for name, module in list(sys.modules.items()):
        for key in ("time", "monotonic", "perf_counter") if name.startswith("evalstream.") else ():
            if stand_in := stand_ins.get(vars(module).get(key)):
                patch(module, key, stand_in)
