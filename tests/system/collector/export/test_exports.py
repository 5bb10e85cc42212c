"""Every format tells the same story, and its stock reader agrees."""

import gzip
import random
import re
from collections import Counter
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest

from harness.crafted import NOBODY, Event, Recording, build_id, symbol_file
from harness.viewers import FirefoxProfiler, Pprof, go

SVG = "{http://www.w3.org/2000/svg}"
BASE, KERNEL_BASE, AT = 0x400000, 0xffffffff81000000, 1_800_000_000
MARKUP = "</title><script>alert('&\"]]>')</script>"
FUNCTIONS = ["main", "serve", "parse", "näive<int>::run", MARKUP]
THREADS = {(10, 10): "server", (10, 11): "<i>worker", (20, 20): "cron"}
EVENTS = ["cpu-clock", "cycles", "offcpu-time"]
ROUTES = ["export/folded", "export/pprof", "export/flamegraph.svg", "export/firefox.json"]


@dataclass
class Sample:
    host: str
    pid: int
    tid: int
    event: str
    ns: int  # since AT
    period: int
    stack: tuple  # root first


def record(host, seed):
    chance = random.Random(seed)
    recording = Recording(*[Event(name, id=i + 1, config=i) for i, name in enumerate(EVENTS)],
                          step_ns=250_003)
    recording.kernel(KERNEL_BASE, build_id("kernel"))
    for (pid, tid), name in THREADS.items():
        if pid != tid:
            recording.fork(pid, pid, tid)
        recording.comm(pid, name, tid)
        recording.mmap(pid, BASE, "/bin/server", build_id("server"))
    samples = []
    first = recording.time + recording.step_ns
    for _ in range(1500):
        (pid, tid), event = chance.choice(list(THREADS)), chance.randrange(len(EVENTS))
        calls = [0] + chance.choices(range(1, len(FUNCTIONS)), k=chance.randrange(3))
        in_kernel = chance.random() < 0.3
        period = chance.randrange(100_000, 1_000_000) if event else 250_000
        recording.sample(pid, [BASE + 0x1010 + 0x100 * call for call in reversed(calls)],
                         [KERNEL_BASE + 0x1010] * in_kernel, tid=tid, event=event, period=period)
        samples.append(Sample(host, pid, tid, EVENTS[event], recording.time - first, period,
                              (*[FUNCTIONS[call] for call in calls], *["schedule"] * in_kernel)))
    recording.lost(30)
    return recording, samples


def fill(lab, collector):
    for name, functions in [("server", FUNCTIONS), ("kernel", ["schedule"])]:
        file = symbol_file(build_id(name), {0x1000 + 0x100 * i: f for i, f in enumerate(functions)})
        collector.put(f"symbols/{build_id(name).hex()}", file, status=200)
    truth = []
    for seed, host in enumerate(["web-1", "web-2"]):
        recording, samples = record(host, seed)
        lab.agent(host).import_file(recording.write(lab.new_directory("recording") / "perf.data"),
                                    "--at", AT, "--chunk-bytes", "20K", "--label", "role=web",
                                    to=collector)
        truth += samples
    return truth


@pytest.fixture(scope="module")
def fleet(module_lab):
    collector = module_lab.collector()
    return collector, fill(module_lab, collector)


def by_stack(entries):
    """Sums (stack, samples, period)."""
    samples, periods = Counter(), Counter()
    for stack, count, period in entries:
        samples[tuple(stack)] += count
        periods[tuple(stack)] += period
    return {stack: (samples[stack], periods[stack]) for stack in samples if samples[stack]}


def folded_stacks(collector, query):
    counts, periods = [collector.get("export/folded", weight=weight, **query).text.splitlines()
                       for weight in ("samples", "period")]
    return by_stack((count.rsplit(" ", 1)[0].split(";"), int(count.split()[-1]),
                     int(period.split()[-1])) for count, period in zip(counts, periods))


def pprof_stacks(profile):
    return by_stack(([sample.labels["comm"]] + [line.function for location in sample.locations
                                                for line in location][::-1], *sample.values)
                    for sample in profile.samples)


def svg_boxes(text):
    """(name, samples, period, x, y, width) of each."""
    boxes = []
    for group in ElementTree.fromstring(text).iter(SVG + "g"):
        name, samples, period = re.fullmatch(r"(.*) \((\d+) samples, period (\d+), [\d.]+%\)",
                                             group.find(SVG + "title").text).groups()
        rect = group.find(SVG + "rect")
        boxes.append((name, int(samples), int(period),
                      *[float(rect.get(key)) for key in ("x", "y", "width")]))
    return boxes


def svg_stacks(text):
    """From the picture: a box's caller is the box under its middle."""
    root, *boxes = svg_boxes(text)
    entries = []
    for name, samples, period, x, y, width in boxes:
        assert width == pytest.approx(root[5] * period / root[2], abs=0.01)
        under = sorted((box for box in boxes if box[4] > y and 0 < x + width / 2 - box[3] < box[5]),
                       key=lambda box: -box[4])
        callers = [box[0] for box in under]
        entries += [([*callers, name], samples, period), (callers, -samples, -period)]
    return by_stack([*entries, ([], root[1], root[2])])


def firefox_samples(profile):
    """(thread, stack, time in ns since AT, weight or None) of each."""
    shared = profile["shared"]
    stacks = []
    for frame, prefix in zip(shared["stackTable"]["frame"], shared["stackTable"]["prefix"]):
        name = shared["funcTable"]["name"][shared["frameTable"]["func"][frame]]
        stacks.append((*(() if prefix is None else stacks[prefix]), shared["stringArray"][name]))
    start_ns = (profile["meta"]["startTime"] - AT * 1000) * 10**6
    for thread in profile["threads"]:
        samples = thread["samples"]
        scale = 10**6 if samples["weightType"] == "tracing-ms" else 1
        for i in range(samples["length"]):
            yield (thread, stacks[samples["stack"][i]],
                   start_ns + round(samples["time"][i] * 10**6),
                   round(samples["weight"][i] * scale) if samples["weight"] else None)


def firefox_stacks(profile):
    interval = round(profile["meta"]["interval"] * 10**6)
    return by_stack(([thread["name"].split("@")[0], *stack], 1, weight or interval)
                    for thread, stack, _, weight in firefox_samples(profile))


@pytest.mark.parametrize("query, takes", [
    ({}, lambda s: s.event == "cpu-clock"),
    ({"event": "cycles", "host": "web-2", "from_": AT + 0.125, "to": AT + 0.25},
     lambda s: s.event == "cycles" and s.host == "web-2" and 125e6 <= s.ns < 250e6),
    ({"event": "offcpu-time", "match": 'pid="10"', "focus": "^parse$"},
     lambda s: s.event == "offcpu-time" and s.pid == 10 and "parse" in s.stack),
])
def test_all_formats_agree(fleet, perf, tmp_path, query, takes):
    collector, truth = fleet
    truth = list(filter(takes, truth))
    totals = (len(truth), sum(sample.period for sample in truth))
    stacks = by_stack(([THREADS[s.pid, s.tid], *s.stack], 1, s.period) for s in truth)
    assert len(truth) > 100

    report = collector.report(**query)
    points = collector.get("timeline", step="10ms", **query).json()["points"]
    script = perf.script(collector.download(tmp_path / "perf.data",
                                            **{"event": "cpu-clock", **query}), quiet=False)
    assert (report["samples"], report["period"]) == totals
    assert tuple(sum(row[key] for row in report["rows"]) for key in ("samples", "self")) == totals
    assert tuple(sum(point[key] for point in points) for key in ("samples", "period")) == totals
    assert (len(script), sum(sample.period for sample in script)) == totals
    assert folded_stacks(collector, query) == stacks
    assert svg_stacks(collector.get("export/flamegraph.svg", leaf=1, **query).text) == stacks
    assert firefox_stacks(collector.get("export/firefox.json", **query).json()) == stacks
    profile = Pprof(collector.download(tmp_path / "profile", "export/pprof", **query))
    assert pprof_stacks(profile) == stacks


def test_pprof_has_units_labels_time_and_loss(fleet, tmp_path):
    collector, truth = fleet

    def pprof(**query):
        return Pprof(collector.download(tmp_path / "profile", "export/pprof", **query))

    profile = pprof(by="host,role,tid,container")
    assert profile.measures == "samples/count cpu/nanoseconds"
    assert "Period: 250000\n" in profile.head and "60 lost events" in profile.head
    assert "Time: 2027-01-1" in profile.head and "Duration: 37" in profile.head
    assert profile.mappings.split()[2] == "server"
    assert by_stack((sorted(s.labels.items()), *s.values) for s in profile.samples) == by_stack(
        ([("host", s.host), ("role", "web"), ("tid", str(s.tid))], 1, s.period)
        for s in truth if s.event == "cpu-clock")
    assert pprof(event="cycles").measures == "samples/count cycles/count"
    assert pprof(event="offcpu-time").measures == "samples/count offcpu-time/nanoseconds"
    assert "no key of frames" in collector.get("export/pprof", status=400, by="symbol").error
    assert "'comm'" in collector.get("export/pprof", status=400, by="com").error


def test_pprof_fetches_a_url_and_filters_by_label(fleet, tmp_path):
    collector, truth = fleet
    text = go("tool", "pprof", "-top", "-sample_index=samples", "-tagfocus", "host=web-1",
              f"{collector.url}/api/v1/export/pprof?by=host,comm", PPROF_TMPDIR=tmp_path)
    assert {name: int(flat) for flat, name in re.findall(r"^ *(\d+) .*%  (.*)$", text, re.M)} == (
        Counter(s.stack[-1] for s in truth if (s.host, s.event) == ("web-1", "cpu-clock")))


def test_the_flame_graph_is_only_a_picture(fleet):
    answer = fleet[0].get("export/flamegraph.svg")
    elements = list(ElementTree.fromstring(answer.body).iter())
    assert answer.headers["Content-Type"] == "image/svg+xml"
    assert answer.headers["Content-Security-Policy"] == "default-src 'none'; sandbox"
    assert {element.tag for element in elements} == {
        SVG + tag for tag in ("svg", "g", "title", "rect", "text")}
    assert {name for element in elements for name in element.attrib} == {
        "x", "y", "width", "height", "fill", "stroke", "viewBox", "font-family", "font-size"}
    assert any("60 lost events" in (element.text or "") for element in elements)


def test_firefox_has_a_track_for_each_thread(fleet):
    collector, truth = fleet
    profile = collector.get("export/firefox.json", event="cycles").json()
    assert [(t["name"], t["pid"], t["tid"], t["isMainThread"]) for t in profile["threads"]] == [
        (f"{name}@{host}", f"{pid}@{host}", f"{tid}@{host}", pid == tid)
        for host in ("web-1", "web-2") for (pid, tid), name in THREADS.items()]
    assert [(thread["tid"], *rest) for thread, *rest in firefox_samples(profile)] == [
        (f"{s.tid}@{s.host}", s.stack, s.ns, s.period)
        for s in sorted(truth, key=lambda s: (s.host, s.tid, s.ns)) if s.event == "cycles"]


@pytest.mark.parametrize("event, weight", [("cpu-clock", lambda s: 1),
                                           ("offcpu-time", lambda s: s.period / 1e6)])
def test_the_firefox_profiler_reads_it(fleet, tmp_path_factory, event, weight):
    collector, truth = fleet
    directory = tmp_path_factory.mktemp("firefox")  # short, for a socket's path
    profiler = FirefoxProfiler(directory)
    with profiler.holding(collector.download(directory / "p", "export/firefox.json", event=event)):
        threads = {t["tid"]: t for t in profiler.ask("thread", "list")["threads"]}
        worker = threads["11@web-2"]
        functions = profiler.ask("thread", "functions", "--thread", worker["threadHandle"])
    assert len(threads) == 6 and len({t["processIndex"] for t in threads.values()}) == 4
    assert (worker["name"], worker["processName"]) == ("<i>worker@web-2", "server@web-2")

    truth = [s for s in truth if (s.host, s.tid, s.event) == ("web-2", 11, event)]
    assert {f["name"]: (f["selfSamples"], f["totalSamples"]) for f in functions["functions"]} == {
        name: pytest.approx((sum(weight(s) for s in truth if s.stack[-1] == name),
                             sum(weight(s) for s in truth if name in s.stack)))
        for name in [*FUNCTIONS, "schedule"]}


def test_odd_names_and_deep_stacks_break_no_format(lab, collector, tmp_path):
    recording = Recording()
    recording.comm(1, "\x01\uffff\n\\")
    recording.mmap(1, BASE, "/bin/\udcff\x7f<&")
    recording.sample(1, [BASE + 1 + i % 7 for i in range(4000)])
    recording.sample(NOBODY, [5])
    lab.agent("alpha").import_file(recording.write(tmp_path / "perf.data"), to=collector)
    boxes = svg_boxes(collector.get("export/flamegraph.svg").body)
    assert len(boxes) == 4004 and min(box[4] for box in boxes) > 0
    profile = collector.get("export/firefox.json").json()
    assert [(thread["pid"], len(stack)) for thread, stack, _, _ in firefox_samples(profile)] == [
        ("-1", 1), ("1", 4000)]
    samples = Pprof(collector.download(tmp_path / "profile", "export/pprof", by="pid")).samples
    assert sorted(len(sample.locations) for sample in samples) == [1, 4000]


def test_an_empty_selection_is_an_empty_file(fleet, tmp_path):
    collector, _ = fleet
    for query in ({"host": "nobody"}, {"event": "cycle"}):
        assert svg_stacks(collector.get("export/flamegraph.svg", **query).text) == {}
        assert collector.get("export/firefox.json", **query).json()["threads"] == []
        assert Pprof(collector.download(tmp_path / "p", "export/pprof", **query)).samples == []
    assert "did you mean 'cycles'" in collector.get("export/pprof", event="cycle").headers[
        "Perfleet-Warning"]


def test_too_many_threads_are_refused(lab, collector, tmp_path):
    recording = Recording()
    for tid in range(1, 20_002):
        recording.sample(1, [BASE], tid=tid)
    lab.agent("alpha").import_file(recording.write(tmp_path / "perf.data"), to=collector)
    assert "limit is 20000" in collector.get("export/firefox.json", status=422).error


@pytest.mark.parametrize("route", [*ROUTES, "diff?base_host=web-1", "diff?base_to=0&format=csv",
                                   "diff?base_to=0&format=text"])
def test_gzip_on_request_and_never_twice(fleet, route):
    plain = fleet[0].get(route)
    packed = fleet[0].get(route, headers={"Accept-Encoding": "gzip"})
    assert plain.headers["Content-Encoding"] is None
    if route == "export/pprof":
        assert packed.headers["Content-Encoding"] is None and gzip.decompress(packed.body)
    else:
        assert packed.headers["Content-Encoding"] == "gzip"
        assert gzip.decompress(packed.body) == plain.body


def test_compaction_changes_no_byte(lab, collector):
    fill(lab, collector)
    before = [collector.get(route, event="cycles").body for route in ROUTES]
    collector.compact()
    assert [collector.get(route, event="cycles").body for route in ROUTES] == before
