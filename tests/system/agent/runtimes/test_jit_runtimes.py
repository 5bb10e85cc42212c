"""JIT code of real runtimes: Node, a JVM and Python."""

import re
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from harness import machine, wait_until
from harness.downloads import Download

pytestmark = pytest.mark.slow

# By default, a runtime that the agent reads itself needs no map.
FAST = ("-e", "cpu-clock", "-F", 2000, "--call-graph", "fp")

# Each prints its pid, waits for a line, and then gives heavy three times the work of light.
JAVASCRIPT = """
function heavy(n) { let x = 1; for (let i = 0; i < n; i++) x = Math.imul(x, 31) ^ i; return x; }
function light(n) { let x = 2; for (let i = 0; i < n; i++) x = Math.imul(x, 31) ^ i; return x; }
const fs = require("fs");
fs.writeSync(1, `pid ${process.pid}\\n`);
fs.readSync(0, Buffer.alloc(1));
for (let i = 0; i < 500; i++) globalThis.sum = heavy(600000) + light(200000);
"""

JAVA = """
public class Work {
    static int sum;
    static int heavy(int n) { int x = 1; for (int i = 0; i < n; i++) x = x * 31 ^ i; return x; }
    static int light(int n) { int x = 2; for (int i = 0; i < n; i++) x = x * 31 ^ i; return x; }
    public static void main(String[] args) throws Exception {
        System.out.println("pid ".concat(Long.toString(ProcessHandle.current().pid())));
        System.in.read();
        for (int i = 0; i < 5000; i++) sum += heavy(60000) + light(20000);
        System.out.println("done");
        System.in.read();
    }
}"""

# A function's only code of its own is a trampoline of a few instructions, which few samples hit.
# So each runs alone, under its own thread name, until a line comes.
PYTHON = """
import os, select
def first(): pass
def second(): pass
print("pid", os.getpid(), flush=True)
for function in first, second:
    os.read(0, 1)
    with open("/proc/self/comm", "w") as comm:
        comm.write(function.__name__)
    while not select.select([0], [], [], 0)[0]:
        for _ in range(100000):
            function()
"""


def start(lab, argv):
    """The running program and its map."""
    process = lab.processes.start(argv, stdin=subprocess.PIPE, cwd=lab.directory)
    map_file = Path(f"/tmp/perf-{process.pid}.map")
    lab.callback(map_file.unlink, missing_ok=True)
    process.wait_for(r"^pid \d+$", "stdout")
    return process, map_file


def jit_samples(collector):
    return Counter({row["symbol"]: row["samples"]
                    for row in collector.report(by="dso,symbol")["rows"]
                    if row["dso"] == "[jit]" and row["samples"]})


def check(lab, collector, heavy, light):
    """Checks the split, and that stock perf reads the same from the downloads."""
    found = jit_samples(collector)
    heavies, lights = (sum(count for name, count in found.items() if re.search(pattern, name))
                       for pattern in (heavy, light))
    assert heavies / (heavies + lights) == pytest.approx(0.75, abs=0.15), found
    assert sum(count for name, count in found.items() if "+0x" in name) <= 0.02 * found.total()
    check_download(lab, collector)


def check_download(lab, collector):
    download = Download(lab, collector)
    theirs, ours = ({key: count for key, count in rows.items() if key[2] == "[jit]"}
                    for rows in (download.rows(), download.api_rows()))
    assert theirs == ours


def check_against_perfs_reading_of_the_map(perf, collector, chunk):
    theirs = Counter()
    for (dso, name), count in perf.samples_by(chunk, "dso,sym").items():
        if dso.startswith("[JIT]") and re.search("heavy|light", name):
            theirs[name] += count
    assert theirs == {name: count for name, count in jit_samples(collector).items()
                      if re.search("heavy|light", name)}


# With small copies the whole run fits into a ring.
@pytest.mark.parametrize("flag, mode", [("--perf-basic-prof", "dwarf,2K"), ("--perf-prof", "fp")])
def test_node(lab, agent, collector, perf, flag, mode):
    (lab.directory / "work.js").write_text(JAVASCRIPT)
    node, _ = start(lab, [machine.require_program("node"), flag, "--no-turbo-inlining", "work.js"])
    recorder = agent.start_recording(*FAST, "--call-graph", mode, "--chunk-seconds", 600,
                                     "-p", node.pid)
    node.open_gate().wait()
    recorder.wait()
    [chunk] = (Path(shutil.copy(chunk, lab.directory)) for chunk in agent.chunks())
    agent.flush(collector)
    check(lab, collector, r"\*heavy .*work\.js:2", r"\*light .*work\.js:3")
    if flag == "--perf-basic-prof":
        check_against_perfs_reading_of_the_map(perf, collector, chunk)


@pytest.fixture(scope="module")
def java(module_lab):
    source = module_lab.directory / "Work.java"
    source.write_text(JAVA)
    module_lab.processes.run([machine.require_program("javac"), "-J-XX:TieredStopAtLevel=1",
                              source])
    return ["java", "-cp", module_lab.directory, "-XX:+UseSerialGC", "-XX:+PreserveFramePointer",
            "-XX:CompileCommand=quiet", "-XX:CompileCommand=dontinline,Work::*"]


def check_java(lab, collector):
    check(lab, collector, r"^int Work\.heavy\(int\)$", r"^int Work\.light\(int\)$")
    assert re.search(r";(Interpreter|void Work\.main\(.*\));int Work\.heavy\(int\) \d+$",
                     collector.get("export/folded").text, re.MULTILINE)


def test_jvm_map_from_jcmd_names_earlier_samples(lab, agent, collector, java):
    jvm, _ = start(lab, [*java, "Work"])
    recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.2, "-p", jvm.pid, to=collector)
    jvm.open_gate().wait_for("^done$", "stdout")
    wait_until(lambda: jit_samples(collector).total() > 100, "samples")
    assert all("+0x" in name for name in jit_samples(collector))
    lab.processes.run(["jcmd", jvm.pid, "Compiler.perfmap"])
    wait_until(lambda: "int Work.heavy(int)" in jit_samples(collector), "names, while it runs")
    recorder.stop()
    check_java(lab, collector)


def test_jvm_map_at_exit_in_a_container_that_ends_with_it(root, lab, agent, collector, java):
    recorder = agent.start_recording(*FAST, "--chunk-seconds", 0.2, to=collector, command=[
        "unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c",
        'cd "$0" && mount -t tmpfs none /tmp && cp Work.class /tmp && cd /tmp && exec "$@"',
        java[2], *java, "-cp", "/tmp", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit",
        "Work"], stdin=subprocess.PIPE)
    recorder.wait_for("^pid 1$", "stdout")
    recorder.open_gate().wait_for("^done$", "stdout")
    wait_until(lambda: jit_samples(collector).total() > 100, "samples")
    recorder.open_gate().wait()
    check_java(lab, collector)


def test_python(lab, agent, collector):
    python, _ = start(lab, [machine.require_conda("python=3.12") / "bin/python3", "-X", "perf",
                            "-c", PYTHON])
    recorder = agent.start_recording("-e", "cpu-clock", "-F", 4000, "--call-graph", "none",
                                     "--chunk-seconds", 0.3, "-p", python.pid, to=collector)
    for name in ("first", "second"):
        python.open_gate()
        wait_until(lambda: f"py::{name}:<string>" in jit_samples(collector), f"a sample in {name}")
    python.open_gate().wait()
    recorder.wait()
    for name, other in (("first", "second"), ("second", "first")):
        assert f"py::{other}:<string>" not in collector.samples_by("symbol",
                                                                   match=f'{{comm="{name}"}}')
    check_download(lab, collector)
