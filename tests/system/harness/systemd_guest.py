"""A guest that boots Debian 12 with systemd."""

import hashlib
import tarfile
from pathlib import Path

from .debian import APT, LONG, System, fresh_debian
from .guest import KERNEL, Machine, require_kernel
from .lab import Lab
from .programs import ROOT

CONSOLE = ROOT / "tests/guest/console"
CONSOLE_UNIT = ROOT / "tests/guest/console.service"


def make_disk(lab: Lab, name: str, packages: set[str]) -> Path:
    """Kept in build-guest for as long as the same things go into it."""
    names = " ".join(sorted(packages))
    recipe = names + CONSOLE.read_text() + CONSOLE_UNIT.read_text()
    disk = KERNEL / f"{name}-{hashlib.sha256(recipe.encode()).hexdigest()[:12]}.ext4"
    if disk.exists():
        return disk
    for outdated in KERNEL.glob(f"{name}-*"):
        outdated.unlink()
    system = System(lab, fresh_debian(lab), online=True)
    system.put(CONSOLE, "/usr/local/bin")
    system.put(CONSOLE_UNIT, "/etc/systemd/system")
    system.run(f"""
        {APT} update
        {APT} install {names}
        apt-get clean
        systemctl enable console
        systemctl mask getty.target timers.target""")
    part = disk.with_suffix(".part")
    system.beside(["mke2fs", "-q", "-t", "ext4", "-d", system.plain, part, "2G"], timeout=LONG)
    return part.rename(disk)


class SystemdGuest(Machine):
    """It has these Debian packages installed, these files in /root, and disks from /dev/nvme0n3."""

    patience = 900.0

    def __init__(self, lab: Lab, name: str, packages: set[str], files: list[Path],
                 *disks: Path) -> None:
        require_kernel()
        luggage = lab.new_directory("luggage") / "files.tar"
        with tarfile.open(luggage, "w") as archive:
            for file in files:
                archive.add(file, file.name)
        # NVMe, because the kernel has its driver built in.
        devices: list[object] = ["-snapshot", "-device", "nvme,serial=disks"]
        root = make_disk(lab, name, packages | {"systemd"})
        for number, disk in enumerate([root, luggage, *disks]):
            devices += ["-drive", f"id=disk{number},if=none,format=raw,file={disk}",
                        "-device", f"nvme-ns,drive=disk{number}"]
        super().__init__(lab, devices, "root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd "
                                       "systemd.default_timeout_start_sec=900")
        self.run("tar -xf /dev/nvme0n2 -C /root")

    def unit(self, name: str, key: str) -> str:
        return self.run(f"systemctl show --value -p {key} {name}").stdout.strip()

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {Path(path).parent}; cat >{path} <<'EOF'\n{text}\nEOF")
