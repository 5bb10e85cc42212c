"""Samples whose true time is known. The catalog runs on this machine, so fleet time is the test's
own wall clock."""

import subprocess
import sys
import time

from .chunks import SECOND
from .programs import SYSCALL_EVENT

HOUR = 3600 * SECOND

# Beyond this a bound would say little, even on a loaded machine.
USEFUL_ERROR = SECOND // 4

TICKER = """
import os, sys, time
print("ready", flush=True)
for line in sys.stdin:
    before = time.time_ns()
    os.getsid(0)
    print(line.strip(), before, time.time_ns(), flush=True)
"""


class Ticker:
    """A process that makes one sample on request, and knows between which two times."""

    def __init__(self, processes):
        self.process = processes.start([sys.executable, "-c", TICKER], stdin=subprocess.PIPE)
        self.process.wait_for("ready", "stdout")
        self.ticks = []
        self.arguments = ["-e", SYSCALL_EVENT, "-p", self.process.pid, "--chunk-seconds", "0.1"]

    def tick(self, count=3):
        for _ in range(count):
            name = f"tick{len(self.ticks)}"
            self.process.popen.stdin.write(f"{name}\n".encode())
            self.process.popen.stdin.flush()
            found = self.process.wait_for(rf"^{name} (\d+) (\d+)\n", "stdout")
            self.ticks.append((int(found[1]), int(found[2])))
            time.sleep(0.1)


def samples_before(collector, host, ns):
    return collector.samples(host=host, to=f"{ns // SECOND}.{ns % SECOND:09d}")


def assert_placed(collector, host, ticks, error, shift=0):
    assert collector.samples(host=host) == len(ticks)
    for index, (before, after) in enumerate(ticks):
        assert samples_before(collector, host, before + shift - error) <= index
        assert samples_before(collector, host, after + shift + error + 1) > index


def assert_on_time(collector, host, ticks, offset=0, slack=0, largest_error=USEFUL_ERROR):
    clock = collector.hosts()[host]["clock"]
    assert 0 < clock["error_ns"] < largest_error
    assert abs(clock["offset_ns"] - offset) <= clock["error_ns"] + slack
    assert_placed(collector, host, ticks, clock["error_ns"])
