#!/usr/bin/python3
"""Writes seeds/recording/: one small recording in each mode and byte order."""

import struct
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import perf_data as pd  # noqa: E402
from harness.big_endian import to_big_endian  # noqa: E402

FIELDS = pd.USUAL_FIELDS | pd.READ | pd.CALLCHAIN | pd.RAW | pd.BRANCH_STACK | pd.STACK_USER
EVENT = pd.event("cpu-clock", 1, FIELDS)
ATTR = EVENT[8:136]
BUILD_ID = pd.record(pd.BUILD_ID, bytes(range(28)) + pd.padded("/bin/seed"), pd.USER_MODE)
FEATURES = {
    2: BUILD_ID,
    3: struct.pack("<I", 8) + pd.padded("seed"),
    12: struct.pack("<II128sII8sQ", 1, 128, ATTR, 1, 8, b"name", 1),
    29: struct.pack("<IIQQ", 1, 1, 10**18, 5),
    129: b"event_type_info\0cpu-clock,1,0\0trace_offcpu\0true\0",
}
RECORDS = b"".join([
    pd.record(pd.ID_INDEX, struct.pack("<QQQqq", 1, 1, 0, 0, -1)),
    pd.record(pd.TIME_CONV, struct.pack("<3Q", 31, 1000, 5)),
    pd.comm(7, "seed", 0),
    pd.sideband(pd.MMAP, struct.pack("<IIQQQ", 7, 7, 4096, 4096, 0) + pd.padded("/bin/seed"), 1),
    pd.sample(7, 2, more=struct.pack("<3QII7Q", 9, 1, 4100, 4, 0, 1, 2, 3, 4, 8, 5, 8)),
    pd.sideband(pd.LOST, struct.pack("<QQ", 1, 3), 3),
    pd.sideband(pd.LOST_SAMPLES, struct.pack("<Q", 4), 0),
    pd.record(pd.AUXTRACE, struct.pack("<Q32x", 8)) + bytes(8),
])


def file_mode() -> bytes:
    data = 104 + 8 + 144
    header = b"PERFILE2" + struct.pack("<8Q", 104, 144, 112, 144, data, len(RECORDS), 0, 0)
    bitmap = sum(1 << number for number in FEATURES).to_bytes(32, "little")
    table, offset = b"", data + len(RECORDS) + 16 * len(FEATURES)
    for content in FEATURES.values():
        table += struct.pack("<QQ", offset, len(content))
        offset += len(content)
    return b"".join([header, bitmap, struct.pack("<Q128sQQ", 1, ATTR, 104, 8), RECORDS, table,
                     *FEATURES.values()])


def compressed() -> bytes:
    """One stored zstd block, split over a COMPRESSED and a COMPRESSED2 record."""
    frame = b"\x28\xb5\x2f\xfd\0\0" + (len(RECORDS) << 3).to_bytes(3, "little") + RECORDS
    return (pd.PIPE_HEADER + EVENT + pd.record(81, frame[:100])
            + pd.record(83, struct.pack("<Q", len(frame) - 100) + frame[100:]))


def main() -> None:
    pipe = pd.PIPE_HEADER + EVENT + BUILD_ID + RECORDS
    seeds = {"file": file_mode(), "file-big-endian": to_big_endian(file_mode()), "pipe": pipe,
             "pipe-big-endian": to_big_endian(pipe), "compressed": compressed()}
    directory = Path(__file__).parent / "seeds/recording"
    directory.mkdir(exist_ok=True)
    for name, data in seeds.items():
        (directory / name).write_bytes(data)


if __name__ == "__main__":
    main()
