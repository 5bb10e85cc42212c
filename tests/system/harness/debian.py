"""The Debian packages, and throw-away systems to install them in."""

import os
import re
import shutil
from pathlib import Path
from typing import Any

from .lab import Lab
from .machine import require_program, require_root
from .processes import Process
from .programs import ROOT

# For a build or an installation on a slow, busy machine.
LONG = 3600.0
NAMES = ("perfleet-agent", "perfleet-collector")  # the packages that have a service
APT = "apt-get -qq --yes --no-install-recommends -o Acquire::Retries=3"
LINTIAN = ["lintian", "--fail-on", "error,warning", "--allow-root"]


class Packages:
    """What deploy/build-packages left in a directory."""

    def __init__(self, lab: Lab, directory: Path) -> None:
        self.processes = lab.processes
        self.directory = directory

    def __getitem__(self, name: str) -> Path:
        package, = self.directory.glob(f"{name}_*.deb")
        return package

    def names(self) -> list[str]:
        return sorted(path.name.split("_")[0] for path in self.directory.glob("*.deb")
                      if "-dbgsym_" not in path.name)

    def field(self, name: str, field: str) -> str:
        return self.processes.run(["dpkg-deb", "--field", self[name], field]).stdout.strip()

    def depends(self, name: str) -> set[str]:
        """The first choice of each dependency."""
        return set(re.findall(r"(?:^|, )([^\s,]+)", self.field(name, "Depends")))

    def files(self, name: str) -> set[str]:
        listing = self.processes.run(["dpkg-deb", "--contents", self[name]]).stdout
        return set(re.findall(r"^-.* \.(/\S+)$", listing, re.MULTILINE))

    def check_with_lintian(self) -> None:
        changes, = self.directory.glob("*.changes")
        run = self.processes.run([*LINTIAN, changes], status=None, timeout=LONG)
        assert (run.returncode, run.stdout) == (0, ""), run


def build_packages(lab: Lab, source: Path = ROOT, **environment: str) -> Packages:
    """$PERFLEET_PACKAGES names an earlier build of this tree to use instead."""
    require_program("dpkg")
    if source == ROOT and (earlier := os.environ.get("PERFLEET_PACKAGES")):
        return Packages(lab, Path(earlier).resolve())
    directory = lab.new_directory("packages")
    lab.processes.run([source / "deploy/build-packages", directory], env=environment, cwd="/",
                      timeout=LONG)
    return Packages(lab, directory)


def clone(lab: Lab) -> Path:
    source = lab.new_directory("clone")
    lab.processes.run(["git", "-c", "safe.directory=*", "clone", ROOT.as_uri(), source])
    return source


def manual(start: str, page: str = "install.md") -> str:
    """The block of commands in a page of the guide that starts so."""
    text = (ROOT / "docs/guide" / page).read_text()
    block, = re.findall(rf"```sh\n({re.escape(start)}.*?)```", text, re.DOTALL)
    return str(block)


def upgrade_script(files: str) -> str:
    """Installs these packages again, with .1 after their version."""
    return f"""
        for deb in {files}; do
            dpkg-deb --raw-extract $deb $deb.tree
            sed -i 's/^Version: .*/&.1/' $deb.tree/DEBIAN/control
            dpkg-deb -Znone --build $deb.tree $deb.next
            dpkg --no-triggers --install $deb.next
        done"""


def fresh_debian(lab: Lab) -> Path:
    require_root("debootstrap")
    lab.processes.run([ROOT / "tests/guest/fetch-debian"], timeout=LONG)
    return ROOT / "build-guest/debian"


class System:
    """The system in lower under a layer that vanishes with the test, like its processes.

    It has a loopback of its own and no other network. While online is set, as apt needs, its
    scripts use this machine's network instead."""

    def __init__(self, lab: Lab, lower: Path, online: bool = False) -> None:
        require_root("a throw-away system")
        self.processes = lab.processes
        self.online = online
        scratch = lab.new_directory("system")
        self.plain = scratch / "plain"
        holder = lab.processes.start([
            "unshare", "--mount", "--pid", "--net", "--kill-child",
            ROOT / "tests/guest/enter-root", lower, scratch])
        holder.wait_for("^ready$", "stdout")
        self.pid = int(lab.processes.run(["pgrep", "-P", holder.pid]).stdout)
        self.beside(["ip", "link", "set", "lo", "up"])

    def path(self, name: str) -> Path:
        return Path(f"/proc/{self.pid}/root") / name.lstrip("/")

    def put(self, source: Path | str, directory: str = "/tmp") -> str:
        self.path(directory).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, self.path(directory))
        return f"{directory}/{Path(source).name}"

    def beside(self, argv: list[object], **options: Any) -> Process:
        """Runs a program of this machine in the system's namespaces."""
        return self.processes.run(["nsenter", "-t", self.pid, "--mount", "--net", *argv], **options)

    def start(self, script: str) -> Process:
        return self.processes.start([
            "nsenter", "-t", self.pid, "--mount", "--pid", "--root", "--wd",
            *([] if self.online else ["--net"]),
            "env", "-i", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LANG=C.UTF-8",
            "DEBIAN_FRONTEND=noninteractive", "sh", "-ec", script])

    def run(self, script: str, status: int | None = 0) -> Process:
        return self.start(script).wait(status, LONG)
