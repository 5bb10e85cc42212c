"""The whole way of a sample, on workloads whose truth is known, with stock perf as the judge."""

import csv
import json
import random
import re
import shutil
from collections import Counter
from datetime import datetime, timezone
from types import SimpleNamespace

import pytest

from harness import SYSCALL_EVENT, workload

EVENT = "cpu-clock:u"
SAMPLING = ("-F", 999, "-e", EVENT)


def nanoseconds(rfc3339):
    whole, fraction = re.fullmatch(r"(.*)\.(\d{9})Z", rfc3339).groups()
    moment = datetime.fromisoformat(whole).replace(tzinfo=timezone.utc)
    return int(moment.timestamp()) * 10**9 + int(fraction)


def share(counts, name):
    return counts[name] / sum(counts.values())


def put_chunk(collector, chunk):
    """Sends a spooled chunk under the stream and number in its envelope."""
    data = chunk.read_bytes()
    envelope, _ = json.JSONDecoder().raw_decode(data[data.index(b"{", 8):].decode("latin-1"))
    return collector.put(f"streams/{envelope['stream']}/chunks/{envelope['sequence']}", data)


def answers(collector):
    """Everything that does not depend on where the samples lie in fleet time."""
    return (collector.stats(), collector.report(by="host,comm,tid,dso,symbol"),
            sorted(collector.get("export/folded").text.splitlines()))


@pytest.fixture(scope="module")
def fleet(module_lab):
    """web-1 runs split at 70%; db-1 runs it at 20% in two threads, under the name mirror. Both
    binaries are gone before the first query."""
    collector = module_lab.collector()
    directory = module_lab.new_directory("binaries")
    for host, name, label, args in [("web-1", "split", "role=web", (1,)),
                                    ("db-1", "mirror", "role=db", (0.5, 2, 20))]:
        program = shutil.copy(workload("split")[0], directory / name)
        module_lab.agent(host).record(*SAMPLING, "--label", label, "--chunk-seconds", 0.25,
                                      to=collector, command=[program, *args])
    shutil.rmtree(directory)
    return collector


@pytest.fixture(scope="module")
def spooled(module_lab):
    """A recording in several chunks that no collector has seen."""
    agent = module_lab.agent("web-1")
    # An agent that is held up skips cuts by time, but none by size.
    agent.record(*SAMPLING, "--chunk-seconds", 0.1, "--chunk-bytes", "12K",
                 command=workload("split", 0.6))
    assert len(agent.chunks()) >= 4
    perf = module_lab.perf()
    return SimpleNamespace(chunks=agent.chunks(),
                           symbols=[perf.samples_by(chunk) for chunk in agent.chunks()])


def test_each_host_shows_its_true_shares(fleet):
    for host, heavy in [("web-1", 0.7), ("db-1", 0.2)]:
        counts = fleet.samples_by("symbol", host=host)
        assert share(counts, "heavy_work") == pytest.approx(heavy, abs=0.05)
        assert share(counts, "light_work") == pytest.approx(1 - heavy, abs=0.05)


def test_hosts_and_stats(fleet):
    assert fleet.get("/healthz").status == 200
    hosts = fleet.hosts()
    assert {name: host["labels"] for name, host in hosts.items()} == {
        "web-1": {"role": "web"}, "db-1": {"role": "db"}}
    for host in hosts.values():
        assert host["chunks"] > 1 and host["missing_chunks"] == 0
        assert abs(host["clock"]["offset_ns"]) <= host["clock"]["error_ns"]

    stats = fleet.stats()
    [event] = stats["events"]
    assert (event["name"], event["speed"]) == (EVENT, {"frequency": 999})
    assert event["period"] == pytest.approx(2e9, rel=0.2)
    assert event["samples"] == stats["records"]["SAMPLE"] == fleet.report()["samples"]
    for kind in ("lost_records", "lost_events", "lost_samples", "dropped_samples"):
        assert stats["loss"][kind] == 0


def test_report_adds_up(fleet):
    report = fleet.report(by="symbol")
    rows = report["rows"]
    assert report["event"] == EVENT
    assert [row["self"] for row in rows] == sorted((row["self"] for row in rows), reverse=True)
    assert sum(row["self"] for row in rows) == report["period"]
    assert sum(row["samples"] for row in rows) == report["samples"]
    named = {row["symbol"]: row for row in rows}
    assert named["run_split"]["total"] >= named["heavy_work"]["self"] + named["light_work"]["self"]
    assert fleet.report(by="symbol", limit=1) == {**report, "rows": rows[:1]}


def test_text_and_csv_agree_with_json(fleet):
    query = {"by": "comm,dso,symbol", "host": "web-1", "limit": 0}
    report = fleet.report(**query)
    table = csv.DictReader(fleet.get("report", format="csv", **query).text.splitlines())
    columns = ("comm", "dso", "symbol", "samples", "self", "total")
    assert [[row[name] for name in columns] for row in table] == [
        [str(row[name]) for name in columns] for row in report["rows"]]

    top = report["rows"][0]
    assert (top["comm"], top["dso"], top["symbol"]) == ("split", "split", "heavy_work")
    text = fleet.get("report", format="text", **query).text
    assert re.search(rf" {100 * top['self'] / report['period']:.2f}% .*split .*heavy_work", text)


def test_folded_stacks_agree_with_the_report(fleet):
    for weight, column in [({}, "samples"), ({"weight": "period"}, "self")]:
        leaves = Counter()
        for line in fleet.get("export/folded", host="web-1", **weight).text.splitlines():
            stack, count = line.rsplit(" ", 1)
            assert stack.startswith("split;")
            leaves[stack.split(";")[-1]] += int(count)
            if stack.endswith(";heavy_work"):
                assert stack.endswith(";main;run_split;heavy_work")
        rows = fleet.report(by="symbol", host="web-1")["rows"]
        assert leaves == {row["symbol"]: row[column] for row in rows if row[column]}


def test_timeline_points_are_half_open_selections(fleet):
    points = fleet.get("timeline", step="100ms").json()["points"]
    report = fleet.report()
    assert sum(point["samples"] for point in points) == report["samples"]
    assert sum(point["period"] for point in points) == report["period"]
    for point in [point for point in points if point["samples"]][:5]:
        end = nanoseconds(point["time"]) + 10**8
        unix_end = f"{end // 10**9}.{end % 10**9:09}"
        assert fleet.samples(from_=point["time"], to=unix_end) == point["samples"]
        assert fleet.samples(to=unix_end) + fleet.samples(from_=unix_end) == report["samples"]


@pytest.mark.parametrize("query, hosts", [
    ({"host": "web-1"}, {"web-1"}),
    ({"host": "web"}, set()),
    ({"host": "d*"}, {"db-1"}),
    ({"host": ["web-1", "db-1", "*-1"]}, {"web-1", "db-1"}),
    ({"event": EVENT}, {"web-1", "db-1"}),
    ({"from": "now-1h", "to": "now"}, {"web-1", "db-1"}),
    ({"to": "now-1h"}, set()),
    ({"from": "2000-01-01T02:00:00+02:00"}, {"web-1", "db-1"}),
    ({"match": '{role="web"}'}, {"web-1"}),
    ({"match": '{role!="web"}'}, {"db-1"}),
    ({"match": '{absent=""}'}, {"web-1", "db-1"}),
    ({"match": '{host=~"web.*|x"}'}, {"web-1"}),
    ({"match": '{host=~"web"}'}, set()),
    ({"match": '{comm!~"spl.t"}'}, {"db-1"}),
    ({"match": '{comm="mirror", role="web"}'}, set()),
    ({"match": '{comm="mirror"}', "host": "*"}, {"db-1"}),
])
def test_selection_of_whole_hosts(fleet, query, hosts):
    everything = fleet.samples_by("host")
    expected = {host: everything[host] for host in hosts}
    assert fleet.samples_by("host", **query) == expected
    assert fleet.samples(**query) == sum(expected.values())


@pytest.mark.parametrize("key", ["pid", "tid", "cpu", "comm", "cgroup"])
def test_match_selects_what_the_report_groups(fleet, key):
    for value, samples in fleet.samples_by(key).items():
        assert fleet.samples(match=f'{{{key}="{value}"}}') == samples


def test_focus_keeps_the_stacks_with_a_matching_frame(fleet):
    lines = fleet.get("export/folded").text.splitlines()
    heavy = sum(int(line.split()[-1]) for line in lines if ";heavy_work" in line)
    assert fleet.report(focus="^heavy_")["samples"] == heavy
    assert {"heavy_work", "light_work"} <= set(fleet.samples_by("symbol", focus="run_spl"))
    assert fleet.report(focus="nowhere")["samples"] == 0


@pytest.mark.parametrize("query, named", [
    ({"from": "yesterday"}, "yesterday"),
    ({"match": '{comm="a}'}, "match"),
    ({"focus": "("}, "focus"),
    ({"limit": "-1"}, "limit"),
    ({"format": "xml"}, "xml"),
])
def test_a_wrong_query_names_its_fault(fleet, query, named):
    assert named in fleet.get("report", status=400, **query).error


@pytest.mark.parametrize("host", ["web-1", "db-1", "*"])
def test_download_reads_in_perf_as_the_api_reports_it(fleet, perf, tmp_path, host):
    data = fleet.download(tmp_path / "perf.data", host=host)
    shutil.unpack_archive(fleet.download(tmp_path / "symbols.tar", "export/symbols.tar", host=host),
                          perf.buildid_dir)
    report = fleet.report(by="comm,symbol", host=host)

    samples = perf.script(data)
    assert len(samples) == report["samples"]
    assert sum(sample.period for sample in samples) == report["period"]
    times = [sample.time_ns for sample in samples]
    assert times == sorted(times)

    theirs = perf.report(data, "comm,sym")[EVENT]
    for row in report["rows"][:2]:
        their_row = theirs[row["comm"], row["symbol"]]
        assert (their_row.samples, their_row.period) == (row["samples"], row["self"])


def test_a_restart_loses_nothing(fleet):
    def everything():
        return answers(fleet), fleet.get("timeline", step="10ms").json()

    before = everything()
    fleet.kill()
    fleet.start()
    assert everything() == before
    fleet.compact()
    fleet.restart()
    assert everything() == before


def test_every_system_call_is_counted_at_its_own_speed(collector, agent, perf, tracefs, tmp_path):
    agent.record("-f", 1000, "-e", "cpu-clock", "-c", 1, "-e", SYSCALL_EVENT,
                 "--chunk-bytes", "16K", to=collector, command=workload("syscalls", 500, 3))
    events = {event["name"]: event for event in collector.stats()["events"]}
    assert events["cpu-clock"]["speed"] == {"frequency": 1000}
    assert events[SYSCALL_EVENT]["speed"] == {"period": 1}
    assert events[SYSCALL_EVENT]["samples"] == events[SYSCALL_EVENT]["period"] == 1500
    assert list(collector.samples_by("tid", event=SYSCALL_EVENT).values()) == [500] * 3

    samples = perf.script(collector.download(tmp_path / "perf.data"))
    assert Counter(sample.event for sample in samples) == Counter(
        {name: event["samples"] for name, event in events.items()})


def test_kernel_functions_are_named(collector, agent, root):
    agent.record("-F", 999, "-e", "cpu-clock:k", to=collector,
                 command=["dd", "if=/dev/urandom", "of=/dev/null", "bs=1M", "count=100"])
    report = collector.report(by="dso,symbol")
    [row] = [row for row in report["rows"] if row["symbol"] == "vfs_read"]
    assert row["dso"] == "[kernel.kallsyms]" and row["total"] > report["period"] / 2


def test_it_works_without_root(collector, user, user_agent):
    user_agent.record("-F", 999, to=collector, command=user.command(workload("split", 0.5)))
    assert share(collector.samples_by("symbol"), "heavy_work") == pytest.approx(0.7, abs=0.07)


def test_each_chunk_opens_alone_in_perf(spooled):
    for symbols in spooled.symbols:
        if symbols.total() > 20:
            assert symbols["heavy_work"] + symbols["light_work"] > symbols.total() / 2
    assert share(sum(spooled.symbols, Counter()), "heavy_work") == pytest.approx(0.7, abs=0.05)


def test_order_and_repeats_change_no_answer(lab, spooled):
    orderly, shuffled = lab.collector(), lab.collector()
    for chunk in spooled.chunks:
        assert put_chunk(orderly, chunk).status in (200, 201)
    assert orderly.samples() == sum(symbols.total() for symbols in spooled.symbols)

    late = spooled.chunks[1]
    others = [chunk for chunk in spooled.chunks if chunk != late] * 2
    random.Random(1).shuffle(others)
    for chunk in others:
        assert put_chunk(shuffled, chunk).status in (200, 201)
    assert shuffled.hosts()["web-1"]["missing_chunks"] == 1
    assert shuffled.stats()["loss"]["missing_chunks"] == 1
    assert shuffled.samples() == orderly.samples() - spooled.symbols[1].total()

    put_chunk(shuffled, late)
    assert shuffled.hosts()["web-1"]["missing_chunks"] == 0
    assert answers(shuffled) == answers(orderly)


def test_a_bad_chunk_changes_nothing(collector, spooled, tmp_path):
    data = spooled.chunks[0].read_bytes()
    bad = tmp_path / "bad.lz4"
    for content in (data[:-10], data[:-10] + bytes([data[-10] ^ 1]) + data[-9:]):
        bad.write_bytes(content)
        answer = put_chunk(collector, bad)
        assert answer.status == 400 and answer.error
    assert collector.hosts() == {}


def test_an_outage_costs_nothing(collector, agent, tracefs):
    collector.stop()
    failed = agent.record("-e", SYSCALL_EVENT, to=collector, command=workload("syscalls", 300),
                          status=1)
    assert str(agent.spool) in failed.stderr and agent.chunks()
    collector.start()
    agent.flush(collector)
    assert collector.samples() == 300 and not agent.chunks()
