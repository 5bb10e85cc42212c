#!/usr/bin/python3
"""Plays many hosts to a collector on loopback, through the real HTTP ingest.

Each host sends a different stretch of one spool's chunks as a stream of its own. The records stay
as they were recorded; the envelope and the clock exchange are each host's own.
"""

import argparse
import asyncio
import json
import resource
import secrets
import struct
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness.chunks import envelope_frame  # noqa: E402

ATTEMPTS = 100


@dataclass
class Chunk:
    envelope: dict[str, Any]
    frames: bytes

    @staticmethod
    def read(path: Path) -> "Chunk":
        data = path.read_bytes()
        end = 8 + struct.unpack_from("<I", data, 4)[0]
        return Chunk(json.loads(data[20:end - 8]), data[end:])

    @property
    def samples(self) -> int:
        return sum(event["chunk"]["samples"] for event in self.envelope["events"])


def read_spool(spool: Path) -> list[Chunk]:
    return [Chunk.read(path) for path in sorted(spool.glob("*.lz4"))]


@dataclass
class Outcome:
    samples: int = 0
    bytes: int = 0
    refusals: int = 0  # 429 and 503, after which the chunk was sent again
    seconds: list[float] = field(default_factory=list)  # to each acknowledgement

    def percentile(self, share: float) -> float:
        return sorted(self.seconds)[min(int(share * len(self.seconds)), len(self.seconds) - 1)]


class Connection:
    """To a collector on loopback. It opens when it is first used."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.writer: asyncio.StreamWriter | None = None

    def close(self) -> None:
        if self.writer:
            self.writer.close()
        self.writer = None

    def own_headers(self) -> str:
        return ""

    def note_answer(self, headers: dict[str, str]) -> None:
        pass

    async def request(self, method: str, path: str, body: bytes = b"") -> int:
        if not self.writer:
            self.reader, self.writer = await asyncio.open_connection("127.0.0.1", self.port)
        self.writer.write(
            f"{method} /api/v1/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\n"
            f"{self.own_headers()}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        first, *lines = (await self.reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        headers = dict(line.lower().split(": ", 1) for line in lines)
        answer = await self.reader.readexactly(int(headers["content-length"]))
        status = int(first.split()[1])
        if status not in (200, 429, 503):
            raise RuntimeError(f"{method} {path}: {status} {answer!r}")
        self.note_answer(headers)
        if headers.get("connection") == "close":
            self.close()
        return status

    async def put(self, path: str, body: bytes) -> int:
        """Tries until the collector takes it, and returns the number of refusals."""
        for refusals in range(ATTEMPTS):
            if await self.request("PUT", path, body) == 200:
                return refusals
            await asyncio.sleep(0.2)
        raise RuntimeError(f"the collector refused {path} {ATTEMPTS} times")


class Host(Connection):
    """Its boot clock stands at the end of its stretch when it starts."""

    def __init__(self, name: str, chunks: list[Chunk], port: int, outcome: Outcome) -> None:
        super().__init__(port)
        self.chunks = chunks
        self.outcome = outcome
        self.boot_offset = chunks[-1].envelope["end_ns"] - time.monotonic_ns()
        self.exchange = ""
        anchor = dict.fromkeys(("perf_ns", "monotonic_ns", "boot_ns"), self.boot_ns())
        anchor |= {"wall_ns": time.time_ns(), "counter": 0}
        self.own = {"host": name, "stream": secrets.token_hex(16), "boot_id": secrets.token_hex(16),
                    "imported": False, "origin": anchor, "anchor": anchor}

    def boot_ns(self) -> int:
        return time.monotonic_ns() + self.boot_offset

    def own_headers(self) -> str:
        self.sent_ns = self.boot_ns()
        return (f"Perfleet-Clock: boot={self.own['boot_id']} now={self.sent_ns},{time.time_ns()}"
                f"{self.exchange}\r\n")

    def note_answer(self, headers: dict[str, str]) -> None:
        if "perfleet-time" in headers:
            self.exchange = f" exchange={self.sent_ns},{headers['perfleet-time']},{self.boot_ns()}"

    async def send(self, number: int) -> None:
        chunk = self.chunks[number]
        last = number == len(self.chunks) - 1
        body = envelope_frame({**chunk.envelope, **self.own, "sequence": number, "last": last})
        body += chunk.frames
        started = time.monotonic()
        refusals = await self.put(f"streams/{self.own['stream']}/chunks/{number}", body)
        self.outcome.refusals += refusals
        self.outcome.seconds.append(time.monotonic() - started)
        self.outcome.samples += chunk.samples
        self.outcome.bytes += len(body)

    async def play(self, start: float, interval: float, turns: asyncio.Semaphore) -> None:
        await asyncio.sleep(start - time.monotonic())
        await self.request("GET", "clock")
        for number in range(len(self.chunks)):
            await asyncio.sleep(start + number * interval - time.monotonic())
            async with turns:
                await self.send(number)
        self.close()


def play(port: int | list[int], chunks: list[Chunk], hosts: int, chunks_each: int,
         interval: float = 0, prefix: str = "fleet") -> Outcome:
    """Without an interval, hosts take turns as fast as the collector answers. Several ports share
    the hosts."""
    ports = port if isinstance(port, list) else [port]
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    outcome = Outcome()

    async def fleet() -> None:
        turns = asyncio.Semaphore(hosts if interval else 8)
        start = time.monotonic() + hosts / 10000
        plays = []
        for number in range(hosts):
            first = number % (len(chunks) - chunks_each + 1)
            host = Host(f"{prefix}-{number:05}", chunks[first:first + chunks_each],
                        ports[number % len(ports)], outcome)
            plays.append(host.play(start + interval * number / hosts, interval, turns))
        await asyncio.gather(*plays)

    asyncio.run(fleet())
    return outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spool", type=Path, help="a spool that holds one stream")
    parser.add_argument("--port", type=int, default=7171)
    parser.add_argument("--hosts", type=int, default=100)
    parser.add_argument("--chunks", type=int, help="from each host (all)")
    parser.add_argument("--interval", type=float, default=0, help="seconds between a host's chunks")
    args = parser.parse_args()
    chunks = read_spool(args.spool)
    if not 0 < (args.chunks or len(chunks)) <= len(chunks):
        parser.error(f"{args.spool} holds {len(chunks)} chunks")
    outcome = play(args.port, chunks, args.hosts, args.chunks or len(chunks), args.interval)
    print(f"{outcome.samples} samples in {len(outcome.seconds)} chunks; acknowledged in "
          f"{outcome.percentile(0.5) * 1000:.1f} ms (median), "
          f"{outcome.percentile(0.99) * 1000:.1f} ms (p99)")


if __name__ == "__main__":
    main()
