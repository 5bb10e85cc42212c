"""Managed frames made byte by byte, as docs/internals/source-frames.md lays them out."""

import struct

from .collector import Collector
from .crafted import USER, Recording, build_id, symbol_file

LANGUAGES = ["native", "kernel", "python", "java", "javascript", "ruby", "php"]
MODULE_JIT, FUNCTION_SHIFT = 3, 21


class SourceModule:
    """One language's functions in one run of an agent, which the seed stands for."""

    def __init__(self, seed: str, language: str = "python") -> None:
        self.id = build_id(seed + language)[:16]
        self.path = f"[{language}]"
        self.start = 2**56 + (LANGUAGES.index(language) << 40)
        self.names: list[str] = []
        self.unnamed = self.start + 1

    def address(self, function: str, file: str = "", line: int = 0, first_line: int = 0) -> int:
        name = f"{function}\t{file}\t{first_line}"
        if name not in self.names:
            self.names.append(name)
        return self.start + (self.names.index(name) + 1 << FUNCTION_SHIFT | line << 1 | 1)

    def map(self, recording: Recording, pid: int) -> None:
        body = struct.pack("<IIQQQII16sII", pid, pid, self.start, 2**40, 0, 2**32 - 1, MODULE_JIT,
                           self.id, 5, 2)
        recording.add(10, body + self.path.encode() + b"\0", pid, USER)

    def send_names(self, collector: Collector) -> None:
        part = self.id + struct.pack(">I", 1)
        functions = {number << FUNCTION_SHIFT: name for number, name in enumerate(self.names, 1)}
        collector.put(f"symbols/{part.hex()}", symbol_file(part, functions, 1 << FUNCTION_SHIFT),
                      status=200)
