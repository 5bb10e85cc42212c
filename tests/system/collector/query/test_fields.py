"""A tracepoint's fields as keys and weights, and the key waker."""

import re
import struct
import sys
from collections import Counter

import pytest

from harness import crafted, machine, sums, waits
from harness.crafted import CALLCHAIN, PERIOD, RAW, Event, Recording
from harness.programs import CLIENT
from harness.pyroscope import Querier, compile_messages
from harness.viewers import Pprof

EVENT = "disk:write"
MODULE = crafted.build_id("fields")
SMALL, LARGE = 0x401010, 0x401110
PRINT = ('"dev %d,%d bytes=%ld state=%s%s id=%x name=%s", (unsigned int)(REC->dev >> 20), '
         'REC->dev & ((1U << 20) - 1), REC->bytes, REC->state & 3 ? __print_flags(REC->state & 3, '
         '"|", { 1, "S" }, { (1 << 1), "D" }) : "R", REC->state & 4 ? "+" : "", REC->id, '
         '__get_str(name)')


def format_of(*fields, print_fmt=PRINT):
    """Each field is its declaration, offset, size and sign."""
    lines = ["\tfield:%s;\toffset:%d;\tsize:%d;\tsigned:%d;\n" % field for field in fields]
    return f"format:\n{''.join(lines)}\nprint fmt: {print_fmt}\n"


def new_host(size, state, name, id):
    return struct.pack("<8xIIqqI", 8 << 20 | 16, id, size, state, len(name) + 1 << 16 | 36) + name


def old_host(size, state, name, id):
    return struct.pack("<8xIBxhII", len(name) + 1 << 16 | 12, state, size, id, 8 << 20) + name


HOSTS = {
    "new": (new_host, 1, 7, format_of(
        ("dev_t dev", 8, 4, 0), ("u32 id", 12, 4, 0), ("long bytes", 16, 8, 1),
        ("long state", 24, 8, 1), ("__data_loc char[] name", 32, 4, 0))),
    # It samples one hit in 10.
    "old": (old_host, 10, 9, format_of(
        ("__rel_loc char[] name", 8, 4, 0), ("u8 state", 12, 1, 0), ("short bytes", 14, 2, 1),
        ("u32 id", 16, 4, 0), ("dev_t dev", 20, 4, 0), ("u16 halves[2]", 16, 4, 0))),
}
WRITES = [(SMALL, 100, 0, b"log", 10), (SMALL, 100, 1, b"log", 16), (LARGE, 5000, 3, b"a\xff", 16),
          (LARGE, -2, 4, b"log", 16)]


def send(lab, collector, recording, host, *args):
    file = recording.write(lab.new_directory("recording") / "perf.data")
    lab.agent(host).import_file(file, *args, to=collector)


def record_writes(host):
    pack, period, config, text = HOSTS[host]
    recording = Recording(Event(),
                          Event(EVENT, 2, period, CALLCHAIN | PERIOD | RAW, 2, config, text))
    recording.comm(7, "writer")
    recording.mmap(7, 0x400000, "/bin/writer", MODULE)
    recording.sample(7, [SMALL])
    for address, *values in WRITES:
        recording.sample(7, [address], event=1, raw=pack(*values) + b"\0")
    return recording


@pytest.fixture(scope="module", params=["packs", "segments"])
def fleet(module_lab, request):
    collector = module_lab.collector()
    for host in HOSTS:
        send(module_lab, collector, record_writes(host), host)
    collector.put(f"symbols/{MODULE.hex()}",
                  crafted.symbol_file(MODULE, {0x1000: "small", 0x1100: "large"}), status=200)
    if request.param == "segments":
        collector.compact()
    return collector


def test_each_host_is_read_by_its_own_format(fleet):
    assert fleet.samples_by("field_bytes") == {"100": 4, "5000": 2, "-2": 2}
    assert fleet.samples_by("field_state") == {"R": 2, "S": 2, "S|D": 2, "R+": 2}
    assert fleet.samples_by("field_name") == {"log": 6, "a\ufffd": 2}
    assert fleet.samples_by("field_dev") == {"8,16": 4, "8,0": 4}
    assert fleet.samples_by("field_halves") == {"": 4, "10 0": 1, "16 0": 3}
    tree = fleet.get("tree", by="field_name").json()
    assert {f["name"] for f in tree["frames"] if f.get("key") == "field_name"} == {"log", "a\ufffd"}


@pytest.mark.parametrize("match, samples", [
    ('field_state="S"', 2), ('field_state="1"', 2), ('field_state="0x3"', 2),
    ('field_state!="0"', 6), ('field_state!="R"', 6), ('field_state=~"S.*|4"', 6),
    ('field_state!~"S.*|4"', 2), ('field_bytes="-2"', 2), ('field_name="log",field_id="a"', 2),
    ('field_halves=""', 4), ('field_halves!=""', 4),
    # id is printed in hexadecimal without 0x, so "10" is 16 alone.
    ('field_id="10"', 6), ('field_id="0x10"', 6), ('field_id="0xA"', 2)])
def test_a_matcher_takes_the_printed_form_and_the_number(fleet, match, samples):
    assert fleet.report(match=match)["samples"] == samples


def test_a_download_has_the_matching_samples(fleet, perf, tmp_path):
    file = fleet.download(tmp_path / "perf.data", match='field_bytes="5000"')
    assert [sample.event for sample in perf.script(file, quiet=False)] == [EVENT] * 2


def test_labels_lists_fields_and_their_values(fleet):
    def fields(**query):
        return [name for name in fleet.get("labels", **query).json()["labels"] if "field" in name]

    assert fields() == [f"field_{name}" for name in "bytes dev halves id name state".split()]
    assert "field_halves" not in fields(host="new")
    assert fields(event="cpu-clock") == []
    assert fleet.get("labels/field_bytes/values").json()["values"] == ["-2", "100", "5000"]


def test_a_field_that_the_event_lacks_is_named_with_those_that_it_has(fleet):
    for query in ({"by": "field_size"}, {"match": 'field_size!="1"'}):
        assert fleet.report(event=EVENT, host="new", **query)["warnings"][0] == (
            f"'{EVENT}' has no field_size: the fields are field_dev, field_id, field_bytes, "
            "field_state, field_name")
    assert "field_bytes" in fleet.get("report", 400, event=EVENT, weight="field_size").error
    assert "belong to tracepoints" in fleet.report(event="cpu-clock", by="field_id")["warnings"][0]
    assert "field_bytes" in fleet.get("export/perf.data",
                                      match='field_size="1"').headers["Perfleet-Warning"]
    assert not [text for text in fleet.report(by="field_halves").get("warnings", [])
                if "field" in text]


def test_every_route_sums_the_weight(fleet, lab):
    def get(route, **query):
        return fleet.get(route, weight="field_bytes", **query)

    small, large = 200 * 11, 5000 * 11
    report = get("report", by="symbol").json()
    assert [(row["symbol"], row["self"]) for row in report["rows"]] == [("large", large),
                                                                        ("small", small)]
    assert (report["weight"], report["samples"]) == ("field_bytes", 8)
    assert [text for text in report["warnings"] if "negative or absent in 2 of the" in text]
    assert get("tree").json()["period"] == small + large
    assert sum(point["period"] for point in get("timeline").json()["points"]) == small + large
    assert [host["period"] for host in get("timeline/hosts").json()["hosts"]] == [5200, 52000]
    diff = get("diff", host="new", base_host="old").json()
    assert (diff["period"], diff["base"]["period"]) == (5200, 52000)
    assert sorted(get("export/folded").text.splitlines()) == [f"writer;large {large}",
                                                              f"writer;small {small}"]
    assert f"large (4 samples, field_bytes {large}," in get("export/flamegraph.svg").text
    tables = [thread["samples"] for thread in get("export/firefox.json").json()["threads"]]
    assert {table["weightType"] for table in tables} == {"bytes"}
    assert sum(sum(table["weight"]) for table in tables) == small + large
    text = lab.processes.run([CLIENT, "report", "--collector", fleet.url, "--weight=field_bytes"])
    assert f"# Sum of field_bytes: {small + large}\n" in text.stdout
    # The weights have not changed what other queries share.
    assert fleet.report(event=EVENT)["period"] == 44


def test_pprof_names_the_weight(fleet, tmp_path):
    profile = Pprof(fleet.download(tmp_path / "profile", "export/pprof", weight="field_bytes"))
    assert "field_bytes/bytes" in profile.measures
    assert sum(sample.values[1] for sample in profile.samples) == 5200 * 11


def test_a_weight_is_refused_where_it_means_nothing(fleet):
    assert "no number, but a string" in fleet.get("report", 400, weight="field_name").error
    assert "neither period nor a field" in fleet.get("report", 400, weight="bytes").error
    assert "weight" in fleet.get("export/perf.data", 400, weight="field_bytes").error


@pytest.mark.parametrize("compact", [False, True])
def test_an_address_in_the_kernel_is_its_function_on_every_host(lab, collector, compact):
    text = format_of(("void * at", 8, 8, 0), print_fmt='"at=%pS", REC->at')
    for host, start in ("one", 0xffffffff81000000), ("two", 0xffffffff9a000000):
        recording = Recording(Event(EVENT, 1, 1, RAW, 2, 1, text))
        recording.kernel(start, MODULE)
        for address in start + 0x1024, 0x400000:
            recording.sample(7, kernel=[start + 0x1000], raw=struct.pack("<8xQ", address))
        send(lab, collector, recording, host)
    collector.put(f"symbols/{MODULE.hex()}", crafted.symbol_file(MODULE, {0x1000: "tcp_drop"}),
                  status=200)
    if compact:
        collector.compact()
    assert collector.samples_by("field_at") == {"tcp_drop+0x24": 2, "0x400000": 2}


def record_numbers(numbers, period=1):
    text = format_of(("u64 n", 8, 8, 0), print_fmt='"%llu", REC->n')
    recording = Recording(Event(EVENT, 1, 1, PERIOD | RAW, 2, 1, text))
    for number in numbers:
        recording.sample(7, [SMALL], period=period, raw=struct.pack("<8xQ", number))
    return recording


def test_weights_do_not_overflow_or_take_a_period_for_a_count(lab, collector):
    send(lab, collector, record_numbers([3, 2**64 - 1], period=1000), "runtime")
    send(lab, collector, record_numbers([2**62] * 4), "huge")
    assert collector.report(host="runtime", weight="field_n")["period"] == 3
    assert "more than 2^56" in collector.get("report", None, weight="field_n").error


def test_many_values_stay_within_the_budget(lab):
    collector = lab.collector("--memory", "32M")
    send(lab, collector, record_numbers(range(100_000)), "many")
    assert "memory" in collector.get("report", None, by="field_n").error
    assert collector.samples_by("field_n", match='field_n="99777"') == {"99777": 1}


def test_a_label_keeps_its_meaning(lab, collector):
    send(lab, collector, record_writes("new"), "new")
    send(lab, collector, record_writes("old"), "old", "--label", "field_name=east",
         "--label", "waker=alice")
    assert collector.samples_by("field_name", event=EVENT) == {"log": 3, "a\ufffd": 1, "east": 4}
    assert collector.samples_by("host", event=EVENT, match='field_name="log"') == {"new": 3}
    assert collector.samples_by("host", event="cpu-clock", match='field_name="east"') == {"old": 1}
    assert collector.samples_by("waker", event=EVENT) == {"": 4, "alice": 4}


def test_a_label_is_still_found_where_only_sums_remain(collector):
    names = "field_x", "waker", "wait"
    for host, labels in ("one", dict.fromkeys(names, "east")), ("two", {}):
        stream = waits.WaitStream(host, seconds=1, labels=labels)
        thread = stream.thread("worker", 10)
        stream.run(thread, 0, 30 * waits.MS, "main")
        stream.wait(thread, 100 * waits.MS, 200 * waits.MS, "main;" + waits.LOCK)
        stream.send(collector)
    sums.keep_only_sums(collector)
    for name in names:
        for event in "", waits.CLOCK:
            assert collector.samples_by(name, event=event) == {"east": 3, "": 3}
            assert collector.samples_by("host", event=event, match=f'{name}="east"') == {"one": 3}
            assert collector.samples_by("host", event=event, match=f'{name}!="east"') == {"two": 3}
        assert collector.samples_by(name, event=waits.WAITS, host="one") == {"east": 1}
        assert collector.get(f"labels/{name}/values").json()["values"] == ["east"]
        assert [host["name"] for host in
                collector.get("hosts", match=f'{name}="east"').json()["hosts"]] == ["one"]


def test_grafana_selects_and_groups_by_a_field(fleet, module_lab):
    querier = Querier(fleet, compile_messages(module_lab))
    scope = {"profile_typeID": "disk|write:events:count:events:count",
             "label_selector": '{field_name="log"}'}
    answer = querier.call("SelectSeries", **scope, group_by=["field_state"], step=3600)
    assert {series.labels[0].value: sum(point.value for point in series.points)
            for series in answer.series} == {"R": 11, "S": 11, "R+": 11}
    assert querier.call("SelectMergeStacktraces", **scope).flamegraph.total == 33
    assert "field_state" in querier.call("LabelNames").names
    assert querier.call("LabelValues", name="field_bytes").names == ["-2", "100", "5000"]


@pytest.mark.parametrize("compact", [False, True])
def test_waker_is_who_ended_a_wait(collector, compact):
    stream = waits.WaitStream(seconds=1)
    worker, flusher = stream.thread("worker", 10), stream.thread("flusher", 20)
    stream.wait(worker, 100 * waits.MS, 300 * waits.MS, "main;" + waits.LOCK, waker=flusher)
    stream.wait(worker, 400 * waits.MS, 450 * waits.MS, "main;" + waits.TIMER)
    stream.wait(flusher, 500 * waits.MS, 600 * waits.MS, "main;" + waits.LOCK, waker=worker)
    stream.send(collector)
    if compact:
        collector.compact()
    rows = collector.report(event=waits.WAITS, by="waker")["rows"]
    assert {row["waker"]: row["self"] // waits.MS for row in rows} == {
        "flusher": 200, "worker": 100, "": 50}
    assert collector.samples_by("comm", match='waker="worker"') == {"flusher": 1}
    assert collector.get("labels/waker/values").json()["values"] == ["flusher", "worker"]
    assert "flusher" in collector.get("tree", event=waits.WAITS, by="waker").text


BUSY = """
import os, signal, socket, time
with socket.create_server(("127.0.0.1", 0)) as server:
    with socket.create_connection(server.getsockname()) as client:
        client.send(b"x" * 100)
signal.signal(signal.SIGUSR1, lambda *_: None)
os.kill(os.getpid(), signal.SIGUSR1)
time.sleep(0.01)
"""
# For each tracepoint: a pattern for what perf script prints, with a group for each field.
PRINTED = {
    "raw_syscalls:sys_enter": r"NR (?P<id>\d+) \((?P<args>.*)\)",
    "raw_syscalls:sys_exit": r"NR (?P<id>\S+) = (?P<ret>\S+)",
    "syscalls:sys_enter_read": r"fd: (?P<fd>\w+), buf: (?P<buf>\w+), count: (?P<count>\w+)",
    "sched:sched_process_exec": r"filename=(?P<filename>\S+) pid=(?P<pid>\d+)",
    "sched:sched_switch": r"(prev_state=|\] )(?P<prev_state>\S+) ==>",
    "signal:signal_generate": r"sig=(?P<sig>\d+) .* comm=(?P<comm>\S+) .* grp=(?P<group>\d)",
    "kmem:kmalloc": r"ptr=(?P<ptr>\S+) bytes_req=(?P<bytes_req>\d+) .* node=(?P<node>\S+)",
    "filemap:mm_filemap_map_pages": r"dev=(?P<s_dev>\S+) ino=(?P<i_ino>\w+)",
    "sock:inet_sock_set_state": r"family=(?P<family>\S+) .* dport=(?P<dport>\d+) "
                                r"saddr=(?P<saddr>\S+) .* daddrv6=(?P<daddr_v6>\S+) "
                                r".* newstate=(?P<newstate>\S+)",
}


def test_fields_read_as_in_perf_script(agent, collector, perf, tracefs, tmp_path):
    events = [name for name in PRINTED
              if (machine.TRACEFS / "events" / name.replace(":", "/")).exists()]
    file = perf.record(tmp_path / "perf.data", "-e", ",".join(events),
                       command=[sys.executable, "-c", BUSY])
    agent.import_file(file, to=collector)
    script = perf.read("script", file, "-F", "event,trace", quiet=False).stdout
    for event in events:
        pattern = re.compile(PRINTED[event])
        keys = [f"field_{name}" for name in pattern.groupindex]
        printed = Counter(tuple(pattern.search(line).groupdict().values())
                          for line in re.findall(rf"{event}: (.*)", script))
        rows = collector.report(event=event, by=",".join(keys))["rows"]
        assert printed, event
        assert {tuple(row[key] for key in keys): row["samples"] for row in rows} == printed


def test_a_histogram_of_a_weight_counts_each_hit_with_its_value(fleet):
    buckets = fleet.get("histogram", weight="field_bytes").json()["buckets"]
    assert [(one["min_period"], one["count"], one["sum"]) for one in buckets] == [
        (0, 11, 0), (64, 22, 2200), (4096, 11, 55000)]
