"""One recording of native code, and what the collector says of its stacks."""

import os
import re
from collections import Counter
from collections.abc import Callable
from typing import Any

import pytest

from .collector import Collector
from .lab import Lab
from .processes import wait_until
from .scenes import read_folded

# Rings that hold a whole test while their reader is held up. Only root may lock so much.
ROOMY = ["-m", "16M"] * (os.geteuid() == 0)


class Host:
    def __init__(self, lab: Lab, collector: Collector) -> None:
        self.collector = collector
        self.agent = lab.agent(lab.new_directory("host").name)

    def record(self, *args: object, **options: Any) -> "Host":
        self.agent.record(*args, to=self.collector, **options)
        return self

    def stacks(self, **query: Any) -> Counter[str]:
        answer = self.collector.get("export/folded", host=self.agent.host, **query)
        return read_folded(answer.body.decode())

    def event(self, **query: Any) -> Any:
        return self.collector.stats(host=self.agent.host, **query)["events"][0]

    def cut(self, focus: str) -> float:
        """The share of the samples with this frame, of which there are some."""
        event = self.event(focus=focus)
        assert event["samples"] >= 10
        assert event["cut_share"] == pytest.approx(event["cut_stacks"] / event["samples"])
        return float(event["cut_share"])

    def report(self, **query: Any) -> Any:
        return self.collector.get("report", host=self.agent.host, **query)

    def walks(self) -> tuple[int, int]:
        """How many stacks the kernel has walked, and how many of them the agent had to finish."""
        host = self.collector.hosts().get(self.agent.host)
        stacks = host["status"]["stacks"] if host else {}
        return stacks.get("walked", 0), stacks.get("finished_from_copy", 0)

    def wait_for_few_copies(self, share: float, samples: int = 500,
                            meanwhile: Callable[[], object] = lambda: None) -> None:
        """Until the kernel has the rules, and so many samples in a row need at most that share."""
        start = self.walks()

        def settled() -> bool:
            nonlocal start
            meanwhile()
            now = self.walks()
            walked, copied = now[0] - start[0], now[1] - start[1]
            start = now if walked >= samples else start
            return walked >= samples and copied <= share * walked
        wait_until(settled, f"at most {share:.1%} of copies", timeout=30)

    def check(self, mark: str, whole: str, share: float = 1) -> None:
        """So many of the stacks in which mark is found, of which there are some, match whole."""
        own = Counter({stack: samples for stack, samples in self.stacks().items()
                       if re.search(mark, stack)})
        wrong = Counter({stack: samples for stack, samples in own.items()
                         if not re.match(whole, stack)})
        assert own.total() >= 5, f"{mark}: {self.stacks().most_common(9)}"
        assert wrong.total() <= (1 - share) * own.total(), \
            f"{mark}: {wrong.total()} of {own.total()}: {wrong.most_common(9)}"
