"""Reads the totals that `perfleet-agent dump` ends with."""

import re
from dataclasses import dataclass


@dataclass
class Totals:
    records: dict[str, int]
    events: list[tuple[str, int, int]]  # name, samples, period
    figures: dict[str, int]  # lost_events and the like

    @property
    def samples(self) -> int:
        return sum(samples for _, samples, _ in self.events)


def totals(dump: str) -> Totals:
    text = dump.rpartition("\n# totals\n")[2]
    counts = {name: int(n) for name, n in re.findall(r"^(\w+): (\d+)$", text, re.MULTILINE)}
    events = re.findall(r"^event (.*): samples=(\d+) period=(\d+)$", text, re.MULTILINE)
    return Totals({name: n for name, n in counts.items() if name.isupper()},
                  [(name, int(samples), int(period)) for name, samples, period in events],
                  {name: n for name, n in counts.items() if name.islower()})
