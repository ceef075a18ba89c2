"""Time /health and ordinary requests while 32 clients and one of the worst legal requests share a server.

Each case starts a server of its own on loopback, with `small` and the default limits, and stops it after a few seconds.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import httpx
from reporting import table

from rag_filters.client import TOKEN_VARIABLE

CLIENTS = 32
QUERY = "When is the kiln fired?"
TEXTS = ["Otters sleep in shallow water.", "The kiln is fired every Tuesday."]
PROSE = "The river floods the lower meadows in most springs. The lighthouse was painted red and white. "
WORST = {
    "none": ("Nothing", "/filter", {"documents": []}),
    "copies": ("10,000 copies of 1 kB, pruned", "/filter", {"documents": [PROSE * 11] * 10_000, "prune": True}),
    "chunks": ("1,000 chunks of 6 kB", "/filter", {"documents": [f"{n}. {PROSE * 64}" for n in range(1000)]}),
    "query": ("A query of 12,000 words", "/filter", {"query": PROSE * 750, "documents": list(map(str, range(100)))}),
    "values": ("3 million JSON values", "/v1/rerank", {"documents": [{"text": PROSE, "more": [[]] * 3_000_000}]}),
    "text": ("One document of 6 MB", "/filter", {"documents": [PROSE * 64_000]}),
}


@contextmanager
def server() -> Iterator[str]:
    """The address of a new server."""
    command = [sys.executable, "-m", "rag_filters", "serve", "--model=small", "--port=0"]
    environment = {name: value for name, value in os.environ.items() if name != TOKEN_VARIABLE}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.kill()


async def measure(url: str, path: str, content: str, seconds: float) -> list[str]:
    """The median and the longest wait for /health and for the clients, and what became of the worst request."""
    async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False, headers={"Connection": "close"}) as client:
        ordinary = {"query": QUERY, "documents": TEXTS}
        (await client.post("/filter", json=ordinary)).raise_for_status()
        end = time.monotonic() + seconds

        async def repeat(verb: str, path: str, body: object, pause: float) -> list[float]:
            waits = []
            while (start := time.monotonic()) < end:
                (await client.request(verb, path, json=body)).raise_for_status()
                waits.append(time.monotonic() - start)
                await asyncio.sleep(pause)
            return waits

        worst = asyncio.create_task(client.post(path, content=content))
        callers = (repeat("POST", "/filter", ordinary, 0) for _ in range(CLIENTS))
        health, *others = await asyncio.gather(repeat("GET", "/health", None, 0.1), *callers)
        fate = str(worst.result().status_code) if worst.done() else "still running"
        worst.cancel()
    waits = (health, [wait for own in others for wait in own])
    return [*(f"{statistics.median(own):.2f} / {max(own):.2f}" for own in waits), fate]


def main() -> None:
    """Print a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=WORST, default=list(WORST))
    parser.add_argument("--seconds", type=float, default=8, help="how long each case runs")
    arguments = parser.parse_args()
    rows = []
    for name, path, body in map(WORST.get, arguments.cases):
        content = json.dumps({"query": QUERY} | body, separators=(",", ":"))
        with server() as url:
            rows.append([name, *asyncio.run(measure(url, path, content, arguments.seconds))])
    table("Median / longest wait, in seconds", ["Beside the clients", "/health", "The clients", "Its status"], rows)


if __name__ == "__main__":
    main()
