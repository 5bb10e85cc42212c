"""The queries that month.py times, each with a check of its answer against the truth."""

import dataclasses
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

from synthetic.fleet import DAY, HOUR, SECOND, Shape
from synthetic.truth import Selection, selections

# As the web page asks.
TREE_NODES = 100_000
TIMELINE_STEPS, TIMELINE_POINTS = 300, 300_000
STEP_HOURS = [1, 2, 3, 6, 12, 24]

# What is compared, what the answer says, and what is true.
Comparisons = Iterator[tuple[str, object, object]]


@dataclasses.dataclass
class Query:
    target: str
    compare: Callable[[Any], Comparisons]

    def mistakes(self, answer: Any) -> list[str]:
        return [f"{what} is {found!r:.80}, not {true!r:.80}"
                for what, found, true in self.compare(answer) if found != true]


def time_text(ns: int) -> str:
    return f"{ns // SECOND}.{ns % SECOND:09}"


def target(route: str, selection: Selection, **more: object) -> str:
    parameters = {"from": time_text(selection.from_ns), "to": time_text(selection.to_ns),
                  "host": selection.host, "focus": selection.focus,
                  "match": selection.label and '{}="{}"'.format(*selection.label), **more}
    given = {name: value for name, value in parameters.items() if value not in ("", None)}
    return f"{route}?{urlencode(given)}"


def widen(selection: Selection, step_ns: int) -> Selection:
    return dataclasses.replace(selection, from_ns=selection.from_ns // step_ns * step_ns,
                               to_ns=-(-selection.to_ns // step_ns) * step_ns)


class Queries:
    """A method's argument is the name of a selection."""

    def __init__(self, shape: Shape, facts: dict[str, Any]) -> None:
        self.shape = shape
        self.selections = selections(shape)
        self.true = facts["selections"]
        self.hosts = facts["hosts"]

    def hours(self, host: str, selection: Selection) -> list[int]:
        return self.hosts[host]["hours"][(selection.from_ns - self.shape.start_ns) // HOUR:
                                         (selection.to_ns - self.shape.start_ns) // HOUR]

    def report(self, name: str) -> Query:
        """A function has a row for each command, and only the heaviest rows are returned."""
        def compare(answer: Any) -> Comparisons:
            true = self.true[name]
            first = answer["rows"][0]
            yield "samples", answer["samples"], true["samples"]
            yield (f"whether {first['symbol']} can have {first['samples']} samples",
                   first["samples"] <= true["top"].get(first["symbol"], 0), True)

        return Query(target("report", self.selections[name]), compare)

    def tree(self, name: str) -> Query:
        def compare(answer: Any) -> Comparisons:
            found = {frame["name"]: frame["samples"] for frame in answer["frames"]}
            yield "samples", answer["samples"], self.true[name]["samples"]
            yield "the nodes' sum", sum(node[2] for node in answer["nodes"]), answer["samples"]
            for function, count in self.true[name]["top"].items():
                yield f"the count of {function}", found.get(function), count

        return Query(target("tree", self.selections[name], limit=TREE_NODES), compare)

    def timeline(self, name: str) -> Query:
        selection = widen(self.selections[name], HOUR)

        def compare(answer: Any) -> Comparisons:
            hosts = [selection.host] if selection.host else self.hosts
            true = [sum(counts) for counts in zip(*(self.hours(host, selection) for host in hosts))]
            yield "the timeline", [point["samples"] for point in answer["points"]], true

        return Query(target("timeline", selection, step="1h"), compare)

    def host_timelines(self, name: str) -> Query:
        selection = self.selections[name]
        least = (selection.to_ns - selection.from_ns) / min(TIMELINE_STEPS,
                                                            TIMELINE_POINTS / self.shape.hosts)
        hours = next(step for step in STEP_HOURS if step * HOUR >= least)
        selection = widen(selection, hours * HOUR)

        def compare(answer: Any) -> Comparisons:
            found = {host["name"]: host["points"]["samples"] for host in answer["hosts"]}
            for host in self.hosts:
                true = self.hours(host, selection)
                yield (f"the timeline of {host}", found.get(host),
                       [sum(true[at:at + hours]) for at in range(0, len(true), hours)])

        return Query(target("timeline/hosts", selection, step=f"{hours}h"), compare)

    def span(self, name: str) -> Query:
        """The page asks without bounds, so for the whole month this does too."""
        selection = self.selections[name]

        def compare(answer: Any) -> Comparisons:
            for bound, true_ns in (("from", selection.from_ns), ("to", selection.to_ns)):
                found = datetime.fromisoformat(answer[bound]).timestamp()
                # Chunks reach beyond the bounds.
                yield (f"whether {bound} is near", abs(found - true_ns / SECOND)
                       <= DAY / self.shape.host_day_chunks / SECOND, True)

        return Query("span" if name == "month" else target("span", selection), compare)

    def labels(self, name: str) -> Query:
        def compare(answer: Any) -> Comparisons:
            for label in ("env", "instance", "region", "service"):
                yield f"whether {label} is listed", label in answer["labels"], True

        return Query(target("labels", self.selections[name]), compare)

    def host_list(self, _: str) -> Query:
        def compare(answer: Any) -> Comparisons:
            yield "the hosts", [host["name"] for host in answer["hosts"]], sorted(self.hosts)

        return Query("hosts", compare)

    def stats(self, name: str, **more: object) -> Query:
        def compare(answer: Any) -> Comparisons:
            yield "samples", answer["events"][0]["samples"], self.true[name]["samples"]
            if not more:
                yield "the number of hosts", len(answer["hosts"]), len(self.hosts)

        return Query(target("stats", self.selections[name], **more), compare)

    def totals(self, name: str) -> Query:
        return self.stats(name, names=0)

    def by_workload(self, name: str) -> Query:
        def compare(answer: Any) -> Comparisons:
            yield "samples", answer["samples"], self.true[name]["samples"]
            if self.shape.pods:
                yield "whether a row has one", any(row["workload"] for row in answer["rows"]), True

        return Query(target("report", self.selections[name], by="workload,symbol"), compare)

    def by_host(self, name: str) -> Query:
        """For the whole month only."""
        def compare(answer: Any) -> Comparisons:
            yield "samples", answer["samples"], self.true[name]["samples"]
            found = {(row["host"], row["symbol"]): row["samples"] for row in answer["rows"]}
            true = sorted(((count, host, function) for host, facts in self.hosts.items()
                           for function, count in facts["top"].items()), reverse=True)
            for count, host, function in true[:20]:
                yield f"the count of {function} on {host}", found.get((host, function)), count

        return Query(target("report", self.selections[name], by="host,symbol"), compare)

    def diff_by_host(self, name: str) -> Query:
        """The second half against the first."""
        whole, middle = self.selections[name], self.selections["day"].from_ns
        base, later = Selection(whole.from_ns, middle), Selection(middle, whole.to_ns)

        def compare(answer: Any) -> Comparisons:
            for side, selection in ((answer, later), (answer["base"], base)):
                yield ("a side's samples", side["samples"],
                       sum(sum(self.hours(host, selection)) for host in self.hosts))

        return Query(target("diff", later, by="host,symbol", base_from=time_text(base.from_ns),
                            base_to=time_text(base.to_ns)), compare)
