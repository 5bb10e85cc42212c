"""A program on a pseudo-terminal, with all that it has written there."""

import contextlib
import fcntl
import os
import re
import signal
import struct
import termios
from collections.abc import Sequence

from .lab import Lab
from .processes import wait_until


class Terminal:
    def __init__(self, lab: Lab, argv: Sequence[object], rows: int = 24, columns: int = 120,
                 **env: object) -> None:
        self.master, self.slave = os.openpty()
        lab.callback(os.close, self.master)
        lab.callback(os.close, self.slave)
        os.set_blocking(self.master, False)
        self.set_size(rows, columns)
        self.written = b""
        self.seen = 0
        self.process = lab.processes.start(
            argv, stdin=self.slave, stdout=self.slave, stderr=self.slave,
            env={"TERM": "xterm", "NO_COLOR": "", **env})

    def set_size(self, rows: int, columns: int) -> None:
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def resize(self, rows: int, columns: int) -> None:
        self.set_size(rows, columns)
        self.process.signal(signal.SIGWINCH)

    @property
    def text(self) -> str:
        with contextlib.suppress(BlockingIOError):
            while True:
                self.written += os.read(self.master, 1 << 16)
        return self.written.decode(errors="replace").replace("\r\n", "\n")

    @property
    def echoes(self) -> bool:
        return bool(termios.tcgetattr(self.slave)[3] & termios.ECHO)

    def type(self, keys: str) -> None:
        os.write(self.master, keys.encode())

    def wait_for(self, pattern: str) -> None:
        """Among what comes after the last wait."""
        start = self.seen
        match = wait_until(lambda: re.compile(pattern).search(self.text, start), repr(pattern))
        assert match
        self.seen = match.end()

    def wait(self, status: int = 0) -> str:
        wait_until(lambda: (self.text, self.process.returncode)[1] is not None, "its end")
        assert self.process.returncode == status, self.text
        return self.text
