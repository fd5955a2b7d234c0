"""What a judged score costs beside the bare HTTP call that it needs.

    python benchmarks/judge_speed.py [--in-flight 2000] [--latency 0.2] [--calls 20000]

A stand-in server in another process gives one fixed verdict after `latency` seconds. Every turn
is different, so the cache never answers. The event loop is set up as the worker's is.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import resource
import socket
import time

import aiohttp
import uvloop

from evalstream.cli import loop
from evalstream.llm.judge import Judge
from evalstream.llm.settings import JudgeConfig
from evalstream.metrics.judged.context import Context
from evalstream.model.conversation import Batch
from evalstream.model.turn import Turn
from evalstream.runners.rest import RestAPIRunner

MESSAGE = {"content": '{"reason": "It agrees with the context.", "score": 0.75}'}
BODY = json.dumps(
    {
        "choices": [{"message": MESSAGE, "finish_reason": "stop"}],
        "usage": {"prompt_tokens": 500, "completion_tokens": 20},
        "response": "At nine.",
    }
).encode()
REPLY = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(BODY), BODY)
CONTEXT = "The shop opens at nine from Monday to Friday. " * 20


class StandIn(asyncio.Protocol):
    """Just enough HTTP, so that the server is not what is measured."""

    def __init__(self, latency):
        self.latency = latency
        self.received = b""

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        if ended and len(body) >= int(re.search(rb"(?i)content-length: (\d+)", head)[1]):
            self.received = b""
            asyncio.get_running_loop().call_later(self.latency, self.transport.write, REPLY)


def serve(listener, latency):
    async def forever():
        await asyncio.get_running_loop().create_server(
            lambda: StandIn(latency), sock=listener, backlog=4096
        )
        await asyncio.Event().wait()

    uvloop.run(forever())


async def measure(name, call, args, bare=None):
    async def drive(numbers):
        async def lane():
            for number in numbers:
                await call(number)

        await asyncio.gather(*(lane() for _ in range(args.in_flight)))

    await drive(iter(range(-args.in_flight, 0)))  # Opens the connections.
    wall, cpu = time.perf_counter(), time.process_time()
    await drive(iter(range(args.calls)))
    wall, cpu = time.perf_counter() - wall, (time.process_time() - cpu) / args.calls
    ratio = cpu / (bare or cpu)
    print(f"{name:14} {args.calls / wall:6,.0f} calls/s {cpu * 1e6:5.0f} µs of CPU {ratio:4.1f}x")
    return cpu


async def compare(url, args):
    judge = Judge(JudgeConfig(base_url=url, concurrency=args.in_flight))
    metric, runner = Context(model=judge), RestAPIRunner(url, concurrency=args.in_flight)

    async def post(number):
        async with session.post(url, data=b"x" * 2700) as response:
            await response.read()

    async def score(number):
        turn = Turn(query=f"When does shop {number} open?", assistant="At nine.", context=CONTEXT)
        assert (await metric.score(turn)).value == 0.75

    async def answer(number):
        assert (await runner.run_batch(Batch(qa_id=str(number), query="When?"), "s"))[1]

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        bare = await measure("bare aiohttp", post, args)
    await measure("context", score, args, bare)
    await judge.aclose()
    assert judge.stats.calls == {"ok": args.calls + args.in_flight}
    async with runner:
        await measure("RestAPIRunner", answer, args, bare)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--in-flight", type=int, default=2000)
    parser.add_argument("--latency", type=float, default=0.2)
    parser.add_argument("--calls", type=int, default=20_000)
    args = parser.parse_args()
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 3 * args.in_flight + 100), most))
    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    server = multiprocessing.Process(target=serve, args=(listener, args.latency), daemon=True)
    server.start()
    try:
        loop.run(compare(f"http://127.0.0.1:{listener.getsockname()[1]}", args))
    finally:
        server.terminate()


if __name__ == "__main__":
    main()
