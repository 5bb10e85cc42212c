"""Beside another recording, the kernel makes some records too long, and perf keeps them so."""

import struct

import pytest

from harness import crafted

KSYMBOL_BIT = 1 << 29
RECORDS = {"KSYMBOL": (17, struct.pack("<QIHH", 2**64 - 2**20, 64, 1, 0) + b"bpf_prog\0"),
           "BPF_EVENT": (18, bytes(16)),
           "TEXT_POKE": (20, struct.pack("<QHH", 2**64 - 2**20, 5, 5) + bytes(10))}


class Listener(crafted.Event):
    def attr(self):
        attr = bytearray(super().attr())
        attr[40:48] = struct.pack("<Q", 1 << 18 | KSYMBOL_BIT)
        return bytes(attr)


@pytest.mark.parametrize("stale", [0, 16, 32])
def test_such_records_keep_their_time_and_event(agent, collector, tmp_path, stale):
    recording = crafted.Recording(Listener(), crafted.Event("page-faults", 2, config=2))
    recording.sample(5, [0x1000])
    for kind, body in RECORDS.values():
        recording.add(kind, body, 5)
        whole = recording.parts.pop()
        recording.parts.append(crafted.record(kind, whole[8:] + b"\x01" * stale))
    recording.sample(5, [0x1000])
    agent.import_file(recording.write(tmp_path / "perf.data"), "--at", 1700000000, to=collector)
    records = collector.stats(from_=1700000000, to=1700000000.001)["records"]
    assert [records.get(name) for name in ("SAMPLE", *RECORDS)] == [2, 1, 1, 1]
