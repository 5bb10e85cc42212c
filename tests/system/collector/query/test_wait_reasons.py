"""Why threads waited, in which function, and whether only for work, from every kind of storage."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from harness import sums, waits
from harness.downloads import Download
from harness.programs import CLIENT
from harness.pyroscope import Querier, compile_messages, stacks_of
from harness.waits import ASLEEP, MS, RUNQUEUE, SECOND, THROTTLED, UNSTATED, WaitStream

HOST = "web-1"
TRACER = ";" + waits.kernel("__traceiter_sched_switch", "bpf_trace_run4", "bpf_prog_1a_switch")
SCHEDULER = {"schedule", "__schedule", "__traceiter_sched_switch", "bpf_trace_run4",
             "bpf_prog_1a_switch"}
CPU_NS = 50 * MS


class Scene(NamedTuple):
    function: str
    below: str
    state: int
    wait: str
    ms: int
    idle: bool = False

    @property
    def stack(self):
        return f"main;{self.function};{self.below}"


SCENES = [
    Scene("pay", waits.LOCK, ASLEEP, "lock", 1),
    Scene("pay", waits.LOCK + TRACER, ASLEEP, "lock", 2),
    Scene("pay", waits.LOCK, RUNQUEUE, "runqueue", 4),
    Scene("save", waits.DISK, ASLEEP, "disk", 8),
    Scene("ask", waits.NETWORK, ASLEEP, "network", 16),
    Scene("log", waits.PIPE, ASLEEP, "pipe", 32),
    Scene("retry", waits.TIMER, UNSTATED, "timer", 64),
    Scene("run", waits.CHILD, ASLEEP, "child", 128),
    Scene("parse", waits.PREEMPTED, UNSTATED, "runqueue", 256),
    Scene("parse", waits.PREEMPTED, THROTTLED, "throttled", 512),
    Scene("next_job", waits.CONDITION, RUNQUEUE, "runqueue", 1024),
    Scene("next_job", waits.CONDITION, ASLEEP, "lock", 2048, idle=True),
    Scene("serve", waits.POLL, ASLEEP, "poll", 4096, idle=True),
]
BUSY = [scene for scene in SCENES if not scene.idle]


def stream_of(host=HOST, **options):
    """Its CPU samples have the stack of a wait."""
    stream = WaitStream(host, seconds=9, chunk_ns=3 * SECOND, **options)
    thread = stream.thread("shop", 10)
    stream.run(thread, 0, CPU_NS, SCENES[0].stack)
    time = CPU_NS
    for scene in SCENES:
        stream.wait(thread, time, time + scene.ms * MS, scene.stack, scene.state)
        time += scene.ms * MS
    return stream


@pytest.fixture(scope="module", params=["packs", "rollups", "sums"])
def fleet(module_lab, request):
    collector = module_lab.collector()
    stream_of().send(collector)
    if request.param == "rollups":
        with ThreadPoolExecutor(16) as pool:  # a rollup file needs 256 runs
            list(pool.map(lambda number: WaitStream(f"other{number}", 1).send(collector),
                          range(256)))
        collector.compact()
        assert collector.objects("rollups")
    elif request.param == "sums":
        sums.keep_only_sums(collector)
    return collector


@pytest.fixture(scope="module")
def shop(module_lab):
    collector = module_lab.collector()
    stream_of().send(collector)
    return collector


def truth(scenes, key):
    found = Counter()
    for scene in scenes:
        found[key(scene)] += scene.ms * MS
    return found


def selves(collector, by, event="offcpu-time", **query):
    keys = by.split(",")
    rows = collector.report(event=event, by=by, **query)["rows"]
    return {row[by] if len(keys) == 1 else tuple(row[key] for key in keys): row["self"]
            for row in rows if row["self"]}


def test_a_report_has_each_reason_and_the_programs_function(fleet):
    for idle, scenes in (1, SCENES), (0, BUSY):
        assert selves(fleet, "wait", idle=idle) == truth(scenes, lambda scene: scene.wait)
        assert selves(fleet, "wait,symbol", idle=idle) \
            == truth(scenes, lambda scene: (scene.wait, scene.function))
        assert selves(fleet, "comm", idle=idle) == truth(scenes, lambda scene: "shop")
    assert selves(fleet, "dso") == truth(SCENES, lambda scene: "shop")
    assert selves(fleet, "symbol", leaf=1) \
        == truth(SCENES, lambda scene: scene.below.split(";")[-1].removesuffix("@kernel"))


def test_the_key_selects(fleet):
    assert selves(fleet, "symbol", match='wait="lock"') == {"pay": 3 * MS, "next_job": 2048 * MS}
    assert selves(fleet, "wait", match='wait=~"lock|disk"', focus="^pay$") == {"lock": 3 * MS}
    assert fleet.get("labels/wait/values").json()["values"] \
        == sorted({scene.wait for scene in SCENES})
    for step in "1h", "1d":
        query = {"event": "offcpu-time", "step": step, "match": 'wait="lock"', "idle": 0}
        points = fleet.get("timeline", **query).json()["points"]
        assert sum(point["period"] for point in points) == 3 * MS


def test_cpu_samples_are_no_waits_whatever_their_stack(fleet):
    assert selves(fleet, "wait,symbol", "wall-time", idle=0) \
        == {("", "__schedule"): CPU_NS, **truth(BUSY, lambda scene: (scene.wait, scene.function))}
    assert selves(fleet, "symbol", "wall-time", focus="^pay$") \
        == {"__schedule": CPU_NS, "pay": 7 * MS}


@pytest.mark.parametrize("event", ["offcpu-time", "wall-time"])
@pytest.mark.parametrize("direction", ["callees", "callers"])
def test_the_trees_table_is_the_report(shop, event, direction):
    tree = shop.get("tree", event=event, direction=direction, by="none").json()
    rows = shop.report(event=event, by="dso,symbol", limit=0)["rows"]
    assert {frame["name"]: (frame["self"], frame["total"]) for frame in tree["frames"]} \
        == {row["symbol"]: (row["self"], row["total"]) for row in rows}
    roots = {tree["frames"][frame]["name"] for depth, frame, *_ in tree["nodes"] if depth == 0}
    assert roots == ({"main"} if direction == "callees"
                     else {row["symbol"] for row in rows if row["self"]})


def names_of(scene, hidden=frozenset()):
    names = (frame.partition("@")[0] for frame in scene.stack.split(";"))
    return tuple(name for name in names if name not in hidden)


def test_flame_graphs_lack_only_the_scheduler_and_stacks_stay_whole(shop):
    def stacks(**query):
        tree = shop.get("tree", event="offcpu-time", by="wait", **query).json()
        found, path = Counter(), []
        for depth, frame, _, period in tree["nodes"]:
            path[depth:] = [tree["frames"][frame]["name"]]
            found[tuple(path)] += period
        return +found

    assert stacks() == truth(SCENES, lambda scene: (scene.wait, *names_of(scene, SCHEDULER)))
    assert stacks(leaf=1) == truth(SCENES, lambda scene: (scene.wait, *names_of(scene)))
    graph = shop.get("export/flamegraph.svg", event="offcpu-time").text
    assert "ep_poll" in graph and "__schedule" not in graph
    folded = shop.get("export/folded", event="offcpu-time", weight="period", idle=0).text
    assert {tuple(line.split()[0].split(";")): int(line.split()[1])
            for line in folded.splitlines()} \
        == truth(BUSY, lambda scene: ("shop", *names_of(scene)))


def test_a_diff_compares_the_programs_functions(shop):
    rows = shop.get("diff", event="offcpu-time", by="wait,symbol", match='wait="disk"',
                    base_match='wait="pipe"').json()["rows"]
    assert {(row["wait"], row["symbol"], row["self"], row["base_self"])
            for row in rows if row["self"] or row["base_self"]} \
        == {("disk", "save", 8 * MS, 0), ("pipe", "log", 0, 32 * MS)}


def test_stock_perf_reads_the_selected_waits(shop, lab):
    download = Download(lab, shop, event="offcpu-time", match='wait="lock"', idle=0)
    assert download.read("script", "-F", "period", "-G").split() == [str(MS), str(2 * MS)]


def test_grafana_selects_and_groups_by_the_key(shop, lab):
    querier = Querier(shop, compile_messages(lab))
    kind = "offcpu-time:waiting:nanoseconds:waiting:nanoseconds"
    answer = querier.call("SelectSeries", profile_typeID=kind, group_by=["wait"], step=1)
    assert {series.labels[0].value: round(sum(point.value for point in series.points))
            for series in answer.series} == truth(SCENES, lambda scene: scene.wait)
    graph = querier.call("SelectMergeStacktraces", profile_typeID=kind,
                         label_selector='{wait="disk"}').flamegraph
    assert {stack[-1]: own for stack, own in stacks_of(graph).items() if own} \
        == {"io_schedule": 8 * MS}


def test_the_client_hints_at_idle_waits(shop, processes):
    def report(*flags):
        return processes.run([CLIENT, "report", "--collector", shop.url, "-e", "offcpu-time",
                              "--by", "symbol", "-n", 1, *flags]).stdout

    assert "# Idle: 75.0% of this is threads that wait for work; --no-idle" in report()
    assert report("--no-idle").split()[-1] == "next_job"
    assert report("--leaf").split()[-1] == "__schedule"
    assert "Idle" not in report("--no-idle") + report("--match", 'wait!~"poll|lock"')
    assert "all idle waits" in report("--no-idle", "--from", waits.at(7 * SECOND))


def test_a_label_called_wait_keeps_its_meaning(collector):
    stream_of("old", labels={"wait": "long"}).send(collector)
    stream_of().send(collector)
    for _ in range(2):
        assert selves(collector, "wait", idle=0) \
            == truth(BUSY, lambda scene: scene.wait) + truth(BUSY, lambda scene: "long")
        assert selves(collector, "host", match='wait="long"') == truth(SCENES, lambda _: "old")
        collector.compact()


def test_a_warning_says_that_the_kernels_names_are_missing(collector):
    stream = stream_of()
    for number in range(stream.count):
        stream.send_chunk(collector, number)
    answer = collector.report(event="offcpu-time", by="wait")
    assert {row["wait"] for row in answer["rows"]} == {"other", "runqueue", "throttled"}
    assert ["names of kernel functions" in warning for warning in answer["warnings"]] == [True]
    assert not collector.report(event="offcpu-time", by="symbol").get("warnings")
    stream.send(collector, [])
    assert not collector.report(event="offcpu-time", by="wait").get("warnings")


def test_a_wait_whose_stack_was_missed_gives_no_advice_on_rights(collector):
    stream = WaitStream(seconds=1)
    stream.wait(stream.thread("shop", 10), MS, 2 * MS, "main")
    stream.send(collector)
    answer = collector.report(event="offcpu-time", by="wait")
    assert [row["wait"] for row in answer["rows"]] == ["other"] and not answer.get("warnings")
