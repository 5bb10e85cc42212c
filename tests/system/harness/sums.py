"""Days of a small fleet whose every sample is known, and the wait for retention to sum them."""

import functools
import random
from dataclasses import dataclass

from . import crafted
from .collector import Collector
from .lab import Lab
from .processes import wait_until
from .prometheus import Scrape
from .source_module import SourceModule

ONLY_SUMS = ["--retain", "1s", "--retain-sums", "1h"]
HOUR = 3600
MIDNIGHT = 1_800_057_600
START = MIDNIGHT - 5 * HOUR - 1234  # of each recording, in seconds
STEP_NS = 29_000_000_007
KERNEL, PROGRAM, LIBRARY = 0xffffffff81000000, 0x400000, 0x7f0000000000
FUNCTIONS = ["main", "parse", "hash", "send"]
EVENTS = ["cpu-clock", "page-faults"]


@dataclass(frozen=True)
class Sample:
    host: str
    event: str
    second: int
    period: int
    function: str


def stored_samples(collector: Collector) -> float:
    return float(Scrape(collector).value("perfleet_stored_samples"))


def wait_for_sums(collector: Collector) -> None:
    wait_until(lambda: not stored_samples(collector), "only sums")
    collector.compact()


def keep_only_sums(collector: Collector) -> None:
    collector.args += ONLY_SUMS
    collector.restart()
    wait_for_sums(collector)


@functools.cache
def recording_of(host: str, build: int) -> tuple[crafted.Recording, SourceModule, list[Sample]]:
    """Nine hours of a program, whose functions lie elsewhere in each build, and of idle CPUs."""
    chance = random.Random(f"{host} {build}")
    python = SourceModule(host)
    fields = crafted.CALLCHAIN | crafted.PERIOD | crafted.CGROUP
    recording = crafted.Recording(*[crafted.Event(name, id=i + 1, config=2 * i, fields=fields)
                                    for i, name in enumerate(EVENTS)], step_ns=0)
    recording.kernel(KERNEL, crafted.build_id("nameless kernel"))
    for pid, comm in enumerate(["server", "cron", "swapper"], 1):
        recording.cgroup(pid, f"/{comm}.service")
        recording.comm(pid, comm)
        recording.mmap(pid, PROGRAM, "/bin/server", crafted.build_id(f"build {build}"))
        recording.mmap(pid, LIBRARY, "/lib/libz.so", crafted.build_id("libz"))
        python.map(recording, pid)
    first_ns, recording.step_ns = recording.time + STEP_NS, STEP_NS
    samples = []
    for _ in range(1100):
        pid, event, period = chance.randrange(4), chance.random() < 0.3, chance.randrange(1, 10**7)
        names = ["main", *chance.choices(FUNCTIONS[1:], k=2)]
        stack = [PROGRAM + 0x1000 * (build + 1) + 0x100 * FUNCTIONS.index(name)
                 + chance.randrange(1, 0x100) for name in reversed(names)]
        stack[1:1] = chance.choice([[], [LIBRARY + 0x1010], [0x123456], [
            python.address("run", "job.py", chance.randrange(10, 20), 10)]])
        if pid in (0, 3):
            recording.sample(pid, kernel=[KERNEL + 0x1010], event=event, period=period, cgroup=3)
        else:
            recording.sample(pid, stack, event=event, period=period, cgroup=pid,
                             misc=crafted.STACK_CUT * (chance.random() < 0.02))
        samples.append(Sample(host, EVENTS[event], START + (recording.time - first_ns) // 10**9,
                              period, names[-1] if pid in (1, 2) else ""))
        if chance.random() < 0.01:
            recording.lost(chance.randrange(1, 9))
    return recording, python, samples


def send_days(lab: Lab, collector: Collector, host: str, build: int) -> list[Sample]:
    recording, python, samples = recording_of(host, build)
    module = crafted.build_id(f"build {build}")
    functions = {0x1000 * (build + 1) + 0x100 * i: name for i, name in enumerate(FUNCTIONS)}
    collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, functions), status=200)
    python.send_names(collector)
    lab.agent(host).import_file(recording.write(lab.new_directory("recording") / "perf.data"),
                                "--at", START, "--chunk-seconds", 2500,
                                "--label", f"build={build}", to=collector)
    return samples
