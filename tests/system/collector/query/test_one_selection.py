"""A selection means the same samples in every route and format, however they are shown.

PERFLEET_FUZZ_SEED gives other selections.
"""

import csv
import fnmatch
import json
import os
import random
import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime, timedelta, timezone
from urllib.parse import parse_qs, urlsplit
from xml.etree import ElementTree

import pytest

from harness import crafted, inlined_fleet
from harness.browser import Browser
from harness.downloads import Download
from harness.elf import build_c, build_id, functions
from harness.inlined_fleet import AT, EVENTS
from harness.programs import CLIENT
from harness.pyroscope import Querier, compile_messages, stacks_of
from harness.viewers import Pprof

SEED = os.environ.get("PERFLEET_FUZZ_SEED", "1")
ROUNDS = 24
ROUNDS_WITH_A_TOOL = 5

SELECTION = {"host", "match", "event", "from", "to", "focus", "min_period", "max_period"}
BASE = {f"base_{name}" for name in ("host", "match", "event", "from", "to")}
# The first three are inlined wherever they occur, or are the start of such a name.
FOCUSES = ["push_back", "^shop::Basket<int>::grow$", "audit", "shop::", "^shop::browse$",
           "grow|hash_rows", "^main$", "deflate", "^schedule$", "nowhere"]
MATCHERS = [("env", "=", "prod"), ("env", "!=", "prod"), ("tier", "!=", "gold"),
            ("host", "!~", "s.*"), ("comm", "=~", "server|cron"), ("comm", "!=", "cron"),
            ("pid", "=", "10"), ("tid", "!=", "11")]
# Values for what only shows the samples. None is absent. Enums and flags need no entry.
SHOWING = {"by": [None, "host", "pid,comm"], "limit": [None, 1], "depth": [None, 2],
           "step": [None, "7ms"], "root": [None, "shop::checkout", "shop::audit"],
           "root_dso": [None], "tag": [None], "mode": [None], "cursor": [None],
           "weight": [None, "period"], "longest": [None, 0]}


@dataclass(frozen=True)
class Selection:
    event: str
    hosts: tuple
    matchers: tuple
    from_ms: int | None
    to_ms: int | None
    focus: str | None

    @staticmethod
    def draw(chance, number):
        def perhaps(value):
            return value if chance.random() < 0.3 else None

        return Selection(chance.choice(EVENTS), perhaps(("slow", "*n")) or (),
                         tuple(chance.sample(MATCHERS, chance.randrange(3))),
                         perhaps(chance.randrange(400)), perhaps(chance.randrange(600, 1000)),
                         FOCUSES[number] if number < 3 else chance.choice([*FOCUSES, None, None]))

    def takes(self, sample):
        def passes(name, operator, value):
            pattern = value if "~" in operator else re.escape(value)
            return bool(re.fullmatch(pattern, str(getattr(sample, name, "")))) != ("!" in operator)

        return (sample.event == self.event
                and any(fnmatch.fnmatch(sample.host, host) for host in self.hosts or "*")
                and all(passes(*matcher) for matcher in self.matchers)
                and (self.from_ms or 0) <= sample.ns / 1e6 < (self.to_ms or 1e9)
                and any(re.search(self.focus or "", name) for name in sample.stack(inline=True)))

    def query(self):
        def time(ms):
            return ms and f"{AT}.{ms:03}"

        query = {"event": self.event, "host": list(self.hosts), "from": time(self.from_ms),
                 "to": time(self.to_ms), "focus": self.focus,
                 "match": [f'{name}{operator}"{value}"' for name, operator, value in self.matchers]}
        return {name: value for name, value in query.items() if value}


class Fleet:
    def __init__(self, lab, compacted):
        self.lab = lab
        self.name = f"{SEED} {compacted}"
        self.collector = lab.collector()
        self.truth = inlined_fleet.fill(lab, self.collector)
        if compacted:
            self.collector.compact()
        document = self.collector.get("openapi.json").json()
        self.parameters = {}
        for path, item in document["paths"].items():
            listed = [document["components"]["parameters"][one["$ref"].split("/")[-1]]
                      if "$ref" in one else one
                      for one in item.get("get", {}).get("parameters", [])]
            self.parameters[path.removeprefix("/api/v1/")] = {
                one["name"]: one["schema"] for one in listed if one["in"] == "query"}

    def draws(self, topic, rounds):
        """A source of chance, a selection and its samples, so many times."""
        chance = random.Random(f"{self.name} {topic}")
        for number in range(rounds):
            selection = Selection.draw(chance, number)
            print(selection)
            yield chance, selection, list(filter(selection.takes, self.truth))

    def showing(self, route, chance):
        """Random values for all of the route's parameters that select nothing."""
        schemas = {name: schema.get("anyOf", [schema])[0]
                   for name, schema in self.parameters[route].items()}
        shown = {name: chance.choice([None, *schema["enum"]] if "enum" in schema
                                     else [None, 0, 1] if schema["type"] == "boolean"
                                     else SHOWING[name])
                 for name, schema in schemas.items() if name not in SELECTION | BASE}
        return {name: value for name, value in shown.items() if value is not None}


@pytest.fixture(scope="module", params=[False, True], ids=["packs", "segments"])
def fleet(module_lab, request):
    return Fleet(module_lab, request.param)


def totals(samples):
    return len(samples), sum(sample.period for sample in samples)


def totals_of(*parts):
    return sum(part["samples"] for part in parts), sum(part["period"] for part in parts)


def sums(pairs):
    found = Counter()
    for key, weight in pairs:
        found[key] += weight
    return +found


def periods_by_stack(samples, inline):
    return sums(((sample.comm, *sample.stack(inline)), sample.period) for sample in samples)


def check_stats(fleet, query, samples):
    assert totals_of(*fleet.collector.stats(**query)["events"]) == totals(samples)


def check_table(fleet, route, query, samples):
    query = {**query, "limit": 0}
    answer = fleet.collector.get(route, **query)
    if query.get("format") == "text":
        assert f"Samples: {len(samples)} " in answer.text.rpartition("# Selection")[2]
        return
    rows = (list(csv.DictReader(answer.text.splitlines())) if query.get("format") == "csv"
            else answer.json()["rows"])
    for side in ["", "base_"] if route == "diff" else [""]:
        assert tuple(sum(int(row[side + key]) for row in rows)
                     for key in ("samples", "self")) == totals(samples)
    if "by" not in query:
        assert sums((row["symbol"], int(row["self"])) for row in rows) == sums(
            (sample.stack(query.get("inline"))[-1], sample.period) for sample in samples)


def check_report(fleet, query, samples):
    check_table(fleet, "report", query, samples)


def check_diff(fleet, query, samples):
    base = {f"base_{name}": value for name, value in query.items() if f"base_{name}" in BASE}
    check_table(fleet, "diff", {**query, **base}, samples)


def check_tree(fleet, query, samples):
    tree = fleet.collector.get("tree", **query).json()
    assert totals_of(tree) == totals(samples)
    drawn = [sample for sample in samples
             if "root" not in query or query["root"] in sample.stack(query.get("inline"))]
    assert tuple(sum(node[i] for node in tree["nodes"]) for i in (2, 3)) == totals(drawn)


def check_timeline(fleet, query, samples):
    points = fleet.collector.get("timeline", **query).json()["points"]
    assert totals_of(*points) == totals(samples)


def check_host_timelines(fleet, query, samples):
    hosts = fleet.collector.get("timeline/hosts", **query).json()["hosts"]
    assert sums((host["name"], sum(host["points"]["period"])) for host in hosts) == sums(
        (sample.host, sample.period) for sample in samples)


def check_histogram(fleet, query, samples):
    answer = fleet.collector.get("histogram", **{**query, "limit": 0})
    if query.get("format") == "text":
        assert sum(map(int, re.findall(r"^count (\d+)", answer.text, re.M))) == len(samples)
        return
    buckets = (list(csv.DictReader(answer.text.splitlines())) if query.get("format") == "csv"
               else answer.json()["buckets"])
    assert tuple(sum(int(one[key]) for one in buckets)
                 for key in ("count", "sum")) == totals(samples)


def check_threads(fleet, query, samples):
    if query["event"] == "cpu-clock":  # which it reads whatever the event
        threads = fleet.collector.get("threads", **{**query, "limit": 1000}).json()["threads"]
        assert {(one["host"], one["tid"]) for one in threads} == {(s.host, s.tid) for s in samples}


def check_values(fleet, query, samples):
    for key in ("comm", "tid", *["host"] * ("focus" in query)):
        values = fleet.collector.get(f"labels/{key}/values", **{**query, "limit": 0}).json()
        assert set(values["values"]) == {str(getattr(sample, key)) for sample in samples}


# These four read no samples, so they answer for whole streams.
def check_streams(fleet, query, samples):
    streams = fleet.collector.get("streams", **{**query, "limit": 0}).json()["streams"]
    hosts = {stream["host"] for stream in streams}
    assert hosts >= {sample.host for sample in samples}
    assert all(any(fnmatch.fnmatch(host, glob) for glob in query.get("host", "*"))
               for host in hosts)


def check_hosts(fleet, query, samples):
    assert set(fleet.collector.hosts(**query)) >= {sample.host for sample in samples}


def check_labels(fleet, query, samples):
    labels = fleet.collector.get("labels", **query).json()["labels"]
    assert "env" in labels or not any(sample.env for sample in samples)


def check_span(fleet, query, samples):
    span = fleet.collector.get("span", **query).json()
    for sample in samples:
        first, past = (datetime.fromisoformat(span[end]).timestamp() for end in ("from", "to"))
        assert first - 1e-5 <= AT + sample.ns / 1e9 <= past + 1e-5


def check_folded_text(text, query, samples):
    lines = [line.rsplit(" ", 1) for line in text.splitlines()]
    found = {tuple(stack.split(";")): int(weight) for stack, weight in lines}
    periods = periods_by_stack(samples, query.get("inline"))
    if query.get("weight") == "period":
        assert found == periods
    elif query.get("weight") == "samples" or len({sample.period for sample in samples}) == 1:
        assert found == Counter((s.comm, *s.stack(query.get("inline"))) for s in samples)
    else:
        assert set(found) == set(periods) and all(found.values())
        assert sum(abs(found[stack] / sum(found.values()) - period / periods.total())
                   for stack, period in periods.items()) <= 1e-4


def check_folded(fleet, query, samples):
    check_folded_text(fleet.collector.get("export/folded", **query).text, query, samples)


def check_pprof(fleet, query, samples):
    file = fleet.collector.download(fleet.lab.directory / "profile", "export/pprof", **query)
    read = Pprof(file).samples
    assert sum(sample.values[0] for sample in read) == len(samples)
    assert sums((tuple(line.function for lines in sample.locations for line in lines)[::-1],
                 sample.values[1]) for sample in read) == sums(
        (sample.stack(query.get("inline", 1)), sample.period) for sample in samples)


def check_flame_graph(fleet, query, samples):
    svg = ElementTree.fromstring(fleet.collector.get("export/flamegraph.svg", **query).text)
    root, *boxes = svg.findall("{*}g")
    count, period = totals(samples)
    assert root.find("{*}title").text.startswith(f"all ({count} samples, period {period},")
    for comm, own in sums((sample.comm, sample.period) for sample in samples).items():
        width = sum(float(box.find("{*}rect").get("width")) for box in boxes
                    if box.find("{*}title").text.startswith(f"{comm} ("))
        assert width / float(root.find("{*}rect").get("width")) == pytest.approx(own / period,
                                                                                 abs=1e-4)


def check_firefox(fleet, query, samples):
    profile = fleet.collector.get("export/firefox.json", **query).json()
    start_ms = profile["meta"]["startTime"] - AT * 1000
    found = []
    for thread in profile["threads"]:
        table = thread["samples"]
        found += [(round((start_ms + ms) * 1e6), int(str(thread["tid"]).split("@")[0]), weight)
                  for ms, weight in zip(table["time"], table["weight"] or [1] * table["length"])]
    assert sorted(one[:2] for one in found) == sorted((sample.ns, sample.tid) for sample in samples)
    weights, period = sum(one[2] for one in found), totals(samples)[1]
    assert [weight / weights for _, _, weight in sorted(found)] == pytest.approx(
        [sample.period / period
         for sample in sorted(samples, key=lambda s: (s.ns, s.tid, s.period))])


def check_perf_data(fleet, query, samples):
    file = fleet.collector.download(fleet.lab.directory / "perf.data", **query)
    read = fleet.lab.perf().script(file, quiet=False)  # it lacks the kernel's symbols
    assert Counter((one.comm.split("@")[0], one.period) for one in read) == Counter(
        (sample.comm, sample.period) for sample in samples)


def check_symbols(fleet, query, samples):
    download = Download(fleet.lab, fleet.collector,
                        **{name: value for name, value in query.items() if name != "dwarf"})
    library = crafted.build_id("libz").hex()[2:].encode()
    assert (library in fleet.collector.get("export/symbols.tar", **query).body) == any(
        "deflate" in sample.stack(False) for sample in samples)
    if samples:
        assert download.perf.samples_by(download.file, "sym") == Counter(
            sample.stack(False)[-1] for sample in samples)


CHECKS = {"stats": check_stats, "report": check_report, "diff": check_diff, "tree": check_tree,
          "timeline": check_timeline, "timeline/hosts": check_host_timelines, "span": check_span,
          "hosts": check_hosts, "labels": check_labels, "labels/{label}/values": check_values,
          "export/folded": check_folded, "export/flamegraph.svg": check_flame_graph,
          "export/firefox.json": check_firefox, "streams": check_streams,
          "histogram": check_histogram, "threads": check_threads}
CHECKS_WITH_A_TOOL = {"export/pprof": check_pprof, "export/perf.data": check_perf_data,
                      "export/symbols.tar": check_symbols}


def test_every_route_with_a_selection_has_a_check(fleet):
    assert {route for route, names in fleet.parameters.items() if "focus" in names} == {
        *CHECKS, *CHECKS_WITH_A_TOOL}


@pytest.mark.parametrize("route", [*CHECKS, *CHECKS_WITH_A_TOOL])
def test_a_route_holds_the_selected_samples(fleet, route):
    check = CHECKS.get(route) or CHECKS_WITH_A_TOOL[route]
    for chance, selection, samples in fleet.draws(
            route, ROUNDS if route in CHECKS else ROUNDS_WITH_A_TOOL):
        check(fleet, {**selection.query(), **fleet.showing(route, chance)}, samples)


def test_grafana_gets_the_selected_samples(fleet):
    querier = Querier(fleet.collector, compile_messages(fleet.lab))
    types = {"cpu-clock": "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
             "page-faults": "page-faults:events:count:events:count"}
    for chance, selection, _ in fleet.draws("grafana", ROUNDS):
        selection = replace(selection, hosts=(), focus=None)  # a call has no place for these
        samples = list(filter(selection.takes, fleet.truth))
        scope = {"profile_typeID": types[selection.event],
                 "label_selector": ",".join(selection.query().get("match", [])),
                 "start": AT * 1000 + (selection.from_ms or 0),
                 "end": AT * 1000 + (selection.to_ms or 2000)}
        graph = querier.call("SelectMergeStacktraces", **scope).flamegraph
        assert (stacks_of(graph) if graph.total else {}) == periods_by_stack(samples, False)
        series = querier.call("SelectSeries", **scope, group_by=["host"],
                              step=chance.choice([0.01, 15])).series
        assert sums((one.labels[0].value, point.value) for one in series
                    for point in one.points) == sums((s.host, s.period) for s in samples)


def test_the_client_gets_the_selected_samples(fleet):
    for chance, selection, samples in fleet.draws("client", ROUNDS_WITH_A_TOOL):
        inline = chance.randrange(2)
        flags = [f"--{name}={value}" for name, values in selection.query().items()
                 for value in (values if isinstance(values, list) else [values])]
        flags += ["--collector", fleet.collector.url, *["--inline"] * inline]
        report = fleet.lab.processes.run([CLIENT, "report", "--format=json", *flags])
        assert totals_of(json.loads(report.stdout)) == totals(samples)
        folded = fleet.lab.processes.run([CLIENT, "download", "folded", "-o", "-", *flags])
        check_folded_text(folded.stdout, {"inline": inline}, samples)


def test_the_files_of_one_download_have_one_now(fleet, lab):
    proxy = lab.proxy(fleet.collector)
    lab.processes.run([CLIENT, "download", "--from=now-15m", "--to=now", "--collector", proxy.url],
                      cwd=lab.directory)
    first, second = (parse_qs(urlsplit(request.path).query) for request in proxy.requests
                     if "/export/" in request.path)
    start, end = (datetime.fromisoformat(first[name][0]) for name in ("from", "to"))
    assert first == second and end - start == timedelta(minutes=15)
    assert abs(datetime.now(timezone.utc) - end) < timedelta(minutes=10)


@pytest.mark.parametrize("fleet", [True], ids=["segments"], indirect=True)
def test_the_page_filters_by_an_inlined_function(fleet, lab):
    name = "shop::Basket<int>::push_back"
    samples = [s for s in fleet.truth if s.event == "cpu-clock" and name in s.stack(inline=True)]
    page = Browser(lab)
    page.open(fleet.collector, inline=1)
    page.type("Filter", "push_b")
    assert page.texts("[role=option] .name") == [name]

    page.open(fleet.collector, inline=1)
    page.press(name, '[aria-label="Functions"]')
    page.press("Filter by it")
    page.press("Close")
    for inline in (True, False):
        assert f" in {len(samples)} samples" in page.text(".summary")
        links = {link.get_dom_attribute("download"): "/" + link.get_dom_attribute("href")
                 for link in page.all("a[download]")}
        check_folded_text(fleet.collector.get(links["stacks.folded"]).text, {"inline": inline},
                          samples)
        file = fleet.collector.download(lab.directory / "perf.data", links["perf.data"])
        assert len(lab.perf().script(file, quiet=False)) == len(samples)
        page.press("Inlined")

    page.open(fleet.collector, view="hosts", focus=page.state()["focus"])
    assert sum(int(load.get_dom_attribute("title").split()[0])
               for load in page.all(".load")) == len(samples)

    for view in ("", "compare", "hosts"):
        page.open(fleet.collector, view=view, match='tier!="gold"')
        assert 'tier!="gold" leaves nothing out' in page.text(".notice")
    assert page.complaints() == []


def test_a_focus_needs_no_room_for_all_of_a_fleets_dwarf(lab):
    binary = build_c(lab.directory / "big", r"""
        static inline __attribute__((always_inline)) void lines(void)
        {
            asm volatile(".rept 100000\n.loc 1 1\nnop\n.loc 1 2\nnop\n.endr");
        }
        int main(void) { lines(); }""", "-g")
    [start] = [start for start, _, name in functions(binary) if name == "main"]
    recording = crafted.Recording()
    for pid in range(1, 51):
        os.link(binary, path := lab.directory / f"big-{pid}")
        recording.mmap(pid, 0x400000, str(path), bytes.fromhex(build_id(binary)), size=1 << 20)
        recording.sample(pid, [0x400000 + start + 1000])
    collector = lab.collector("--memory", "64M")
    lab.agent("alpha").import_file(recording.write(lab.directory / "perf.data"), to=collector)
    assert collector.report(focus="^lines$")["samples"] == 50
    assert "memory" in collector.get("report", inline=1, status=422).error
