"""Text that a process has copied to huge pages counts as its file. Other code there does not."""

import re
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

import pytest

from harness import wait_until
from harness.downloads import Download
from harness.elf import tool
from harness.programs import ROOT

SOURCES = ROOT / "tests/workloads/moved_text"
FLAGS = ("-e", "cpu-clock:u", "-F", 999)


def build(lab, owner, *flags):
    """The program, and the file that has hot.c: that program or a library."""
    def gcc(name, *words):
        tool("gcc", "-O2", "-D_GNU_SOURCE", "-o", lab.directory / name, *words)
        return lab.directory / name

    mover = gcc("mover.so", "-shared", "-fPIC", SOURCES / "mover.c")
    if owner == "program":
        return (gcc("program", SOURCES / "main.c", SOURCES / "hot.c", mover, *flags),) * 2
    library = gcc("hot.so", "-shared", "-fPIC", SOURCES / "hot.c", *flags)
    return gcc("program", SOURCES / "main.c", library, mover), library


def record(lab, agent, collector, start, command):
    """start says when the text moves: before or after the agent has started."""
    flags = (*FLAGS, "--chunk-seconds", 0.1)
    if start == "after":
        process = recorder = agent.start_recording(*flags, to=collector, command=command,
                                                   stdin=subprocess.PIPE)
    else:
        process = lab.processes.start(command, stdin=subprocess.PIPE)
        process.wait_for("ready", "stdout")
        recorder = agent.start_recording(*flags, "-p", process.pid, to=collector)
    process.open_gate()
    # The process lives on until the agent has read past the move.
    wait_until(lambda: collector.samples() >= 20, "samples of the moved text")
    process.open_gate().wait()
    recorder.wait()


def assert_leaf_is_in(collector, file):
    stacks = Counter()
    for line in collector.get("export/folded").text.splitlines():
        stack, _, count = line.rpartition(" ")
        stacks[stack] += int(count)
    [(stack, count)] = stacks.most_common(1)
    assert re.search(r";_start;.*;main;middle;leaf$", stack) and count > stacks.total() / 2
    assert (collector.report(by="dso,symbol")["rows"][0]["dso"]) == file.name
    assert "[jit]" not in collector.samples_by("dso")


@pytest.mark.parametrize("start", ["before", "after"])
@pytest.mark.parametrize("owner, part, memory, flags", [
    ("program", "page", "anonymous", "-DHUGE_SECTION"),
    ("program", "page", "hugetlbfs", "-DHUGE_SECTION -no-pie"),
    ("program", "page", "tmpfs", "-DHUGE_SECTION -no-pie"),
    ("program", "text", "mremap", "-fuse-ld=lld"),
    # The copy starts with the ELF header and the build-id.
    ("program", "text", "memfd", "-no-pie -Wl,-z,noseparate-code"),
    ("program", "all", "memfd", "-pie"),
    ("library", "page", "anonymous", "-DHUGE_SECTION"),
    ("library", "text", "anonymous", "-fuse-ld=lld"),
    ("library", "text", "memfd", "-Wl,-z,noseparate-code")])
def test_moved_text_is_named_and_unwound(lab, agent, collector, start, owner, part, memory, flags):
    if memory == "hugetlbfs" and re.search(r"HugePages_Free: +0\n",
                                           Path("/proc/meminfo").read_text()):
        pytest.skip("needs a free page in vm.nr_hugepages")
    program, file = build(lab, owner, *flags.split())
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        record(lab, agent, collector, start,
               [program, part, f"{directory}/text" if memory == "tmpfs" else memory])
    assert_leaf_is_in(collector, file)


def test_a_program_that_has_ended_and_stock_perf(lab, agent, collector):
    program, _ = build(lab, "program", "-DHUGE_SECTION")
    script = f"echo ready; read gate; {program} page anonymous </dev/null"
    shell = lab.processes.start(["sh", "-c", script], stdin=subprocess.PIPE)
    shell.wait_for("ready", "stdout")
    recorder = agent.start_recording(*FLAGS, "--call-graph", "dwarf", "-p", shell.pid, to=collector)
    with recorder.frozen():
        shell.open_gate().wait()
    recorder.wait()
    assert_leaf_is_in(collector, program)
    download = Download(lab, collector)
    assert download.perf.samples_by(download.file)["leaf"] == collector.samples_by("symbol")["leaf"]


@pytest.mark.parametrize("start", ["before", "after"])
@pytest.mark.parametrize("how", ["unload", "overwrite"])
def test_other_code_at_a_librarys_address_is_not_that_library(lab, agent, collector, start, how):
    program, _ = build(lab, "program")
    library = lab.directory / "plugin.so"
    tool("gcc", "-O2", "-shared", "-fPIC", "-nostartfiles", "-o", library, SOURCES / "hot.c")
    record(lab, agent, collector, start, [program, how, library])
    files = collector.samples_by("dso")
    assert files["[jit]"] > 10 and not files.get("plugin.so")
