#!/usr/bin/python3
"""Measures the agent's memory with its BPF maps on what stands for a large, varied host.

The five runtimes and gcc run while every shared library of this machine is loaded once. Page
faults are sampled, so stacks pass through most of them. The rings have the size that those of
64 CPUs have together.
"""

import re
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from agent_overhead import CORES, MB, peak_rss  # noqa: E402
from harness import ROOT  # noqa: E402
from harness.lab import Lab  # noqa: E402
from sample_cost import LANGUAGES, PROGRAMS  # noqa: E402

LARGE_HOST_CPUS = 64
ALL_RINGS_KIB = 16 << 10
PERCPU_ARRAY = 6
MMAPABLE = 0x400
LOAD = """
import ctypes, glob, os, signal
for path in sorted({*map(os.path.realpath, glob.glob("/usr/lib/*-linux-gnu/lib*.so.*"))}):
    if not os.fork():
        signal.alarm(2)
        try:
            ctypes.CDLL(path)
        finally:
            os._exit(0)
    os.wait()
"""


def unmapped_maps(pid: int) -> tuple[int, int]:
    """The bytes of the BPF maps that are not in the RSS: in all, and for each CPU."""
    maps = {}
    for file in Path(f"/proc/{pid}/fdinfo").iterdir():
        try:
            info = dict(re.findall(r"(\w+):\s+(\w+)", file.read_text()))
        except FileNotFoundError:
            continue
        if "map_type" in info and not int(info["map_flags"], 0) & MMAPABLE:
            maps[info["map_id"]] = int(info["map_type"]), int(info["memlock"])
    return (sum(size for _, size in maps.values()),
            sum(size for kind, size in maps.values() if kind == PERCPU_ARRAY) // CORES)


def main() -> None:
    runtimes = [f"echo 20 | {' '.join(argv)} &" for argv in LANGUAGES.values() if argv]
    script = f"""
        {" ".join(runtimes)}
        cc -O2 -D_GNU_SOURCE -c -o /dev/null {ROOT}/tests/workloads/scenes.c
        /usr/bin/python3 -c "$0"; wait; echo finished; sleep 600"""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        agent = lab.agent("large").start_recording(
            "-m", f"{ALL_RINGS_KIB // CORES}K", "-e", "cpu-clock/freq=3000/", "-e",
            "page-faults/period=3/", to=collector, command=["sh", "-c", script, LOAD], cwd=PROGRAMS)
        agent.wait_for("finished", "stdout", 600)
        time.sleep(2)
        rss, (maps, per_cpu) = peak_rss(agent.pid), unmapped_maps(agent.pid)
        agent.stop(status=None)
        binaries = {row["dso"] for event in ("cpu-clock", "page-faults")
                    for row in collector.report(by="dso", event=event)["rows"]}
    more = per_cpu * (LARGE_HOST_CPUS - CORES)
    print(f"{len(binaries)} binaries in stacks: a peak RSS of {rss / MB:.0f} MB with the rings and "
          f"the mapped maps, {maps / MB:.1f} MB of other maps, and {more / MB:.1f} MB more for "
          f"{LARGE_HOST_CPUS} CPUs: {(rss + maps + more) / MB:.0f} MB")


if __name__ == "__main__":
    main()
