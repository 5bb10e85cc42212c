#!/usr/bin/python3
"""Times perf.data downloads beside `perf inject -i IN -o OUT` on the same samples: with shallow
stacks, with deep ones, and of many hosts at once."""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import Collector, workload  # noqa: E402
from harness.lab import Lab  # noqa: E402
from harness.wide_fleet import WideFleet  # noqa: E402

RATE = 25000
TIMEOUT = 3600


def record(lab: Lab, name: str, script: str) -> Path:
    return lab.perf().record(lab.directory / f"{name}.data", "-e", "cpu-clock", "-F", RATE, "-g",
                             "-m", 2048, command=["sh", "-c", script])


def record_shallow(lab: Lab, samples: int) -> Path:
    """Half user code and half system calls."""
    seconds = samples / RATE / 2
    split = " ".join(workload("split", seconds / 2, 2))
    syscalls = " ".join(workload("syscalls", 10**12))
    return record(lab, "shallow", f"{split} && timeout {seconds} {syscalls}; test $? = 124")


def record_deep(lab: Lab, samples: int) -> Path:
    """Stacks of 80 frames, few of which repeat."""
    return record(lab, "deep", " ".join(workload("call_tree", samples / RATE, 80)))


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


def measure(lab: Lab, name: str, collector: Collector, recording: Path | None, runs: int) -> None:
    """Without a recording, perf gets the download itself."""
    perf, output = lab.perf(), lab.directory / "out.data"
    collector.compact()
    collector.restart()
    pid, samples = collector.process.pid, collector.samples()

    def download(mode: str, file: Path) -> None:
        url = f"{collector.url}/api/v1/export/perf.data?mode={mode}"
        lab.processes.run(["curl", "-sfo", file, url], timeout=TIMEOUT)

    if not recording:
        download("file", recording := lab.directory / "in.data")
    peer = best_of(runs, lambda: perf.run("inject", "-i", recording, "-o", output, timeout=TIMEOUT),
                   output, pid)
    print(f"{name}: {samples:,} samples, {recording.stat().st_size / 1e6:.0f} MB")
    print(f"  perf inject     {peer[0]:6.2f} s, {peer[1]:6.2f} s of CPU")
    for mode in "file", "pipe":
        wall, cpu = best_of(runs, lambda: download(mode, output), output, pid)
        assert perf.stats(output, quiet=False)["SAMPLE"] == samples
        print(f"  download, {mode}  {wall:6.2f} s, {cpu:6.2f} s of CPU with curl's: "
              f"{peer[0] / wall:.1f} times as fast, {peer[1] / cpu:.1f} times by CPU")
    status = Path(f"/proc/{pid}/status").read_text()
    print(f"  the collector's peak memory: {int(status.split('VmHWM:')[1].split()[0]) >> 10} MiB")
    collector.stop()


def measure_recording(lab: Lab, name: str, recording: Path, runs: int) -> None:
    collector = lab.collector()
    lab.agent("bench").import_file(recording, to=collector)
    measure(lab, name, collector, recording, runs)


def measure_wide(lab: Lab, hosts: int, runs: int) -> None:
    """Each host has one chunk of 3,000 samples, with stacks of 40 frames in 300 mappings."""
    collector = lab.collector()
    WideFleet(hosts, chunks=1).send(collector)
    measure(lab, f"{hosts:,} hosts", collector, None, runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000000, help="about how many to record")
    parser.add_argument("--hosts", type=int, default=1000, help="of the wide download")
    parser.add_argument("--only", choices=["shallow", "deep", "wide"])
    parser.add_argument("--recording", type=Path, help="a perf.data to measure instead")
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory, Lab(Path(directory)) as lab:
        if options.recording:
            measure_recording(lab, options.recording.name, options.recording, options.runs)
            return
        for name, make in ("shallow", record_shallow), ("deep", record_deep):
            if options.only in (None, name):
                measure_recording(lab, f"{name} stacks", make(lab, options.samples), options.runs)
        if options.only in (None, "wide"):
            measure_wide(lab, options.hosts, options.runs)


if __name__ == "__main__":
    main()
