"""What an agent without a collector has left in its spool."""

import json
import re
import struct
from collections import Counter
from pathlib import Path
from typing import Any

from .agent import Agent


def envelope_of(chunk: Path) -> Any:
    """The JSON between the skippable frame's 20 bytes of headers and its checksum."""
    data = chunk.read_bytes()
    (size,) = struct.unpack_from("<I", data, 4)
    return json.loads(data[20:size])


def envelopes(agent: Agent) -> list[Any]:
    """In time order."""
    return sorted(map(envelope_of, agent.chunks()), key=lambda e: (e["end_ns"], e["sequence"]))


def totals(agent: Agent, count: str = "samples") -> Counter[str]:
    """For each of the user's events, over all chunks."""
    sums: Counter[str] = Counter()
    for envelope in envelopes(agent):
        sums.update({e["name"]: e["chunk"][count] for e in envelope["events"] if not e["internal"]})
    return sums


def speeds(envelope: Any) -> dict[str, str]:
    """Such as {"cpu-clock": "99 Hz", "page-faults": "10"}."""
    return {event["name"]: f"{event['speed']}{' Hz' if event['by_frequency'] else ''}"
            for event in envelope["events"] if not event["internal"]}


def records(agent: Agent, kind: str) -> list[dict[str, str]]:
    """The fields that dump prints for each record of a type, heads included."""
    lines = (line for chunk in agent.chunks() for line in agent.dump(chunk).splitlines())
    return [dict(re.findall(r"(\w+)=(\S*)", line)) for line in lines if line.startswith(f"{kind} ")]
