"""An arm64 guest for a cross build, on what tests/guest/fetch-arm64 unpacks."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from .elf import tool
from .guest import KERNEL, Machine, copy_into, new_initramfs_tree, pack_initramfs
from .lab import Lab
from .machine import require_program
from .programs import AGENT, COLLECTOR

SYSROOT = KERNEL / "arm64"
LIBRARIES = "lib/aarch64-linux-gnu"
COMPILER = ["aarch64-linux-gnu-gcc", f"--sysroot={SYSROOT}"]


def copy_libraries(tree: Path, binary: Path) -> None:
    """Those that it needs, and theirs: ldd cannot run a foreign program."""
    for name in re.findall(r"\(NEEDED\).*\[(.*)\]", tool("readelf", "-d", binary)):
        if not (tree / LIBRARIES / name).exists():
            library = next(path for top in (SYSROOT, SYSROOT / "usr")
                           if (path := top / LIBRARIES / name).exists())
            copy_into(tree, library, f"{LIBRARIES}/{name}")
            copy_libraries(tree, library)


class Arm64Guest(Machine):
    """Busybox, the agent, more programs and a collector. Its CPU signs return addresses."""

    patience = 600

    def __init__(self, lab: Lab, programs: Sequence[Path], files: Mapping[str, Path]) -> None:
        tree = new_initramfs_tree(lab, SYSROOT / "bin/busybox")
        copy_into(tree, SYSROOT / "lib/ld-linux-aarch64.so.1", "lib/ld-linux-aarch64.so.1")
        for name, file in files.items():
            copy_into(tree, file, name)
        for program in (AGENT, COLLECTOR, *programs):
            copy_into(tree, program, f"usr/bin/{program.name}")
            copy_libraries(tree, program)
        super().__init__(lab, ["-initrd", pack_initramfs(lab, tree)])
        self.start_collector()

    def emulator(self) -> list[object]:
        return [require_program("qemu-system-aarch64"), "-kernel", SYSROOT / "vmlinuz",
                "-machine", "virt", "-cpu", "max,pauth-impdef=on,sve=off",
                "-chardev", f"file,id=console,path={self.console}", "-chardev", "stdio,id=scripts",
                "-device", "pci-serial,chardev=console", "-device", "pci-serial,chardev=scripts"]
