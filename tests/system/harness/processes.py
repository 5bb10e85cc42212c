"""Child processes that never outlive their test, and whose sanitizer reports fail it."""

import atexit
import contextlib
import os
import re
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

# Far above what anything needs, so that only a hang reaches it, even on a loaded machine.
TIMEOUT = 90.0

SANITIZER_REPORT = re.compile(
    r"(ERROR|WARNING): \w+Sanitizer|:\d+:\d+: runtime error: |GLib-(CRITICAL|WARNING|ERROR)")
BASE_ENVIRONMENT = {
    # Tests preload libraries such as libfaketime, which then come before the ASan runtime.
    "ASAN_OPTIONS": "verify_asan_link_order=0",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "G_SLICE": "always-malloc",
    "DEBUGINFOD_URLS": "",
    "no_proxy": "*",
}

T = TypeVar("T")


def wait_until(condition: Callable[[], T], what: str = "a condition",
               timeout: float = TIMEOUT) -> T:
    """Polls until condition gives a true value, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout:g} s for {what}"
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value


def reserve_port(port: int = 0) -> socket.socket:
    """Keeps a loopback port from other test runs until it is closed. Connections are refused,
    except while a server that sets SO_REUSEADDR listens there."""
    holder = socket.socket()
    try:
        holder.bind(("127.0.0.1", port))
    except OSError:
        holder.close()
        raise
    # Only now, so that no two holders share a port.
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


def free_port(port: int = 0) -> int:
    """A port that is reserved for the rest of the run."""
    holder = reserve_port(port)
    atexit.register(holder.close)
    return int(holder.getsockname()[1])


class Process:
    """Its output goes to files, so it never blocks and can be read at any time."""

    def __init__(self, argv: Sequence[object], log: Path, env: Mapping[str, object] | None = None,
                 **popen: Any) -> None:
        self.argv = [str(word) for word in argv]
        self.stdout_path = log.with_suffix(".out")
        self.stderr_path = log.with_suffix(".err")
        # Where the tests themselves run in a pod, no agent may turn to that cluster.
        changes = {"KUBERNETES_SERVICE_HOST": "",
                   **{name: str(value) for name, value in (env or {}).items()}}
        with open(self.stdout_path, "wb") as out, open(self.stderr_path, "wb") as err:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            self.popen = subprocess.Popen(
                self.argv, env={**BASE_ENVIRONMENT, **os.environ, **changes},
                start_new_session=True, **{**defaults, **popen})
        self.pid = self.popen.pid

    def __repr__(self) -> str:
        return f"{shlex.join(self.argv)} (status {self.returncode})\n{self.stderr[-6000:]}"

    @property
    def stdout(self) -> str:
        return self.stdout_path.read_text(errors="replace")

    @property
    def stderr(self) -> str:
        return self.stderr_path.read_text(errors="replace")

    @property
    def returncode(self) -> int | None:
        return self.popen.poll()

    def wait(self, status: int | None = 0, timeout: float = TIMEOUT) -> "Process":
        """Waits for the end, and checks the exit status unless that is None."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.popen.wait(timeout)
        assert self.returncode is not None, f"still running after {timeout:g} s: {self}"
        assert status in (None, self.returncode), f"expected status {status}: {self}"
        return self

    def wait_for(self, pattern: str, stream: str = "stderr",
                 timeout: float = TIMEOUT) -> re.Match[str]:
        """Waits until the output matches a regular expression."""
        def found() -> re.Match[str] | None:
            ended = self.returncode is not None
            match = re.search(pattern, getattr(self, stream), re.MULTILINE)
            assert match or not ended, f"ended without printing {pattern!r}: {self}"
            return match

        match = wait_until(found, f"{pattern!r} from {self.argv[0]}", timeout)
        assert match
        return match

    def stop(self, number: int = signal.SIGTERM, status: int | None = 0) -> "Process":
        self.signal(number)
        return self.wait(status)

    def signal(self, number: int) -> None:
        self.popen.send_signal(number)

    def holds(self, file: Path) -> bool:
        """Whether it has the file open, even if that is deleted."""
        links = subprocess.run(["ls", "-l", f"/proc/{self.pid}/fd"], capture_output=True, text=True)
        return str(file) in links.stdout

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return sum(map(int, fields[11:13])) / os.sysconf("SC_CLK_TCK")

    def freeze(self) -> None:
        """Returns once every thread has stopped. SIGCONT lets them go on."""
        self.signal(signal.SIGSTOP)
        wait_until(lambda: os.waitid(os.P_PID, self.pid, os.WSTOPPED | os.WNOHANG), "a stop")

    @contextlib.contextmanager
    def frozen(self) -> Iterator[None]:
        self.freeze()
        try:
            yield
        finally:
            self.signal(signal.SIGCONT)

    def kill(self) -> None:
        """Kills the process and what it started."""
        reused = self.returncode is not None and Path(f"/proc/{self.pid}").exists()
        if not reused:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.pid, signal.SIGKILL)
        self.popen.wait()

    def open_gate(self) -> "Process":
        """Lets a workload started with --gate run."""
        assert self.popen.stdin
        self.popen.stdin.write(b"\n")
        self.popen.stdin.flush()
        return self


class Processes:
    """All processes of a test."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.all: list[Process] = []

    def start(self, argv: Sequence[object], **options: Any) -> Process:
        """Options are env (changes only) and those of subprocess.Popen."""
        name = f"{len(self.all)}-{Path(str(argv[0])).stem}"
        self.all.append(Process(argv, self.directory / name, **options))
        return self.all[-1]

    def run(self, argv: Sequence[object], status: int | None = 0, timeout: float = TIMEOUT,
            **options: Any) -> Process:
        return self.start(argv, **options).wait(status, timeout)

    def start_gated(self, argv: Sequence[object], **options: Any) -> Process:
        """Starts a workload and holds it until open_gate, so that a recorder can attach."""
        process = self.start([argv[0], "--gate", *argv[1:]], stdin=subprocess.PIPE, **options)
        process.wait_for("^ready$", "stdout")
        return process

    def close(self) -> None:
        for process in self.all:
            process.kill()
        for process in self.all:
            report = SANITIZER_REPORT.search(process.stderr)
            assert not report, f"{process.argv}:\n{process.stderr[max(report.start() - 200, 0):]}"
