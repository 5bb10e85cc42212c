"""The calls of Grafana's Pyroscope data source, on recordings whose every sample is known."""

import json
import random
from collections import Counter, namedtuple

import pytest
from google.protobuf import json_format

from harness import crafted, workload
from harness.chunks import Stream, send_noise
from harness.pods import cgroup_of, pod, samples_in
from harness.pyroscope import Querier, body_of, compile_messages, stacks_of

START_MS = 1_893_506_400_000
CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"
SWITCHES = "sched|sched_switch:events:count:events:count"
NAMES = ["f0", "f1", "f2", "ns::g<\"é\">;"]
COMMS = ["one", "two", "three"]
BASE = 0x400000
METHODS = ["ProfileTypes", "LabelNames", "LabelValues", "SelectSeries", "SelectMergeStacktraces",
           "Series", "GetProfileStats", "Diff"]

Sample = namedtuple("Sample", "host env ms type comm stack period")


def random_samples(host, env, first_ms, count):
    """One a millisecond. The command three runs only at first."""
    rng = random.Random(host)
    return [Sample(host, env, first_ms + i, rng.choice([CPU, CPU, SWITCHES]),
                   rng.choice(COMMS[:3 if i < 100 else 2]),
                   tuple(rng.choices(NAMES, k=rng.randint(1, 5))), rng.randint(1, 1000))
            for i in range(count)]


HOSTS = [random_samples("alpha", "prod", START_MS, 600),
         random_samples("beta", "test", START_MS + 250, 300),
         random_samples("gamma", "", START_MS + 1000, 200)]
ALL = sum(HOSTS, [])


@pytest.fixture(scope="module")
def messages(module_lab):
    return compile_messages(module_lab)


@pytest.fixture(scope="module", params=["packs", "segments"])
def fleet(module_lab, messages, request):
    collector = module_lab.collector()
    module = crafted.build_id("program")
    functions = {0x1000 + 0x100 * i: name for i, name in enumerate(NAMES)}
    collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, functions))
    for samples in HOSTS:
        recording = crafted.Recording(crafted.Event(), crafted.Event("sched:sched_switch", id=2),
                                      step_ns=1_000_000)
        for pid, comm in enumerate(COMMS, 1):
            recording.comm(pid, comm)
            recording.mmap(pid, BASE, "/bin/program", module)
        for sample in samples:
            addresses = [BASE + 0x1010 + 0x100 * NAMES.index(name) for name in sample.stack[::-1]]
            recording.sample(COMMS.index(sample.comm) + 1, addresses, period=sample.period,
                             event=sample.type == SWITCHES)
        first = samples[0]
        module_lab.agent(first.host).import_file(
            recording.write(module_lab.directory / "perf.data"), "--at", f"{first.ms / 1000:.3f}",
            *(["--label", f"env={first.env}"] if first.env else []), to=collector)
    if request.param == "segments":
        collector.compact()
    return Querier(collector, messages)


def refusal(answer):
    error = json.loads(body_of(answer))
    assert answer.headers["Content-Type"] == "application/json"
    return answer.status, error["code"], error["message"]


def test_profile_types(fleet):
    types = fleet.call("ProfileTypes").profile_types
    assert [kind.ID for kind in types] == [CPU, SWITCHES]
    for kind in types:
        assert kind.ID.split(":") == [kind.name, kind.sample_type, kind.sample_unit,
                                      kind.period_type, kind.period_unit]
    assert fleet.call("ProfileTypes", start=START_MS, end=START_MS + 5).profile_types == types
    assert not fleet.call("ProfileTypes", start=1, end=START_MS - 1000).profile_types


def test_every_event_has_a_type_that_selects_it(collector, messages):
    querier = Querier(collector, messages)
    assert not querier.call("ProfileTypes").profile_types
    events = ["cpu-clock", "cpu-clock:u", "process_cpu", "offcpu-time", "cycles:pp", "a:b", "a|b",
              "a%7Cb", 'cpu/event=0x3c,name="x"/']
    for count, event in enumerate(events, 1):
        Stream(event=event).send(collector, 0, samples=count)
    units = {}
    for kind in querier.call("ProfileTypes").profile_types:
        graph = querier.call("SelectMergeStacktraces", profile_typeID=kind.ID).flamegraph
        if kind.name == "wall-time":  # of the three streams with a clock or waits
            assert (graph.total, kind.sample_unit) == (7000, "nanoseconds")
            continue
        units[graph.total // 1000] = kind.ID.split(":")[2]
        assert querier.call("LabelValues", name="host",
                            matchers=[f'{{__profile_type__="{kind.ID}"}}']).names == ["alpha"]
    assert units == {count: "nanoseconds" if count in (1, 2, 4) else "count"
                     for count in range(1, len(events) + 1)}


def test_labels_as_the_query_editor_asks_for_them(fleet):
    def names(selector):
        return set(fleet.call("LabelNames", matchers=[selector]).names)

    def values(name, selector="{}", **span):
        return fleet.call("LabelValues", name=name, matchers=[selector], **span).names

    for selector in ["", "{}", '{__profile_type__=""}', f'{{__profile_type__="{CPU}"}}']:
        assert {"env", "host", "comm", "pid"} <= names(selector)
        assert values("env", selector) == ["prod", "test"]
    assert "env" not in names('{host="gamma"}')
    assert values("host", f'{{__profile_type__="{SWITCHES}",env="test"}}') == ["beta"]
    assert values("host", '{__profile_type__="cycles:cycles:count:cycles:count"}') == []
    assert values("host", start=START_MS + 900, end=START_MS + 2000) == ["gamma"]
    assert values("comm") == sorted(COMMS)
    assert values("comm", start=START_MS + 400, end=START_MS + 600) == ["one", "two"]
    assert values("nothing") == []


@pytest.mark.parametrize("kind, selector, first, past, takes", [
    (CPU, "{}", -5000, 5000, lambda s: True),
    (SWITCHES, "", 77, 1033, lambda s: True),
    (CPU, '{env!="prod", comm=~"t.*"}', 0, 2000, lambda s: s.env != "prod" and s.comm != "one"),
])
def test_flame_graphs_and_series_are_exact(fleet, kind, selector, first, past, takes):
    scope = {"profile_typeID": kind, "label_selector": selector, "start": START_MS + first,
             "end": START_MS + past}
    taken = [s for s in ALL if s.type == kind and first <= s.ms - START_MS < past and takes(s)]
    stacks = Counter()
    for sample in taken:
        stacks[sample.comm, *sample.stack] += sample.period
    for limit in [{}, {"max_nodes": -1}]:
        graph = fleet.call("SelectMergeStacktraces", **scope, **limit).flamegraph
        assert stacks_of(graph) == stacks

    for keys, step_ms in [([], 15_000), (["host"], 15_000), (["env", "comm"], 70), ([], 1)]:
        expected = Counter()
        for sample in taken:
            labels = tuple((key, getattr(sample, key)) for key in keys if getattr(sample, key))
            expected[labels, sample.ms - (sample.ms - scope["start"]) % step_ms] += sample.period
        times = [time for _, time in expected]
        found = Counter()
        for series in fleet.call("SelectSeries", **scope, group_by=keys, step=step_ms / 1000,
                                 exemplar_type=1).series:
            assert [point.timestamp for point in series.points] == list(
                range(min(times), max(times) + 1, step_ms))
            labels = tuple((label.name, label.value) for label in series.labels)
            found.update({(labels, point.timestamp): point.value for point in series.points})
        assert +found == expected


def test_limits_keep_the_heaviest(fleet):
    series = fleet.call("SelectSeries", profile_typeID=CPU, group_by=["host"], step=1,
                        limit=2).series
    assert [one.labels[0].value for one in series] == ["alpha", "beta"]

    whole = stacks_of(fleet.call("SelectMergeStacktraces", profile_typeID=CPU).flamegraph)
    graph = fleet.call("SelectMergeStacktraces", profile_typeID=CPU, max_nodes=12).flamegraph
    pruned = stacks_of(graph)
    assert sum(graph.names[name] not in ("total", "other")
               for level in graph.levels for name in level.values[3::4]) == 12
    assert sum(pruned.values()) == sum(whole.values())
    kept = {path: own for path, own in pruned.items() if path[-1] != "other"}
    assert kept and all(own == whole[path] for path, own in kept.items())


def test_no_data_is_an_empty_answer(fleet):
    for scope in [{"label_selector": '{comm="none"}'}, {"start": 1, "end": 2},
                  {"start": 2**63 - 1, "end": 2**63 - 1}, {"start": -2**63, "end": -1},
                  {"profile_typeID": "memory:inuse_space:bytes:space:bytes"}]:
        scope = {"profile_typeID": CPU, **scope}
        assert not fleet.call("SelectMergeStacktraces", **scope).HasField("flamegraph")
        assert not fleet.call("SelectSeries", **scope, step=1e9).series


def test_a_real_recording_agrees_with_the_report(collector, agent, messages):
    agent.record("-e", "cpu-clock", "-F", 999, to=collector, command=workload("split", 0.2))
    querier = Querier(collector, messages)
    kind, = querier.call("ProfileTypes").profile_types
    leaves = Counter()
    graph = querier.call("SelectMergeStacktraces", profile_typeID=kind.ID).flamegraph
    for path, own in stacks_of(graph).items():
        leaves[path[-1]] += own
    assert leaves == +Counter({row["symbol"]: row["self"]
                               for row in collector.report(by="symbol")["rows"]})
    assert leaves["heavy_work"] > leaves["light_work"] > 0


def test_names_that_are_not_utf8_are_repaired(collector, agent, messages, tmp_path):
    recording = crafted.Recording()
    recording.comm(1, "badX")
    recording.mmap(1, BASE, "/bin/\udcff")
    recording.sample(1, [BASE + 16])
    path = recording.write(tmp_path / "perf.data")
    path.write_bytes(path.read_bytes().replace(b"badX", b"bad\xff"))
    agent.import_file(path, to=collector)
    querier = Querier(collector, messages)
    assert stacks_of(querier.call("SelectMergeStacktraces", profile_typeID=CPU).flamegraph) == {
        ("bad\ufffd", "\ufffd+0x10"): 1000}
    assert querier.call("LabelValues", name="comm").names == ["bad\ufffd"]
    series, = querier.call("SelectSeries", profile_typeID=CPU, group_by=["comm"], step=1).series
    assert series.labels[0].value == "bad\ufffd"


def test_damage_is_named(collector, messages):
    Stream().send(collector, 0)
    pack, = collector.objects("packs")
    pack.write_bytes(pack.read_bytes()[:-1])
    collector.restart()  # which empties any cache
    for method, fields in [("LabelValues", {"name": "comm"}),
                           ("SelectSeries", {"profile_typeID": CPU, "step": 1}),
                           ("SelectMergeStacktraces", {"profile_typeID": CPU})]:
        answer = Querier(collector, messages).send(method, **fields)
        assert pack.name in answer.headers["Perfleet-Warning"]


def test_errors_have_the_form_of_the_connect_protocol(collector, messages):
    querier = Querier(collector, messages)
    for number in range(11):
        stream = Stream(f"host-{number}")
        stream.send(collector, 0)
        stream.send(collector, 100)

    def series(**fields):
        return querier.send("SelectSeries", **{"profile_typeID": CPU, "step": 1, **fields})

    invalid, exhausted = "invalid_argument", "resource_exhausted"
    for answer, status, code, words in [
        (series(profile_typeID="cpu-clock"), 400, invalid, "no profile type"),
        (series(label_selector="{a=b}"), 400, invalid, "a value in quotes"),
        (series(label_selector='{__profile_type__=~".*"}'), 400, invalid, "operator"),
        (series(label_selector=f'{{__profile_type__="{SWITCHES}"}}'), 400, invalid, "two"),
        (series(start=2, end=1), 400, invalid, "later than"),
        (series(step=0), 400, invalid, "step"),
        (series(step=float("nan")), 400, invalid, "step"),
        (series(aggregation=1), 400, invalid, "only sums"),
        (series(group_by=["a"] * 17), 422, exhausted, "16"),
        (series(start=1, end=START_MS), 422, exhausted, "200000"),
        (series(group_by=["host"], step=0.001), 422, exhausted, "limit on series"),
        (series(label_selector='a="",' * 65), 422, exhausted, "64 matchers"),
        (series(label_selector=" " * 70_000), 413, exhausted, "65536"),
        (querier.send("SelectMergeStacktraces", profile_typeID=CPU, profile_id_selector=["1"]),
         400, invalid, "profile id"),
        (querier.post("SelectSeries", b"\x0a\x7f"), 400, invalid, "protobuf"),
        (querier.post("ProfileTypes", b"{}", Content_Type="text/plain"), 415, invalid, "proto"),
        *((querier.post("Diff", body, Content_Type="application/json"), 400, invalid, words)
          for body, words in [(b"", "no JSON"), (b"[]", "no JSON object"), (b"{}", "a left and"),
                              (b'{"left": {"newFilter": "x"}}', "newFilter"),
                              (b'{"left": {"start": "soon"}}', "value of start"),
                              (b'{"left": {"maxNodes": 1, "max_nodes": 2}}', "twice")]),
        (querier.post("ProfileTypes", Content_Encoding="gzip"), 501, "unimplemented", "compress"),
        (querier.post("SelectMergeSpanProfile"), 501, "unimplemented", "SelectSeries"),
        (querier.post("ProfileTypes", Host="evil.example"), 403, "permission_denied", "Host"),
    ]:
        assert refusal(answer)[:2] == (status, code) and words in refusal(answer)[2]


def label_sets(answer):
    return [{label.name: label.value for label in each.labels} for each in answer.labels_set]


def test_json_answers_as_protobuf_does(fleet):
    scope = {"profile_typeID": CPU, "label_selector": '{env="prod"}', "start": START_MS,
             "end": START_MS + 500}
    for method, fields in [
            ("ProfileTypes", {}), ("GetProfileStats", {}), ("LabelNames", {"matchers": ["{}"]}),
            ("LabelValues", {"name": "comm"}), ("Series", {"label_names": ["env"]}),
            ("SelectSeries", {**scope, "group_by": ["comm"], "step": 0.1, "limit": 2}),
            ("SelectMergeStacktraces", {**scope, "max_nodes": 9}),
            ("Diff", {"left": scope, "right": {"profile_typeID": CPU}})]:
        answer = fleet.call(method, **fields)
        request = json_format.MessageToDict(fleet.messages[f"{method}Request"](**fields))
        assert answer.ByteSize() and fleet.call_in_json(method, **request) == answer


def test_drilldown_finds_the_services_and_their_types(fleet):
    stats = fleet.call_in_json("GetProfileStats")
    assert stats.data_ingested
    assert stats.oldest_profile_time == START_MS - 2 * len(COMMS)  # their first records
    assert stats.newest_profile_time == ALL[-1].ms
    for first, comms in (0, COMMS), (400, COMMS[:2]):
        found = label_sets(fleet.call_in_json(
            "Series", start=START_MS + first, end=START_MS + 600, matchers=[],
            labelNames=["service_name", "__profile_type__"]))
        assert found == [{"service_name": comm, "__profile_type__": kind}
                         for kind in (CPU, SWITCHES) for comm in sorted(comms)]
    assert label_sets(fleet.call("Series", label_names=["env"], matchers=['{host!="beta"}'])) == \
        [{}, {"env": "prod"}]


def test_service_name_is_the_service_unless_a_host_has_that_label(collector, messages):
    cart = pod("shop", "cart-1", workload="cart", labels={"track": "stable"})
    for count, labels in enumerate([{}, {"service": "api"},
                                    {"service": "api", "service_name": "old"}], 1):
        Stream(f"node-{count}", labels=labels).send(
            collector, 0, pods=[cart], **samples_in(0, {cgroup_of(cart): count}))
    querier = Querier(collector, messages)
    for _ in "packs", "segments":
        series = querier.call("SelectSeries", profile_typeID=CPU, group_by=["service_name"],
                              step=60)
        assert {each.labels[0].value: each.points[0].value for each in series.series} == \
            {"cart": 1000, "api": 2000, "old": 3000}
        for count, name in enumerate(["cart", "api", "old"], 1):
            matchers = [f'{{__profile_type__="{CPU}", service_name="{name}"}}']
            assert querier.call_in_json("LabelValues", name="host", matchers=matchers).names == \
                [f"node-{count}"]
            assert {"service_name", "namespace", "pod_label_track"} <= \
                set(querier.call_in_json("LabelNames", matchers=matchers).names)
        collector.compact()


def sides_of(graph):
    """Each side's selfs by stack. A bar's parent is the one that spans it on both sides."""
    stacks, above = [{}, {}], [((0, 0), (graph.leftTicks, graph.rightTicks), ())]
    assert graph.levels[0].values == [0, graph.leftTicks, 0, 0, graph.rightTicks, 0, 0]
    for level in graph.levels[1:]:
        bars, ends = [], (0, 0)
        for *sides, name in zip(*[iter(level.values)] * 7, strict=True):
            starts = ends[0] + sides[0], ends[1] + sides[3]
            ends = starts[0] + sides[1], starts[1] + sides[4]
            parent, = [path for first, past, path in above
                       if all(first[i] <= starts[i] and ends[i] <= past[i] for i in (0, 1))]
            bars.append((starts, ends, (*parent, graph.names[name])))
            for side, own in zip(stacks, sides[2::3]):
                side.update({bars[-1][2]: own} if own else {})
        above = bars
    return stacks


def test_a_diff_has_both_sides_in_one_graph(fleet):
    def diff(**limit):
        return fleet.call("Diff", **{
            side: {"profile_typeID": CPU, "label_selector": f'{{host="{host}"}}', **limit}
            for side, host in [("left", "alpha"), ("right", "gamma")]}).flamegraph

    truth = [Counter(), Counter()]
    for side, samples in zip(truth, HOSTS[::2]):
        for sample in (sample for sample in samples if sample.type == CPU):
            side[sample.comm, *sample.stack] += sample.period
    assert sides_of(diff()) == truth
    pruned = diff(max_nodes=40)
    assert sum(name > 1 for level in pruned.levels for name in level.values[6::7]) == 40
    for found, whole in zip(sides_of(pruned), truth):
        assert sum(found.values()) == sum(whole.values())
        assert all(own == whole[path] for path, own in found.items() if path[-1] != "other")


def test_calls_need_a_read_token(lab, messages, tmp_path):
    (tmp_path / "tokens").write_text("read reader\ningest writer\n")
    querier = Querier(lab.collector("--tokens", tmp_path / "tokens"), messages)
    for method in METHODS:
        assert refusal(querier.post(method))[:2] == (401, "unauthenticated")
        assert refusal(querier.post(method, Authorization="Bearer writer"))[:2] == (
            403, "permission_denied")
    assert querier.post("ProfileTypes", Authorization="Basic Z3JhZmFuYTpyZWFkZXI=").status == 200


def test_damaged_requests_are_answered(collector, messages):
    send_noise(collector, Stream(), 0, samples=20)
    querier = Querier(collector, messages)
    good = messages["SelectSeriesRequest"](
        profile_typeID=CPU, label_selector='{host=~"a.*"}', start=1_699_999_999_000,
        end=1_700_000_009_000, group_by=["pid"], step=0.5, limit=3).SerializeToString()
    rng = random.Random(1)
    statuses = Counter()
    for _ in range(400):
        body = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            body[rng.randrange(len(body))] = rng.randrange(256)
        statuses[querier.post(rng.choice([*METHODS, *["SelectSeries"] * 5]), body).status] += 1
    assert {200, 400} <= set(statuses) <= {200, 400, 422}
