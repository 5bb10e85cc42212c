"""What the answers about a made-up fleet must be."""

import heapq
from collections import Counter
from dataclasses import dataclass
from typing import Any

from .fleet import DAY, HOUR, SECOND, Host, Shape, host_name
from .programs import Stack, programs
from .samples import ChunkWriter, zeros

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
    """Counts the samples of each chunk as it is written."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.code = programs()
        self.selections = selections(shape)
        self.leaves = zeros("I", 0)
        self.leaves.extend(stack.leaf for stack in self.code.stacks)
        self.by_stack = {name: zeros("I", len(self.leaves)) for name in self.selections}
        self.by_leaf = [zeros("I", len(self.code.names)) for _ in range(shape.hosts)]
        self.by_hour = [[0] * (shape.days * 24) for _ in range(shape.hosts)]

    def add(self, writer: ChunkWriter) -> None:
        chunk, start_ns = writer.chunk, self.shape.start_ns
        host = chunk.stream.host
        for name, selection in self.selections.items():
            if selection.takes_host(host):
                writer.count(selection.from_ns, selection.to_ns, self.by_stack[name])
        writer.count(chunk.start_ns, chunk.end_ns, self.by_leaf[host.number], self.leaves)
        counted = 0
        for hour in range((chunk.start_ns - start_ns) // HOUR,
                          (chunk.end_ns - 1 - start_ns) // HOUR + 1):
            before = writer.samples_before(start_ns + (hour + 1) * HOUR)
            self.by_hour[host.number][hour] += before - counted
            counted = before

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
