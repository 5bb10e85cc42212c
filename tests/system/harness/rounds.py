"""Records a workload in rounds, so that no test depends on how fast the agent is.

Such a workload prints "ready", reads a line, does the work that the line asks for, and begins
again. It ends with its input.
"""

import contextlib
import subprocess
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from .lab import Lab
from .processes import wait_until
from .recorded_host import ROOMY
from .runtimes import Profile, read_profile


class Rounds:
    """The first round lets the agent meet the runtime and its code, and is not in the profile."""

    def __init__(self, lab: Lab, command: Sequence[object], *flags: object, first: object) -> None:
        self.collector = lab.collector()
        self.agent = lab.agent("alpha").start_recording(
            *flags, *ROOMY, "--chunk-seconds", 0.1, to=self.collector, command=command,
            stdin=subprocess.PIPE)
        self.rounds = 0
        self.run(first)
        self.start = self.end

    def run(self, work: object, agent_runs: bool = True) -> None:
        """Waits for the agent too. end is then a time after this round and before the next."""
        self.rounds += 1
        with contextlib.nullcontext() if agent_runs else self.agent.frozen():
            self.agent.popen.stdin.write(f"{work}\n".encode())
            self.agent.popen.stdin.flush()
            wait_until(lambda: self.agent.stdout.count("ready\n") > self.rounds or
                       self.agent.returncode is not None, "the end of a round")
        ended = time.time()
        self.end = wait_until(lambda: self.time_after(ended), "the samples of a round")

    def time_after(self, moment: float) -> float | None:
        assert self.agent.returncode is None, self.agent
        delivered = self.collector.get("span").json()["to"]
        if delivered is None:
            return None
        error = self.collector.hosts()["alpha"]["clock"]["error_ns"] / 1e9
        is_past = datetime.fromisoformat(delivered).timestamp() > moment + 3 * error
        return moment + error if is_past else None

    def finish(self, **query: Any) -> Profile:
        self.agent.popen.stdin.close()
        self.agent.wait()
        return read_profile(self.collector, **{"from": self.start, "to": self.end}, **query)

    @property
    def output(self) -> list[str]:
        return [line for line in self.agent.stdout.splitlines() if line != "ready"]


def record_round(lab: Lab, command: Sequence[object], amount: float, *flags: object) -> Profile:
    """The profile of one round, after a first one that is a tenth as long."""
    rounds = Rounds(lab, command, *flags, first=amount / 10)
    rounds.run(amount)
    return rounds.finish()
