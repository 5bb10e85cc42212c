"""What the answers about a made-up fleet must be."""

import heapq
from array import array
from collections import Counter
from dataclasses import dataclass
from functools import cache
from typing import Any

from .fleet import DAY, HOUR, SECOND, Chunk, Host, Shape, host_name
from .programs import Stack, programs
from .samples import Samples, zeros

TOP = 20  # functions that are kept of each selection
ONE_HOST = host_name(1)
LABEL = ("region", "eu-west")
FOCUS = "^libc_parse_"


@dataclass(frozen=True)
class Selection:
    from_ns: int
    to_ns: int
    host: str = ""
    label: tuple[str, str] | None = None
    focus: str = ""  # ^ and the start of a name

    def takes_host(self, host: Host) -> bool:
        return self.host in ("", host.name) and (not self.label
                                                 or self.label in host.labels.items())

    def takes_stack(self, stack: Stack) -> bool:
        names = programs().names
        return not self.focus or any(names[function].startswith(self.focus[1:])
                                     for function in stack.user + stack.kernel)


def selections(shape: Shape) -> dict[str, Selection]:
    month = (shape.start_ns, shape.end_ns)
    midnight = shape.start_ns + shape.days // 2 * DAY
    odd = 9 * HOUR + 1043 * SECOND + SECOND // 4
    return {
        "day": Selection(midnight, midnight + DAY),
        "month": Selection(*month),
        "odd day": Selection(midnight - DAY + odd, midnight + odd),
        "odd month": Selection(shape.start_ns + odd, shape.end_ns - DAY + odd + 7 * HOUR),
        "host": Selection(*month, host=ONE_HOST),
        "label": Selection(*month, label=LABEL),
        "focus": Selection(*month, focus=FOCUS),
    }


class Truth:
    """Counts the samples of each chunk that is sent."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.code = programs()
        self.selections = selections(shape)
        self.leaves = array("I", (stack.leaf for stack in self.code.stacks))
        self.by_stack = {name: zeros("I", len(self.leaves)) for name in self.selections}
        self.by_leaf = [zeros("I", len(self.code.names)) for _ in range(shape.hosts)]
        self.by_hour = [[0] * (shape.days * 24) for _ in range(shape.hosts)]

    @cache
    def counts_for(self, host: Host) -> list[tuple[Selection, array]]:
        return [(selection, self.by_stack[name]) for name, selection in self.selections.items()
                if selection.takes_host(host)]

    def add(self, chunk: Chunk, samples: Samples) -> None:
        host, start_ns = chunk.stream.host, self.shape.start_ns
        total = len(samples.stacks)

        def before(time_ns: int) -> int:
            if chunk.start_ns < time_ns < chunk.end_ns:
                return samples.before(time_ns - host.boot_wall_ns)
            return 0 if time_ns <= chunk.start_ns else total

        for selection, counts in self.counts_for(host):
            samples.count(before(selection.from_ns), before(selection.to_ns), counts)
        samples.count(0, total, self.by_leaf[host.number], self.leaves)
        counted = 0
        for hour in range((chunk.start_ns - start_ns) // HOUR,
                          (chunk.end_ns - 1 - start_ns) // HOUR + 1):
            so_far = before(start_ns + (hour + 1) * HOUR)
            self.by_hour[host.number][hour] += so_far - counted
            counted = so_far

    def of_selection(self, name: str) -> dict[str, Any]:
        functions: Counter[str] = Counter()
        stacks = 0
        for stack, count in zip(self.code.stacks, self.by_stack[name]):
            if count and self.selections[name].takes_stack(stack):
                functions[self.code.names[stack.leaf]] += count
                stacks += 1
        return {"samples": functions.total(), "stacks": stacks,
                "top": dict(functions.most_common(TOP))}

    def of_host(self, number: int) -> dict[str, Any]:
        counts = self.by_leaf[number]
        top = {self.code.names[counts.index(count)]: count for count in heapq.nlargest(3, counts)}
        return {"top": top, "hours": self.by_hour[number]}

    def summary(self) -> dict[str, Any]:
        """For JSON. The count of a function is that of the samples that hit it itself."""
        return {"selections": {name: self.of_selection(name) for name in self.selections},
                "hosts": {host_name(number): self.of_host(number)
                          for number in range(self.shape.hosts)}}
