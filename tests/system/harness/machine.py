"""What the machine offers. A test that needs more is skipped, with the reason."""

import contextlib
import os
import pwd
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from .processes import wait_until
from .programs import ROOT

TRACEFS = Path("/sys/kernel/tracing")


def paranoid_level() -> int:
    return int(Path("/proc/sys/kernel/perf_event_paranoid").read_text())


def require_root(why: str) -> None:
    if os.geteuid() != 0:
        pytest.skip(f"needs root, for {why}")


def require_program(name: str) -> str:
    return shutil.which(name) or pytest.skip(f"needs the program {name}")


def fetched(script: str, package: str, tool: str) -> Path:
    done = subprocess.run([ROOT / "tests" / script, package], capture_output=True, text=True)
    if done.returncode == 3:
        pytest.skip(f"needs {tool}, to fetch {package}")
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.strip())


def require_conda(package: str) -> Path:
    """The prefix of a conda-forge package (NAME or NAME=VERSION), which is installed at need."""
    return fetched("conda-program", package, "micromamba")


def require_debian(package: str) -> Path:
    """Where a server's Debian package is unpacked, so that no daemon of it ever starts."""
    return fetched("debian-program", package, "apt")


def require_tracepoint(event: str) -> None:
    require_root("tracepoints")
    if not (TRACEFS / "events").exists():
        # perf does the same when it first meets a tracepoint.
        subprocess.run(["mount", "-t", "tracefs", "nodev", TRACEFS], capture_output=True)
    if not (TRACEFS / "events" / event.replace(":", "/")).exists():
        pytest.skip(f"needs the tracepoint {event}")


class User:
    """An unprivileged user. It may be unable to enter the checkout, so it gets copies."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.options: dict[str, Any] = {"cwd": home, "env": {"HOME": home}}  # for Processes.start
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(home, nobody.pw_uid, nobody.pw_gid)
            self.options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])

    def copy(self, file: Path | str) -> Path:
        copy = Path(shutil.copy(file, self.home))
        copy.chmod(0o755)
        return copy

    def command(self, argv: list[str]) -> list[str]:
        return [str(self.copy(argv[0])), *argv[1:]]


class Cgroup:
    """A cgroup v2 directory (path), which /proc/PID/cgroup shows as name."""

    def __init__(self, mount: Path, path: Path) -> None:
        self.path = path
        self.name = f"/{path.relative_to(mount)}"

    def add(self, pid: int) -> None:
        (self.path / "cgroup.procs").write_text(str(pid))

    def command(self, argv: list[str]) -> list[str]:
        """A command line that runs argv inside."""
        return ["sh", "-c", 'echo $$ > "$0" && exec "$@"', str(self.path / "cgroup.procs"), *argv]


@contextlib.contextmanager
def own_cgroup() -> Iterator[Cgroup]:
    require_root("a cgroup")
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    writable = [Path(m[1]) for m in mounts if m[2] == "cgroup2" and os.access(m[1], os.W_OK)]
    if not writable:
        pytest.skip("needs a writable cgroup v2 hierarchy")
    path = Path(tempfile.mkdtemp(prefix="perfleet-test-", dir=writable[0]))
    try:
        yield Cgroup(writable[0], path)
    finally:
        (path / "cgroup.kill").write_text("1")
        wait_until(lambda: "populated 0" in (path / "cgroup.events").read_text(), "an empty cgroup")
        for directory, _, _ in os.walk(path, topdown=False):
            os.rmdir(directory)
