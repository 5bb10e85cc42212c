"""Takes little-endian perf.data files apart, and makes up ones that no perf here would write."""

import struct
from collections.abc import Iterator, Sequence

MMAP, LOST, COMM, FORK, SAMPLE, MMAP2, LOST_SAMPLES = 1, 2, 3, 7, 9, 10, 13
ATTR, TRACING_DATA, BUILD_ID, ID_INDEX, AUXTRACE = 64, 66, 67, 69, 71
EVENT_UPDATE, TIME_CONV, FEATURE = 78, 79, 80

(IP, TID, TIME, ADDR, READ, CALLCHAIN, ID, CPU, PERIOD, STREAM_ID, RAW, BRANCH_STACK, REGS_USER,
 STACK_USER, WEIGHT, DATA_SRC, IDENTIFIER, TRANSACTION, REGS_INTR, PHYS_ADDR, AUX, CGROUP,
 DATA_PAGE_SIZE, CODE_PAGE_SIZE, WEIGHT_STRUCT) = (1 << bit for bit in range(25))

SAMPLE_ID_ALL = 1 << 18
PIPE_HEADER = b"PERFILE2" + struct.pack("<Q", 16)
USUAL_FIELDS = IDENTIFIER | IP | TID | TIME | PERIOD
USER_MODE = 2


def record_span(data: bytes) -> tuple[int, int]:
    """Where the records of a finished recording start and end."""
    if data[:len(PIPE_HEADER)] == PIPE_HEADER:
        return len(PIPE_HEADER), len(data)
    start, size = struct.unpack_from("<QQ", data, 40)
    return start, start + size


def records(data: bytes) -> Iterator[tuple[int, int, int]]:
    """The type, offset and full size of each record."""
    offset, end = record_span(data)
    while offset < end:
        kind, _, size = struct.unpack_from("<IHH", data, offset)
        if kind == AUXTRACE or (kind == TRACING_DATA and size <= 16):
            size += struct.unpack_from("<Q" if kind == AUXTRACE else "<I", data, offset + 8)[0]
        yield kind, offset, size
        offset += size


def padded(text: str) -> bytes:
    raw = text.encode(errors="surrogateescape")
    return raw + bytes(8 - len(raw) % 8)


def record(kind: int, body: bytes, misc: int = 0) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def event(name: str, counter: int, fields: int = USUAL_FIELDS, config: int = 0) -> bytes:
    """A software event with one counter, as pipe mode describes it."""
    attr = struct.pack("<IIQQQQQ80x", 1, 128, config, 1, fields, 0, SAMPLE_ID_ALL)
    return (record(ATTR, attr + struct.pack("<Q", counter))
            + record(EVENT_UPDATE, struct.pack("<QQ", 2, counter) + padded(name)))


def sideband(kind: int, body: bytes, time: int, counter: int = 1, misc: int = USER_MODE) -> bytes:
    return record(kind, body + struct.pack("<IIQQ", 0, 0, time, counter), misc)


def comm(pid: int, name: str, time: int) -> bytes:
    return sideband(COMM, struct.pack("<II", pid, pid) + padded(name), time)


def sample(pid: int, time: int, period: int = 1, counter: int = 1, more: bytes = b"") -> bytes:
    """With USUAL_FIELDS, and then more."""
    return record(SAMPLE, struct.pack("<QQIIQQ", counter, 0x1000, pid, pid, time, period) + more,
                  USER_MODE)


def pipe_stream(parts: Sequence[bytes]) -> bytes:
    """With the event cpu-clock on counter 1."""
    return PIPE_HEADER + event("cpu-clock", 1) + b"".join(parts)
