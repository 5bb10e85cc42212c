"""stats, report, timeline and folded against recordings whose every sample is known."""

import csv
import io
import random
from collections import Counter
from datetime import datetime

import pytest

from harness.chunks import COUNTER_ID, ORIGIN_WALL_NS, SECOND, Stream, perf_stream, record
from harness.random_recording import RandomRecording

AT_NS = 1_800_000_000 * SECOND
EVENT = "cpu-clock"
HOSTS = {"db-1": "db", "web-1": "web", "web-2": "web"}


def unix(ns):
    return f"{ns // SECOND}.{ns % SECOND:09}"


def parse_ns(text):
    whole, fraction = text.removesuffix("Z").split(".")
    return int(datetime.fromisoformat(whole + "+00:00").timestamp()) * SECOND + int(fraction)


def file_name(path):
    return path.rsplit("/", 1)[-1]


@pytest.fixture(scope="module", params=["packs", "segments"])
def fleet(request, module_lab):
    """The collector, and (host, fleet time, sample) for each sample of EVENT."""
    collector = module_lab.collector()
    truth = []
    for seed, (host, role) in enumerate(HOSTS.items()):
        recording = RandomRecording(seed, 4000)
        path = module_lab.new_directory("recording") / "perf.data"
        path.write_bytes(recording.data)
        module_lab.agent(host).import_file(path, "--at", unix(AT_NS), "--label", f"role={role}",
                                           "--chunk-bytes", "20K", to=collector)
        first = min(sample.time_ns for sample in recording.samples)
        truth += [(host, AT_NS + sample.time_ns - first, sample)
                  for sample in recording.samples if sample.event == EVENT]
        if request.param == "segments":
            collector.compact()
    return collector, truth


def expected_rows(truth):
    rows = {}
    for host, _, sample in truth:
        for path in set(sample.files):
            row = rows.setdefault((host, sample.comm, file_name(path)), [0, 0, 0])
            row[2] += sample.period
            if path == sample.files[0]:
                row[0] += 1
                row[1] += sample.period
    return rows


def test_random_selections_sum_exactly(fleet):
    collector, truth = fleet
    chance = random.Random(1)
    for _ in range(25):
        start, end = sorted(time for _, time, _ in chance.sample(truth, 2))
        _, _, some = chance.choice(truth)
        query, takes = chance.choice([
            ({}, lambda host, s: True),
            ({"host": "web-*"}, lambda host, s: host != "db-1"),
            ({"match": '{role!="web"}'}, lambda host, s: host == "db-1"),
            ({"match": f'{{comm="{some.comm}"}}'}, lambda host, s: s.comm == some.comm),
            ({"match": f'{{pid="{some.pid}"}}'}, lambda host, s: s.pid == some.pid),
            ({"focus": f"^{file_name(some.files[-1])}\\+"},
             lambda host, s: some.files[-1] in s.files)])
        chosen = [item for item in truth if takes(item[0], item[2])]
        if chance.random() < 0.6:
            query |= {"from_": unix(start), "to": unix(end)}
            chosen = [item for item in chosen if start <= item[1] < end]

        report = collector.report(by="host,comm,dso", event=EVENT, **query)
        assert report["samples"] == collector.samples(event=EVENT, **query) == len(chosen), query
        assert {(row["host"], row["comm"], row["dso"]): [row["samples"], row["self"], row["total"]]
                for row in report["rows"]} == expected_rows(chosen), query
        selves = [row["self"] for row in report["rows"]]
        assert selves == sorted(selves, reverse=True)


def test_keys_without_frames(fleet):
    collector, truth = fleet
    assert collector.samples_by("tid", event=EVENT) == Counter(s.tid for _, _, s in truth)
    assert collector.samples_by("role", event=EVENT) == Counter(HOSTS[h] for h, _, _ in truth)


def test_keys_as_perf_spells_them(fleet):
    assert fleet[0].report(by="comm, DSO, sym", limit=5) == fleet[0].report(limit=5)


def test_folded_stacks_run_from_root_to_leaf(fleet):
    collector, truth = fleet
    for weight in ("samples", "period"):
        expected, found = Counter(), Counter()
        for _, _, sample in truth:
            stack = (sample.comm, *map(file_name, reversed(sample.files)))
            expected[stack] += sample.period if weight == "period" else 1
        lines = collector.get("export/folded", event=EVENT, weight=weight).text.splitlines()
        for line in lines:
            stack, count = line.rsplit(" ", 1)
            found[tuple(name.split("+0x")[0] for name in stack.split(";"))] += int(count)
        assert found == expected
        assert len({line.rsplit(" ", 1)[0] for line in lines}) == len(lines)


@pytest.mark.parametrize("step, step_ns", [("1ms", 10**6), ("0.25", SECOND // 4),
                                           ("1h", 3600 * SECOND)])
def test_timeline(fleet, step, step_ns):
    collector, truth = fleet
    points = collector.get("timeline", event=EVENT, step=step).json()["points"]
    times = [parse_ns(point["time"]) for point in points]
    assert times == list(range(times[0], times[-1] + 1, step_ns))
    assert {time: point["samples"] for time, point in zip(times, points) if point["samples"]} \
        == Counter(time - time % step_ns for _, time, _ in truth)
    assert sum(point["period"] for point in points) == sum(s.period for _, _, s in truth)


def test_a_bounded_timeline_starts_at_from(fleet):
    collector, truth = fleet
    start = AT_NS - 5 * 10**6 - 7
    points = collector.get("timeline", event=EVENT, step="2ms", from_=unix(start),
                           to=unix(start + 2 * 10**7)).json()["points"]
    assert [parse_ns(point["time"]) for point in points] == \
        list(range(start, start + 2 * 10**7, 2 * 10**6))
    assert sum(point["samples"] for point in points) == \
        sum(time < start + 2 * 10**7 for _, time, _ in truth)


def test_formats_agree(fleet):
    collector, _ = fleet
    rows = collector.report(limit=7)["rows"]
    assert len(rows) == 7
    table = csv.DictReader(io.StringIO(collector.get("report", format="CSV", limit=7).text))
    assert list(table) == [{key: str(value) for key, value in row.items()} for row in rows]
    lines = [line.split() for line in collector.get("report", format="text", limit=7).text
             .splitlines() if not line.startswith("#")]
    assert [line[2:] for line in lines] == \
        [[str(row["samples"]), row["comm"], row["dso"], "[.]", row["symbol"]] for row in rows]


@pytest.mark.parametrize("path, query, words", [
    ("report", {"by": "symbl"}, "did you mean 'symbol'"),
    ("report", {"by": "Role"}, "did you mean 'role'"),
    ("report", {"by": "sym,symbol"}, "twice"),
    ("report", {"by": "comm,comm"}, "twice"),
    ("report", {"limit": "-1"}, "limit"),
    ("report", {"format": "xml"}, "json, text, csv"),
    ("timeline", {"step": "10us"}, "1ms"),
    ("timeline", {"step": "1ms", "from_": "now-30d", "to": "now"}, "limit is 200000"),
    ("export/folded", {"weight": "bytes"}, "samples, period")])
def test_bad_arguments_are_named(fleet, path, query, words):
    answer = fleet[0].get(path, status=None, **query)
    assert 400 <= answer.status < 500 and words in answer.error


def test_an_unknown_event_is_empty_with_a_hint(fleet):
    report = fleet[0].report(event="cpu-clok")
    assert (report["samples"], report["rows"]) == (0, [])
    assert "did you mean 'cpu-clock'" in report["warnings"][0]


def test_a_host_that_adds_nothing_is_named(fleet):
    name = fleet[0].get("hosts").json()["hosts"][0]["name"]
    alone = fleet[0].report(host=name, by="host")
    assert alone["samples"] > 0 and "warnings" not in alone
    assert "warnings" not in fleet[0].report(host=[name, name[0] + "*"], by="host")
    for slip in (name.upper(), f" {name}", f"{name},other", "nobody-*"):
        report = fleet[0].report(host=[name, slip], by="host")
        [warning] = report["warnings"]
        assert f"no host '{slip}'" in warning and report["rows"] == alone["rows"]


def test_an_empty_collector_answers(collector):
    assert collector.report()["rows"] == []
    assert collector.get("timeline").json()["points"] == []
    assert collector.get("export/folded").body == b""
    assert collector.stats()["events"] == []


def test_the_first_event_with_samples_is_taken(collector):
    Stream("alpha", "silent").send(collector, 0, samples=0)
    Stream("beta", "busy").send(collector, 0, samples=3)
    Stream("gamma", "other").send(collector, 0, samples=5)
    assert [(r["event"], r["samples"]) for r in (collector.report(), collector.report(host="g*"))] \
        == [("busy", 3), ("other", 5)]


def test_gaps_and_tombstones_count_where_they_lie(collector):
    stream = Stream()
    for number in (0, 3, 5):
        stream.send(collector, number)
    stream.send(collector, 4, samples=7, dropped=True)
    for _ in range(2):
        for first, past, missing, dropped in ((0, 9, 2, 7), (1, 3, 2, 0), (4, 5, 0, 7),
                                              (5, 6, 0, 0)):
            loss = collector.stats(from_=unix(ORIGIN_WALL_NS + first * SECOND),
                                   to=unix(ORIGIN_WALL_NS + past * SECOND))["loss"]
            assert (loss["missing_chunks"], loss["dropped_samples"]) == (missing, dropped)
        assert "18.92% of the samples are missing" in collector.get("report", format="text").text
        collector.compact()


def test_names_stay_text(collector):
    comm = b'=1;"\n\x1b,\xff'
    naming = record(3, (7 | 7 << 32).to_bytes(8, "little") + comm.ljust(16, b"\0") + bytes(24)
                    + COUNTER_ID.to_bytes(8, "little"))
    start = perf_stream(0, 0)
    Stream().send(collector, 0, records=start + naming + perf_stream(0, 10)[len(start):])
    name = comm.decode(errors="replace")
    assert collector.samples_by("comm") == {name: 10}
    table = list(csv.reader(io.StringIO(collector.get("report", by="comm", format="csv").text)))
    assert table[1][0] == "'" + name
    assert collector.get("export/folded").text == '=1:"??,\ufffd;[unknown] 10\n'
    assert collector.get("report", by="comm", format="text").text.endswith('=1;"??,\ufffd\n')
