"""Recordings and symbol files made byte by byte, for hosts that this machine cannot be."""

import hashlib
import re
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

IP, TID, TIME, ADDR, CALLCHAIN, CPU, PERIOD, RAW = 1, 2, 4, 8, 32, 128, 256, 1024
BRANCHES, WEIGHT, DATA_SRC, IDENTIFIER, CGROUP = 1 << 11, 1 << 14, 1 << 15, 1 << 16, 1 << 21
KERNEL, USER, STACK_CUT = 1, 2, 1 << 12
KERNEL_CONTEXT, USER_CONTEXT = 2**64 - 128, 2**64 - 512
NOBODY = 2**32 - 1
START_NS = 10**12


def build_id(name: str) -> bytes:
    return hashlib.sha1(name.encode()).digest()


def padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 8)


def record(kind: int, body: bytes, misc: int = 0) -> bytes:
    return struct.pack("<IHH", kind, misc, 8 + len(body)) + body


@dataclass
class Event:
    name: str = "cpu-clock"
    id: int = 1
    period: int = 1000
    fields: int = CALLCHAIN | PERIOD
    type: int = 1
    config: int = 0
    format: str = ""  # of a tracepoint, without its name and ID

    def attr(self) -> bytes:
        fields = self.fields | IP | TID | TIME | CPU | IDENTIFIER
        any_branch = 8 if fields & BRANCHES else 0
        return struct.pack("<IIQQQQQ24xQ48x", self.type, 128, self.config, self.period, fields, 0,
                           1 << 18, any_branch)


def tracing_data(events: Sequence[Event]) -> bytes:
    def text(content: str) -> bytes:
        return struct.pack("<Q", len(content)) + content.encode()

    data = b"\x17\x08Dtracing0.6\0" + struct.pack("<BBI", 0, 8, 4096)
    data += b"header_page\0" + text("") + b"header_event\0" + text("")
    data += struct.pack("<II", 0, len(events))
    for event in events:
        system, name = (re.sub(r"\W", "_", part) for part in event.name.split(":", 1))
        data += system.encode() + b"\0" + struct.pack("<I", 1)
        data += text(f"name: {name}\nID: {event.config}\n{event.format}")
    data = padded(data + bytes(16))
    return record(66, struct.pack("<II", len(data), 0)) + data


class Recording:
    """A pipe-mode perf.data. Each record comes step_ns after the one before it."""

    def __init__(self, *events: Event, step_ns: int = 1000) -> None:
        self.events = events or (Event(),)
        self.step_ns = step_ns
        self.time = START_NS
        self.parts = [b"PERFILE2" + struct.pack("<Q", 16)]
        self.parts += [record(64, e.attr() + struct.pack("<Q", e.id)) for e in self.events]
        if described := [event for event in self.events if event.format]:
            self.parts.append(tracing_data(described))
        for event in self.events:
            name = padded(event.name.encode() + b"\0")
            self.parts.append(record(78, struct.pack("<QQ", 2, event.id) + name))

    def tick(self) -> int:
        self.time += self.step_ns
        return self.time

    def add(self, kind: int, body: bytes, pid: int, misc: int = 0) -> None:
        trailer = struct.pack("<IIQQQ", pid, pid, self.tick(), 0, self.events[0].id)
        self.parts.append(record(kind, padded(body) + trailer, misc))

    def counter(self, id: int, idx: int, cpu: int, tid: int) -> None:
        self.parts.append(record(69, struct.pack("<QQQqq", 1, id, idx, cpu, tid)))

    def comm(self, pid: int, name: str, tid: int | None = None, exec: bool = False) -> None:
        body = struct.pack("<II", pid, pid if tid is None else tid) + name.encode() + b"\0"
        self.add(3, body, pid, exec << 13)

    def mmap(self, pid: int, start: int, path: str, module: bytes = b"", size: int = 0x10000,
             pgoff: int = 0) -> None:
        """Of the kernel or one of its modules if pid is NOBODY."""
        body = struct.pack("<IIQQQI20sII", pid, 0 if pid == NOBODY else pid, start, size, pgoff,
                           len(module), module, 5, 2)
        misc = (KERNEL if pid == NOBODY else USER) | bool(module) << 14
        self.add(10, body + path.encode(errors="surrogateescape") + b"\0", pid, misc)

    def kernel(self, start: int, module: bytes) -> None:
        self.mmap(NOBODY, start, "[kernel.kallsyms]_text", module, 0x1000000, start)

    def fork(self, pid: int, parent: int, tid: int | None = None) -> None:
        self.add(7, struct.pack("<IIIIQ", pid, parent, tid or pid, parent, self.time), parent)

    def exit(self, pid: int, tid: int | None = None) -> None:
        self.add(4, struct.pack("<IIIIQ", pid, 1, tid or pid, 1, self.time), pid)

    def cgroup(self, id: int, path: str) -> None:
        self.add(19, struct.pack("<Q", id) + path.encode() + b"\0", NOBODY)

    def lost(self, count: int, event: int = 0) -> None:
        self.add(2, struct.pack("<QQ", self.events[event].id, count), NOBODY)

    def sample(self, pid: int, user: Sequence[int] = (), kernel: Sequence[int] = (), *,
               tid: int | None = None, event: int = 0, period: int | None = None,
               raw: bytes = b"", branches: Sequence[tuple[int, int]] = (), weight: int = 0,
               cgroup: int = 0, misc: int = 0, tail: bytes = b"") -> None:
        """Stacks are leaf first. With a tail, that holds the fields from WEIGHT on."""
        source = self.events[event]
        chain = [KERNEL_CONTEXT, *kernel] * bool(kernel) + [USER_CONTEXT, *user] * bool(user)
        raw += bytes(-(len(raw) + 4) % 8)
        optional = {
            PERIOD: struct.pack("<Q", period or source.period),
            CALLCHAIN: struct.pack(f"<{len(chain) + 1}Q", len(chain), *chain),
            RAW: struct.pack("<I", len(raw)) + raw,
            BRANCHES: struct.pack("<Q", len(branches))
            + b"".join(struct.pack("<QQQ", *ends, 0) for ends in branches),
            WEIGHT: tail or struct.pack("<Q", weight),
            DATA_SRC: bytes(8),
            CGROUP: struct.pack("<Q", cgroup),
        }
        body = struct.pack("<QQIIQQ", source.id, chain[1], pid, pid if tid is None else tid,
                           self.tick(), 0)
        body += b"".join(value for field, value in optional.items() if source.fields & field)
        self.parts.append(record(9, body, misc | (KERNEL if kernel else USER)))

    def write(self, path: Path) -> Path:
        path.write_bytes(b"".join(self.parts))
        return path


def symbol_file(module: bytes, functions: Mapping[int, str], size: int = 0x100) -> bytes:
    """An ELF file whose functions, of size bytes each, stand at these offsets."""
    section_names = b"\0.text\0.note.gnu.build-id\0.symtab\0.strtab\0.shstrtab\0"
    names = bytearray(section_names)
    symbols = bytes(24)
    for offset, name in functions.items():
        symbols += struct.pack("<IBBHQQ", len(names), 0x12, 0, 1, offset, size)
        names += name.encode() + b"\0"
    note = padded(struct.pack("<III4s", 4, len(module), 3, b"GNU") + module)
    end = max(functions) + size

    def section(name: bytes, kind: int, flags: int, offset: int, size: int, link: int = 0) -> bytes:
        return struct.pack("<IIQQQQIIQQ", names.index(name), kind, flags, 0, offset, size, link,
                           bool(link), 4, 24 * bool(link))

    start = 64 + 56 + 6 * 64
    return b"".join([
        struct.pack("<16sHHIQQQIHHHHHH", b"\x7fELF\2\1\1", 3, 62, 1, 0, 64, 120, 0, 64, 56, 1, 64,
                    6, 5),
        struct.pack("<IIQQQQQQ", 1, 5, 0, 0, 0, end, end, 1),
        bytes(64),
        section(b".text", 8, 6, 0, end),
        section(b".note", 7, 0, start, len(note)),
        section(b".symtab", 2, 0, start + len(note), len(symbols), 4),
        section(b".strtab", 3, 0, start + len(note) + len(symbols), len(names)),
        section(b".shstrtab", 3, 0, start + len(note) + len(symbols), len(section_names)),
        note, symbols, names,
    ])
