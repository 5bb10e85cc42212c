"""Made-up recordings with samples at chosen offsets of a real binary, and debuginfod for it."""

import struct
from collections.abc import Iterable
from pathlib import Path

from . import free_port, wait_until
from .elf import build_id
from .lab import Lab
from .machine import require_program

BASE = 0x7f0000000000
PID = 1000


def record(kind: int, misc: int, body: bytes) -> bytes:
    body += bytes(-len(body) % 8)
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


def write_recording(path: Path, binary: Path, offsets: Iterable[int]) -> Path:
    """A pipe-mode perf.data whose Nth sample, by thread PID + 1 + N, is at offsets[N]."""
    ip_and_tid = 3
    attr = struct.pack("<IIQQQ", 1, 112, 0, 1000, ip_and_tid).ljust(112, b"\0")
    identity = bytes.fromhex(build_id(binary))
    mmap = struct.pack("<IIQQQB3x20sII", PID, PID, BASE, 1 << 30, 0, len(identity), identity, 5, 2)
    user, with_build_id = 2, 1 << 14
    path.write_bytes(b"".join([
        b"PERFILE2", struct.pack("<Q", 16),
        record(64, 0, attr + struct.pack("<Q", 1)),
        record(3, user, struct.pack("<II", PID, PID) + b"demo\0"),
        record(10, user | with_build_id, mmap + bytes(binary) + b"\0"),
        *(record(9, user, struct.pack("<QII", BASE + offset, PID, PID + 1 + n))
          for n, offset in enumerate(offsets))]))
    return path


def debuginfod_find(lab: Lab, url: str, kind: str, binary: Path) -> Path | None:
    found = lab.processes.run(
        [require_program("debuginfod-find"), kind, build_id(binary)], status=None,
        env={"DEBUGINFOD_URLS": url, "DEBUGINFOD_CACHE_PATH": lab.new_directory("cache")})
    return Path(found.stdout.strip()) if found.returncode == 0 else None


def start_debuginfod(lab: Lab, directory: Path, *files: Path) -> str:
    """The URL of elfutils' server for directory, once it has what these files need."""
    port = free_port()
    server = lab.processes.start([require_program("debuginfod"), "-v", "-d", ":memory:",
                                  "-p", port, "-F", directory])
    server.wait_for("started http server")
    url = f"http://127.0.0.1:{port}"
    wait_until(lambda: all(debuginfod_find(lab, url, "debuginfo", file) for file in files),
               "its index")
    return url
