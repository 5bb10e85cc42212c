"""A QEMU guest on Debian's kernel, for tests that record or reconfigure a whole machine."""

import base64
import json
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest

from .lab import Lab
from .machine import require_program
from .processes import SANITIZER_REPORT, TIMEOUT
from .programs import PLAIN_AGENT, PLAIN_COLLECTOR, ROOT, workload

KERNEL = ROOT / "build-guest"
URL = "http://127.0.0.1:7171"


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str


def copy_into(tree: Path, source: Path | str, name: str) -> None:
    target = tree / name.lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def new_initramfs_tree(lab: Lab, busybox: Path | str) -> Path:
    tree = lab.new_directory("initramfs")
    for name in ("dev", "proc", "run", "sys", "tmp"):
        (tree / name).mkdir()
    copy_into(tree, ROOT / "tests/guest/init", "init")
    copy_into(tree, ROOT / "tests/guest/console", "bin/console")
    copy_into(tree, busybox, "bin/busybox")
    return tree


def pack_initramfs(lab: Lab, tree: Path) -> Path:
    archive = tree.with_suffix(".cpio")
    lab.processes.run(["sh", "-c", 'chmod -R a+rX . && find . | cpio -o -H newc -R 0:0 > "$0"',
                       archive], cwd=tree)
    return archive


def build_initramfs(lab: Lab, more_programs: Sequence[Path | str], files: Sequence[Path]) -> Path:
    tree = new_initramfs_tree(lab, require_program("busybox"))
    copy_into(tree, KERNEL / "brd.ko", "brd.ko")

    programs = [PLAIN_AGENT, PLAIN_COLLECTOR, require_program("setpriv"),
                require_program("prlimit"), *workload("split"), *workload("syscalls"),
                *more_programs]
    for file in files:
        copy_into(tree, file, str(file))
    for program in programs:
        copy_into(tree, program, f"usr/bin/{Path(program).name}")
    libraries = lab.processes.run(["ldd", *programs]).stdout
    for library in set(re.findall(r"(/\S+) \(0x", libraries)):
        copy_into(tree, library, library)
    return pack_initramfs(lab, tree)


def require_kernel() -> None:
    if not (KERNEL / "vmlinuz").exists():
        pytest.skip("needs x86-64 and the kernel that tests/guest/fetch-kernel unpacks")


class Machine:
    """Two emulated CPUs, no network but loopback, and tests/guest/console to run scripts."""

    patience = 4 * TIMEOUT  # for the boot, and for each script

    def __init__(self, lab: Lab, devices: list[object], parameters: str = "") -> None:
        self.console = lab.directory / "console.log"
        self.qemu = lab.processes.start([
            *self.emulator(), "-nodefaults", "-no-reboot", "-display", "none",
            # With a thread for each CPU, a kernel that patches in a tracepoint can hang on stale
            # translations.
            "-accel", "tcg,thread=single", "-smp", 2, "-m", 2048, "-nic", "none", *devices,
            "-append",
            f"console=ttyS0 panic=-1 mitigations=off no_timer_check cryptomgr.notests {parameters}",
        ], stdin=subprocess.PIPE)
        self.scripts = 0
        self.qemu.wait_for("^ready$", "stdout", self.patience)

    def emulator(self) -> list[object]:
        """With its kernel and two serial ports."""
        return [require_program("qemu-system-x86_64"), "-kernel", KERNEL / "vmlinuz",
                "-serial", f"file:{self.console}", "-serial", "stdio"]

    def start_collector(self) -> None:
        self.run("""
            perfleet-collector --data /tmp/data 2>/tmp/collector.log &
            until grep -q listening /tmp/collector.log; do kill -0 $!; sleep 0.1; done""")

    def run(self, script: str, status: int | None = 0) -> Result:
        """Runs a script as root in sh -e."""
        self.scripts += 1
        assert self.qemu.popen.stdin
        self.qemu.popen.stdin.write(b"%d %s\n" % (self.scripts, base64.b64encode(script.encode())))
        self.qemu.popen.stdin.flush()
        answer = self.qemu.wait_for(rf"^{self.scripts} (\d+) (\S*) (\S*)\n", "stdout",
                                    self.patience)
        stdout, stderr = (base64.b64decode(answer[i]).decode(errors="replace") for i in (2, 3))
        result = Result(int(answer[1]), stdout, stderr)
        assert status in (None, result.status), f"{script}\nstatus {result.status}\n{stderr}"
        assert not SANITIZER_REPORT.search(stderr), stderr
        return result

    def get(self, path: str, **query: object) -> Any:
        url = f"{URL}/api/v1/{path}?{urlencode(query)}"
        return json.loads(self.run(f"wget -q -O - {shlex.quote(url)}").stdout)


class Guest(Machine):
    """Busybox, the programs under test, and a collector at URL. files keep their paths."""

    def __init__(self, lab: Lab, parameters: str = "", programs: Sequence[Path | str] = (),
                 files: Sequence[Path] = ()) -> None:
        require_kernel()
        super().__init__(lab, ["-initrd", build_initramfs(lab, programs, files)], parameters)
        self.start_collector()
