"""How fast messages are decoded, and how time and memory grow with a file's size.

    python benchmarks/reading.py [--megabytes 1000]

Times are CPU time. Each file is read by a process of its own, whose peak memory is reported.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from evalstream.formats.decoder import Decoder
from evalstream.formats.files import read_file
from evalstream.formats.settings import ReadOptions, SizeLimits

QUERY = "When will my parcel arrive, and can I still change the address? " * 2
ANSWER = "It left the depot today and should reach you on Friday morning. " * 4
FLAT = {"id": "q1", "session_id": "s1", "query": QUERY, "response": ANSWER, "expected": "Friday"}
MESSAGES = {
    "streamed_batch": {
        "metadata": {"session_id": "s1", "assistant_id": "support", "context": ""},
        "batch": {"qa_id": "q1", "query": QUERY, "assistant": ANSWER},
    },
    "flat": FLAT,
    "flat, numeric id and a time": FLAT | {"id": 1, "timestamp": 1_800_000_000},
    "chat": {
        "messages": [{"role": "user", "content": QUERY}, {"role": "assistant", "content": ANSWER}]
    },
    "flat, an answer in JSON": FLAT | {"response": json.dumps({"answer": ANSWER, "sure": True})},
    "a request and its reply": {
        "request": {"model": "m", "messages": [{"role": "user", "content": QUERY}]},
        "response": {
            "choices": [
                {"message": {"role": "assistant", "content": ANSWER}, "finish_reason": "stop"}
            ],
            "usage": {"prompt_tokens": 30, "completion_tokens": 60},
        },
    },
}
# A file's start, each of its rows, and its end.
FILES = {
    "JSON array": ("[", json.dumps(FLAT, indent=1) + ",\n", json.dumps(FLAT) + "]"),
    "JSON Lines": ("", json.dumps(FLAT) + "\n", json.dumps(FLAT)),
    "CSV": (",".join(FLAT) + "\n", *[",".join(map(json.dumps, FLAT.values())) + "\n"] * 2),
}


def microseconds(call):
    return min(timeit.repeat(call, timer=time.process_time, number=2000, repeat=15)) / 2000 * 1e6


def decoding():
    decoder = Decoder(ReadOptions(), SizeLimits())
    print("message | bytes | microseconds | times json.loads")
    for name, message in MESSAGES.items():
        data = json.dumps(message).encode()
        took = microseconds(partial(decoder.decode, data, origin="topic:0:0"))
        plain = microseconds(partial(json.loads, data))
        print(f"{name} | {len(data)} | {took:.1f} | {took / plain:.1f}")


def read_and_report(path):
    start = time.process_time()
    turns = sum(len(row.items) for row in read_file(path, ReadOptions(), SizeLimits()))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6
    print(json.dumps([turns, time.process_time() - start, megabytes]))


def write_text(path, name, rows):
    start, row, end = FILES[name]
    with path.open("w") as file:
        file.write(start)
        file.writelines(row.replace('"q1"', f'"q{number}"') for number in range(2, rows + 1))
        file.write(end)


def write_workbook(path, name, rows):
    import openpyxl

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(list(FLAT))
    for number in range(rows):
        sheet.append([number, "s1", f"{QUERY}{number}", f"{ANSWER}{number}", "Friday"])
    book.save(path)


def write_parquet(path, name, rows):
    import duckdb

    texts = f"'{QUERY}' || range AS query, '{ANSWER}' || range AS response"
    duckdb.sql(f"SELECT range AS id, {texts} FROM range({rows})").write_parquet(str(path))


def measure(path, name, megabytes):
    """`megabytes` is the size of the rows as JSON Lines, whatever the file makes of them."""
    rows = max(1, round(megabytes * 1e6 / len(json.dumps(FLAT))))
    write = {"Excel": write_workbook, "Parquet": write_parquet}.get(name, write_text)
    # In a process of its own, since a child's peak memory starts from its parent's.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write, path, name, rows).result()
    output = subprocess.check_output([sys.executable, __file__, "--read", path])
    turns, seconds, peak = json.loads(output)
    if turns != rows:
        sys.exit(f"Read {turns} turns of {rows}.")
    return seconds, peak


def growth(largest):
    print("file | MB | seconds | peak MB | time against a tenth | memory against a tenth")
    with tempfile.TemporaryDirectory() as folder:
        for name in (*FILES, "Excel", "Parquet"):
            # Only an array could tempt a reader to load it whole, so it gets the full size.
            size = largest if name == "JSON array" else largest / 10
            small, large = (measure(Path(folder, "in"), name, mb) for mb in (size / 10, size))
            print(
                f"{name} | {size:.0f} | {large[0]:.1f} | {large[1]:.0f} | "
                f"{large[0] / small[0]:.1f} | {large[1] / small[1]:.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=1000, help="of the largest file")
    parser.add_argument("--read", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.read:
        read_and_report(arguments.read)
    else:
        decoding()
        growth(arguments.megabytes)
