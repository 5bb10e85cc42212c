#!/usr/bin/python3
"""Times a perf.data download beside `perf inject -i IN -o OUT` on the same samples."""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import workload  # noqa: E402
from harness.lab import Lab  # noqa: E402

RATE = 25000


def record(lab: Lab, samples: int) -> Path:
    """Half user code and half system calls, with stacks."""
    seconds = samples / RATE / 2
    split = " ".join(workload("split", seconds / 2, 2))
    syscalls = " ".join(workload("syscalls", 10**12))
    script = f"{split} && timeout {seconds} {syscalls}; test $? = 124"
    return lab.perf().record(lab.directory / "in.data", "-e", "cpu-clock", "-F", RATE, "-g",
                             "-m", 2048, command=["sh", "-c", script])


def cpu_seconds(server_pid: int) -> float:
    """Of the children that have ended, and the server."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    fields = Path(f"/proc/{server_pid}/stat").read_text().rsplit(")", 1)[1].split()
    server = (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
    return children.ru_utime + children.ru_stime + server


def best_of(runs: int, job: Callable[[], object], output: Path,
            server_pid: int) -> tuple[float, float]:
    """The least elapsed and CPU seconds."""
    timings = []
    for _ in range(runs):
        output.unlink(missing_ok=True)
        start, cpu = time.monotonic(), cpu_seconds(server_pid)
        job()
        timings.append((time.monotonic() - start, cpu_seconds(server_pid) - cpu))
    return min(wall for wall, _ in timings), min(cpu for _, cpu in timings)


def measure(lab: Lab, recording: Path, runs: int) -> None:
    collector, perf = lab.collector(), lab.perf()
    lab.agent("bench").import_file(recording, to=collector)
    collector.compact()
    output = lab.directory / "out.data"
    pid = collector.process.pid
    samples = collector.samples()

    peer = best_of(runs, lambda: perf.run("inject", "-i", recording, "-o", output), output, pid)
    print(f"{samples:,} samples, {recording.stat().st_size / 1e6:.0f} MB")
    print(f"perf inject     {peer[0]:6.2f} s, {peer[1]:6.2f} s of CPU")
    for mode in "file", "pipe":
        curl = ["curl", "-sfo", output, f"{collector.url}/api/v1/export/perf.data?mode={mode}"]
        wall, cpu = best_of(runs, lambda: lab.processes.run(curl), output, pid)
        assert perf.stats(output, quiet=False)["SAMPLE"] == samples
        print(f"download, {mode}  {wall:6.2f} s, {cpu:6.2f} s of CPU with curl's: "
              f"{peer[0] / wall:.1f} times as fast, {peer[1] / cpu:.1f} times by CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000000, help="about how many to record")
    parser.add_argument("--recording", type=Path, help="a perf.data to use instead")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        measure(lab, options.recording or record(lab, options.samples), options.runs)


if __name__ == "__main__":
    main()
