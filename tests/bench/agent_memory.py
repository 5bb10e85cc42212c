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

from agent_overhead import CORES, MB  # noqa: E402
from harness import ROOT  # noqa: E402
from harness.lab import Lab  # noqa: E402
from sample_cost import LANGUAGES, PROGRAMS  # noqa: E402

LARGE_HOST_CPUS = 64
ALL_RINGS_KIB = 16 << 10
PERCPU_ARRAY = 6
MMAPABLE = 0x400
LOAD = """
import ctypes, glob, os, signal, time
for path in sorted({*map(os.path.realpath, glob.glob("/usr/lib/*-linux-gnu/lib*.so.*"))}):
    if not os.fork():
        signal.alarm(2)
        try:
            ctypes.CDLL(path)
        finally:
            os._exit(0)
    os.wait()
    time.sleep(0.02)  # or the faults alone would fill the queue
"""


def unmapped_maps(pid: int) -> tuple[int, int]:
    """The bytes of the BPF maps that it has not mapped: in all, and for each CPU."""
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


def process_bytes(pid: int) -> int:
    """Its resident memory, with all of each ring and mapped BPF map, which the RSS may lack."""
    mappings = re.findall(r"^\w+-\w+ (.*)\nSize: +(\d+).*\n(?:.*\n)*?Rss: +(\d+)",
                          Path(f"/proc/{pid}/smaps").read_text(), re.MULTILINE)
    return 1024 * sum(int(size if "anon_inode:" in name else rss) for name, size, rss in mappings)


def main() -> None:
    runtimes = [f"(echo 2; sleep 20) | {' '.join(argv)} & sleep 1;"
                for argv in LANGUAGES.values() if argv]
    script = f"""
        {" ".join(runtimes)}
        cc -O2 -D_GNU_SOURCE -c -o /dev/null {ROOT}/tests/workloads/scenes.c
        /usr/bin/python3 -c "$0"; wait; echo finished; sleep 600"""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as directory, Lab(Path(directory)) as lab:
        collector = lab.collector()
        agent = lab.agent("large").start_recording(
            "-m", f"{ALL_RINGS_KIB // CORES}K", "-e", "cpu-clock/freq=999/", "-e",
            "page-faults/period=2/", to=collector, command=["sh", "-c", script, LOAD], cwd=PROGRAMS)
        peak = 0
        while "finished" not in agent.stdout:
            peak = max(peak, process_bytes(agent.pid))
            time.sleep(0.05)
        time.sleep(2)
        end, (maps, per_cpu) = process_bytes(agent.pid), unmapped_maps(agent.pid)
        agent.stop(status=None)
        binaries = {row["dso"] for event in ("cpu-clock", "page-faults")
                    for row in collector.report(by="dso", event=event)["rows"]}
    more = maps + per_cpu * (LARGE_HOST_CPUS - CORES)
    print(f"{len(binaries)} binaries in stacks: {(end + more) / MB:.0f} MB at the end, and "
          f"{(peak + more) / MB:.0f} MB at the peak.")


if __name__ == "__main__":
    main()
