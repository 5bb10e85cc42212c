"""A probe follows its binary into containers and across upgrades. Each call counts exactly once."""

import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import elf
from harness.processes import wait_until

pytestmark = pytest.mark.usefixtures("root")

EVERY_CALL = ("-c", 1, "--call-graph", "none")

# For each number on its input, it calls work() so many times. VERSION moves the function.
SERVER = r"""
#include <stdio.h>
__asm__(".text\n.skip 64 * " VERSION);
__attribute__((noipa)) int work(int n) { return n + 1; }
int main(void) {
    puts("ready");
    for (int calls, done = 0; fflush(stdout), scanf("%d", &calls) == 1; printf("done %d\n", done))
        while (calls--) done = work(done);
}
"""


@pytest.fixture(scope="module")
def builds(module_lab):
    directory = module_lab.new_directory("builds")
    flags = {"one": ['-DVERSION="1"'], "two": ['-DVERSION="2"'],
             "renamed": ['-DVERSION="3"', "-Dwork=labour"]}
    return {name: elf.build_c(directory / name, SERVER, "-static", *more)
            for name, more in flags.items()}


class Service:
    """A cgroup under a probe, with the number of calls that each of its processes has made."""

    def __init__(self, lab, agent, collector, cgroup):
        self.lab, self.agent, self.collector, self.cgroup = lab, agent, collector, cgroup
        self.calls = {}

    def start(self, *argv):
        process = self.lab.processes.start(self.cgroup.command(list(argv)), stdin=subprocess.PIPE)
        process.wait_for("^ready$", "stdout")
        return process

    def record(self, probe, chunk_seconds=600):
        self.recorder = self.agent.start_recording(
            *EVERY_CALL, "-e", probe, "--cgroup", self.cgroup.path, "--chunk-seconds",
            chunk_seconds, to=self.collector)

    def await_probe(self, file):
        """The agent leases a file and attaches in one step, and takes signals between steps."""
        wait_until(lambda: self.holds(file), f"a probe on {file}")
        answers = self.recorder.stderr.count("SIGHUP")
        self.recorder.signal(signal.SIGHUP)
        wait_until(lambda: self.recorder.stderr.count("SIGHUP") > answers, "the agent's answer")

    def holds(self, file):
        return file.stat().st_ino in self.leased_inodes()

    def leased_inodes(self):
        rows = [line.split() for line in Path("/proc/locks").read_text().splitlines()]
        return [int(row[5].split(":")[2]) for row in rows
                if row[1] == "LEASE" and row[4] == str(self.recorder.pid)]

    def call(self, process, count):
        total = self.calls[process.pid] = self.calls.get(process.pid, 0) + count
        process.popen.stdin.write(b"%d\n" % count)
        process.popen.stdin.flush()
        process.wait_for(f"^done {total}$", "stdout")

    def check(self, unprobed=()):
        self.recorder.stop()
        seen = {int(pid): count for pid, count in self.collector.samples_by("pid").items()}
        assert seen == {pid: count for pid, count in self.calls.items() if pid not in unprobed}


@pytest.fixture
def service(lab, agent, collector, cgroup):
    return Service(lab, agent, collector, cgroup)


def install(build, path):
    """As a package manager does it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(build, path.with_suffix(".new"))
    path.with_suffix(".new").rename(path)
    return path


def end(process):
    process.popen.stdin.close()
    process.wait()


def test_an_upgrade_is_probed_before_it_runs(lab, service, builds):
    path = install(builds["one"], lab.directory / "bin/server")
    deleted = service.start(path)
    install(builds["two"], path)
    current = service.start(path)
    service.record(f"uprobe:{path}:work")

    service.await_probe(install(builds["one"], path))
    with service.recorder.frozen():
        service.call(service.start(path), 3)
    service.call(deleted, 5)
    service.call(current, 7)
    service.check()


def test_a_link_that_moves_to_a_new_release(lab, service, builds):
    install(builds["one"], lab.directory / "v1/server")
    link = lab.directory / "current"
    link.symlink_to("v1")
    service.record(f"latency:{link}/server:work")
    old = service.start(link / "server")

    new = install(builds["two"], lab.directory / "v2/server")
    (lab.directory / "next").symlink_to("v2")
    (lab.directory / "next").rename(link)
    service.await_probe(new)
    service.call(service.start(link / "server"), 3)
    service.call(old, 5)
    service.check()


def test_a_file_that_is_overwritten_loses_its_old_site_first(lab, service, builds):
    path = install(builds["one"], lab.directory / "server")
    service.record(f"uprobe:{path}:work")
    with service.recorder.frozen():
        copy = lab.processes.start(["cp", builds["two"], path])
        wait_until(lambda: re.search(f"BREAKER .* {copy.pid} ", Path("/proc/locks").read_text()),
                   "a waiting writer")
        assert path.read_bytes() == builds["one"].read_bytes()
    copy.wait()
    service.await_probe(path)
    service.call(service.start(path), 3)
    service.check()


def test_versions_that_cannot_be_probed_warn_once_and_unused_ones_go(lab, service, builds):
    path = install(builds["one"], lab.directory / "server")
    first_inode = path.stat().st_ino
    first = service.start(path)
    service.record(f"uretprobe:{path}:work", chunk_seconds=0.1)

    lacking = service.start(install(builds["renamed"], path))
    service.recorder.wait_for("goes on without .* no function work")
    service.call(lacking, 2)
    install(elf.build_go(lab.directory / "go", "-ldflags=-s -w"), path)
    service.recorder.wait_for("goes on without .* Go program")

    # An unused version goes, while the older one that still runs stays.
    unused_inode = install(builds["two"], path).stat().st_ino
    service.await_probe(path)
    service.await_probe(install(builds["two"], path))
    wait_until(lambda: unused_inode not in service.leased_inodes(), "the unused file's release")
    service.call(first, 3)
    end(first)
    wait_until(lambda: first_inode not in service.leased_inodes(), "the first file's release")
    service.call(service.start(path), 5)
    service.check(unprobed=[lacking.pid])
    assert service.recorder.stderr.count("goes on without") == 2


def in_container(lab, image, *argv):
    """Runs argv on an overlay of the image, which only its own mount namespace has."""
    layers = lab.new_directory("container")
    script = """cd "$0" && mount -t tmpfs none . && cd "$0" && mkdir upper work root &&
        mount -t overlay none -o "lowerdir=$1,upperdir=upper,workdir=work" root &&
        cd root && mkdir old && pivot_root . old && shift && exec "$@" """
    return ["unshare", "--mount", "sh", "-c", script, layers, image, *argv]


def test_containers_of_one_image_and_of_another(lab, service, builds):
    def upgrade(container):
        return install(builds["two"], Path(f"/proc/{container.pid}/root/usr/bin/server"))

    images = [lab.new_directory("image") for _ in range(2)]
    files = [install(builds["one"], image / "usr/bin/server") for image in images]
    running = [service.start(*in_container(lab, images[0], "/usr/bin/server")) for _ in range(2)]
    for container in running:
        upgrade(container)
    service.record("uprobe:server:work")
    running.append(service.start(*in_container(lab, images[1], "/usr/bin/server")))
    service.await_probe(files[1])
    running.append(service.start(*in_container(lab, images[1], "/usr/bin/server")))
    service.await_probe(upgrade(running[2]))
    running += [service.start("nsenter", "--mount", "-t", container.pid, "/usr/bin/server")
                for container in running]
    for number, process in enumerate(running):
        service.call(process, 2 + number)
    service.check()


def test_a_chroot_and_its_links(lab, service, builds):
    """The absolute link leads to another file for the agent than for the process."""
    outside = install(builds["renamed"], lab.directory / "outside/server")
    jail = lab.new_directory("jail")
    inside = install(builds["one"], jail / outside.relative_to("/"))
    (jail / "linked").symlink_to(outside)
    deleted = service.start("chroot", jail, "/linked")
    install(builds["two"], inside)
    service.record("uprobe:/linked:work")
    service.call(deleted, 3)
    service.call(service.start("chroot", jail, "/linked"), 5)
    service.check()
    assert "goes on without" not in service.recorder.stderr


def test_a_file_that_is_still_to_come(lab, service, builds):
    path = lab.directory / "later/bin/server"
    service.record(f"uprobe:{path}:work")
    assert "there is no file" in service.recorder.stderr
    service.await_probe(install(builds["one"], path))
    service.call(service.start(path), 3)
    service.check()


def test_a_command_that_starts_a_container(lab, service, builds):
    """Its counters follow tasks, and its mappings come with build-ids in place of inodes."""
    image = lab.new_directory("image")
    file = install(builds["one"], image / "inside/server")
    recorder = service.recorder = service.agent.start_recording(
        *EVERY_CALL, "-e", "uprobe:/inside/server:work", to=service.collector,
        command=in_container(lab, image, "/inside/server"), stdin=subprocess.PIPE)
    service.await_probe(file)
    service.call(recorder, 3)
    end(recorder)
    assert service.collector.samples() == 3
