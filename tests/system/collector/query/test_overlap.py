"""Recordings of the same event and tasks on one host count once. These are crafted."""

import os
import random
from collections import Counter

import pytest

from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, anchor
from harness.live import (CGROUPS, EXIT, FORK, LOST, MS, SAMPLE, LiveStream, Record, fleet_time,
                          perf_ns)

SEEDS = int(os.environ.get("PERFLEET_SEEDS", 8))


def ticks(start, end, pid=5, **fields):
    """One for each millisecond."""
    return [Record(ms + 0.5, SAMPLE, pid, **fields) for ms in range(start, end)]


def both_forms(collector):
    yield "packs"
    collector.compact()
    yield "segments"


def counted(collector, *streams, **query):
    by_stream = collector.samples_by("stream_id", **query)
    return [by_stream.get(stream.id, 0) for stream in streams]


def test_the_narrower_and_then_the_faster_recording_counts(collector, perf, tmp_path):
    host = LiveStream("host", frequency=9999)
    slow = LiveStream("cgroup", cgroup="/a")
    fast = LiveStream("cgroup", 20, cgroup="/a", frequency=999, labels={"job": "fast"})
    inner = LiveStream("pids", 30)
    work = ticks(0, 100, 5, cgroup="/a/b") + ticks(0, 100, 6, cgroup="/a")
    host.send(collector, 0, 0, 100, work + ticks(0, 100, 7, cgroup="/ab"))
    slow.send(collector, 0, 0, 100, work)
    fast.send(collector, 0, 20, 60, [tick for tick in work if 20 < tick.ms < 60])
    inner.send(collector, 0, 30, 40, ticks(30, 40, 5, cgroup="/a/b"), processes=[5])
    streams = host, slow, fast, inner
    for _ in both_forms(collector):
        assert counted(collector, *streams) == [100, 120, 70, 10]
        assert collector.samples() == 300
        assert collector.samples(match='job="fast"') == 80
        assert [collector.samples(match=f'stream_id="{stream.id}"') for stream in streams] \
            == [300, 200, 80, 10]
        assert collector.get("labels/stream_id/values").json()["values"] \
            == sorted(stream.id for stream in streams)
        assert collector.hosts(match=f'stream_id="{fast.id}"')["alpha"]["streams"] == 1
        assert len(perf.script(collector.download(tmp_path / "perf.data"))) == 300


@pytest.mark.parametrize("first, second, expected", [
    (dict(kind="host"), dict(kind="host"), [10, 0]),
    (dict(kind="host"), dict(kind="host", events=["cpu-clock:ppp"]), [10, 0]),
    (dict(kind="host"), dict(kind="host", events=["cpu-clock:u"]), [10, 10]),
    (dict(kind="host"), dict(kind="host", boot_id="other"), [10, 10]),
    (dict(kind="host"), dict(kind="host", host="beta"), [10, 10]),
    (dict(kind="pids"), dict(kind="command"), [10, 0]),
    (dict(kind="pids"), dict(kind="pids", pid_namespace=8), [10, 10]),
    # The narrower target cannot tell which of the other's samples are its own.
    (dict(kind="pids", pid_namespace=8), dict(kind="host"), [0, 10]),
    (dict(kind="cgroup", cgroup="/a", cgroup_root=9), dict(kind="host"), [0, 10]),
    (dict(kind="cgroup", cgroup="/a/b", sample_cgroups=False),
     dict(kind="cgroup", cgroup="/a", sample_cgroups=False), [0, 10]),
    (dict(kind="cgroup", cgroup="/a/b"),
     dict(kind="cgroup", cgroup="/", cgroup_root=3, cgroup_id=3), [10, 0]),
    # Of a stream without a target, only this is certain: the host's has all of its tasks.
    (dict(kind=None), dict(kind="host"), [0, 10]),
    (dict(kind=None), dict(kind="pids"), [10, 10]),
    (dict(kind=None), dict(kind=None), [10, 10]),
])
def test_which_pairs_overlap(collector, first, second, expected):
    streams = LiveStream(frequency=100, **first), LiveStream(**second)
    for stream in streams:
        stream.send(collector, 0, 0, 10, ticks(0, 10, cgroup="/a/b"), processes=[5])
    for _ in both_forms(collector):
        assert collector.samples() == sum(expected)
        if "events" not in second:
            assert counted(collector, *streams) == expected


def test_a_download_of_overlapping_recordings_keeps_the_focus(collector, tmp_path):
    for stream in LiveStream("host"), LiveStream("cgroup", cgroup="/a"):
        stream.send(collector, 0, 0, 10, ticks(0, 10, cgroup="/a"))
    for _ in both_forms(collector):
        for focus, expected in (".", 10), ("nowhere", 0):
            data = collector.download(tmp_path / "perf.data", focus=focus)
            shown = collector.processes.run(["perf", "report", "-D", "-i", data]).stdout
            assert shown.count("PERF_RECORD_SAMPLE") == collector.samples(focus=focus) == expected


def test_an_import_beside_an_agent_is_kept_with_a_warning(collector):
    LiveStream("host").send(collector, 0, 0, 10, ticks(0, 10))
    imported = Stream()
    imported.send(collector, 0, samples=5)
    Stream().send(collector, 1, samples=1)
    report = collector.report()
    assert report["samples"] == 16 and f'stream_id!="{imported.id}"' in report["warnings"][0]
    report = collector.report(match=f'stream_id!="{imported.id}"')
    assert report["samples"] == 11 and "warnings" not in report


@pytest.mark.parametrize("agents, warns", [
    ([("alpha", 1000, 1500)], False), ([("alpha", 1000, 2500)], True), ([("beta", 0, 3000)], False),
    ([("alpha", -500, 500), ("alpha", -400, -300)], True), ([("a", -500, 9000)], False),
    ([("a", -500, 9000), ("alpha", 1500, 2500)], True)], ids=str)
def test_the_warning_needs_an_agent_on_the_same_host_at_the_same_time(collector, agents, warns):
    for second in 0, 2:
        Stream(origin=anchor(ORIGIN_WALL_NS + second * SECOND)).send(collector, 0)
    for host, start, end in agents:
        LiveStream("host", start, host=host).send(collector, 0, start, end, ticks(start, start + 1))
    assert ("count twice" in str(collector.report().get("warnings"))) == warns


def test_each_of_many_commands_takes_only_its_own_time_from_the_host(collector):
    host, commands = LiveStream("host"), []
    for number in range(30):
        start = 10 * number
        host.send(collector, number, start, start + 10, ticks(start, start + 10))
    for start in range(5, 280, 25):
        commands.append(LiveStream("command", start))
        commands[-1].send(collector, 0, start, start + 17, ticks(start, start + 17), processes=[5])
    for _ in both_forms(collector):
        assert counted(collector, host, *commands) == [300 - 11 * 17] + [17] * 11


def test_a_fleet_rollup_is_not_used_for_a_host_with_two_agents(collector):
    for host in "a", "b", "c", "c", "d":
        LiveStream("host", host=host).send(collector, 0, 0, 100, ticks(0, 100))
    for _ in both_forms(collector):
        assert collector.report()["samples"] == collector.samples() == 400


@pytest.mark.parametrize("missing", [None, 2])
def test_a_rollup_yields_a_cgroup_that_another_recording_has_throughout(collector, missing):
    host, cgroup = LiveStream("host", 10), LiveStream("cgroup", cgroup="/a")
    for number in range(5):
        start, end = 10 * number, 10 * number + 10
        inside = ticks(start, end, 5, cgroup="/a/b")
        if 0 < number < 4:
            beside = ticks(start, end, 6, cgroup="/ab")
            host.send(collector, number - 1, start, end, inside + beside)
        if number != missing:
            cgroup.send(collector, number, start, end, inside)
    for _ in both_forms(collector):
        assert counted(collector, host, cgroup) == ([40, 40] if missing else [30, 50])
        assert collector.samples_by("cgroup") == {"/a/b": 50, "/ab": 30}


def test_a_command_covers_its_unsampled_tasks_but_not_their_pids_later(collector):
    host, command = LiveStream("host"), LiveStream("command")
    host.send(collector, 0, 0, 100, ticks(0, 100, 6))
    command.send(collector, 0, 0, 100, [Record(10, FORK, 6, 5), Record(30, EXIT, 6)], processes=[5])
    for _ in both_forms(collector):
        assert collector.samples() == 80


def test_the_wider_recording_counts_while_counters_start_and_stop(collector):
    host, pids = LiveStream("host"), LiveStream("pids", since_ns=perf_ns(20))
    host.send(collector, 0, 0, 100, ticks(0, 100))
    pids.send(collector, 0, 0, 100, ticks(10, 90), processes=[5], until_ns=perf_ns(80), last=True)
    for _ in both_forms(collector):
        assert counted(collector, host, pids) == [40, 60]


def test_the_other_recording_stands_in_until_a_chunk_comes(collector):
    slow, fast = LiveStream("host"), LiveStream("host", frequency=999)
    slow.send(collector, 0, 0, 30, ticks(0, 30))
    fast.send(collector, 0, 0, 10, ticks(0, 10))
    fast.send(collector, 2, 20, 30, ticks(20, 30))
    assert counted(collector, slow, fast) == [10, 20]
    fast.send(collector, 1, 10, 20, ticks(10, 20), dropped=True)
    for _ in both_forms(collector):
        assert counted(collector, slow, fast) == [10, 20]
        assert collector.stats()["loss"]["dropped_samples"] == 0
        assert collector.stats(match=f'stream_id="{fast.id}"')["loss"]["dropped_samples"] == 10
    fast.send(collector, 1, 10, 20, ticks(10, 20))
    assert counted(collector, slow, fast) == [0, 30]


def test_loss_counts_once(collector, perf, tmp_path):
    streams = LiveStream("pids"), LiveStream("pids", frequency=999)
    for stream in streams:
        stream.send(collector, 0, 0, 10, ticks(0, 6) + [Record(7, LOST, 5, period=4)],
                    unsampled_ns=3 * MS, processes=[5])
        stream.send(collector, 1, 10, 20, ticks(10, 20), dropped=True)
    for _ in both_forms(collector):
        hosts = collector.get("timeline/hosts").json()["hosts"]
        for loss in collector.stats()["loss"], hosts[0]["loss"]:
            assert [loss[key] for key in ("lost_events", "dropped_samples", "unsampled_ns")] \
                == [4, 10, 3 * MS]
        data = collector.download(tmp_path / "perf.data")
        shown = collector.processes.run(["perf", "report", "-D", "-i", data]).stdout
        lost = [line.split("lost:")[1] for line in shown.splitlines() if "RECORD_LOST:" in line]
        assert sorted(map(int, lost)) == [4, 10]


def test_a_whole_recording_goes_before_one_that_missed_much(collector):
    cgroup, command = LiveStream("cgroup", cgroup="/a"), LiveStream("command", cgroup="/a/b")
    cgroup.send(collector, 0, 0, 100, ticks(0, 100, cgroup="/a/b"))
    command.send(collector, 0, 0, 100, ticks(0, 25, cgroup="/a/b"), unsampled_ns=75 * MS,
                 processes=[5])
    for _ in both_forms(collector):
        assert counted(collector, cgroup, command) == [100, 0]
        assert collector.stats()["loss"]["unsampled_ns"] == 0


def test_each_sleep_counts_once_and_whole(collector):
    def sleep(start, end, pid):
        return Record(end, SAMPLE, pid, period=round((end - start) * MS))

    host = LiveStream("host", events=["offcpu-time"])
    pids = LiveStream("pids", 20, events=["offcpu-time"])
    host.send(collector, 0, 0, 100, [sleep(10, 30, 5), sleep(30, 37, 6), sleep(40, 90, 7)])
    pids.send(collector, 0, 20, 60, [sleep(30, 37, 6), sleep(40, 60 - 1 / MS, 7)],
              processes=[5, 6, 7], last=True)
    for _ in both_forms(collector):
        assert {row["pid"]: row["self"] for row in collector.report(by="pid")["rows"]} \
            == {5: 20 * MS, 6: 7 * MS, 7: 50 * MS}
        assert counted(collector, host, pids) == [2, 1]


class World:
    """Processes that come and go, with few pids, and what each does in every millisecond."""

    def __init__(self, rng):
        self.tasks = []  # pid, parent, cgroup, start, end
        for pid in 1, 2, 3:
            self.tasks.append((pid, None, rng.choice(list(CGROUPS)), -1, 201))
        for _ in range(25):
            parent, pid, start = rng.choice(self.tasks), rng.randrange(4, 12), rng.randrange(200)
            end = start + rng.randrange(1, 60)
            if parent[3] < start < parent[4] and not any(
                    task[0] == pid and task[3] <= end and start <= task[4] for task in self.tasks):
                self.tasks.append((pid, parent, rng.choice(list(CGROUPS)), start, end))
        # A sample's period identifies it.
        self.samples = [
            (task, Record(ms + 0.5, SAMPLE, task[0], event=rng.randrange(2), cgroup=task[2],
                          period=1 + ms + 1000 * index))
            for index, task in enumerate(self.tasks)
            for ms in range(max(task[3], 0), min(task[4], 200)) if rng.random() < 0.3]

    def follow(self, rng, kind, start):
        """The target's cgroup, and its tasks."""
        if kind == "pids":
            living = [task for task in self.tasks if task[3] < start < task[4]]
            followed = rng.sample(living, rng.randint(1, 2))
            for task in self.tasks:
                if task[1] in followed and task[3] >= start:
                    followed.append(task)
            return "", followed
        top = rng.choice(["/a", "/a/b", "/ab"]) if kind == "cgroup" else ""
        return top, [task for task in self.tasks if (task[2] + "/").startswith(top + "/")]


def record_at_random(rng, world, host, label):
    """Gives the stream's chunks, each with the samples that it delivers."""
    kind = rng.choice(["host", "cgroup", "cgroup", "pids", "pids", "pids"])
    cuts = sorted(rng.sample(range(201), rng.randint(2, 6)))
    cgroup, tasks = world.follow(rng, kind, cuts[0])
    events = rng.choice([["cpu-clock"], ["cpu-clock", "page-faults"]])
    stream = LiveStream(kind, cuts[0], cgroup=cgroup, events=events, host=host,
                        frequency=rng.choice([99, 999]), labels={"side": label})
    for number, (start, end) in enumerate(zip(cuts, cuts[1:])):
        samples = [sample for task, sample in world.samples
                   if task in tasks and start < sample.ms < end and sample.event < len(events)]
        records = [Record(t[3], FORK, t[0], t[1][0]) for t in tasks if start <= t[3] < end] \
            + [Record(t[4], EXIT, t[0]) for t in tasks if start <= t[4] < end]
        fields = {"processes": [t[0] for t in tasks if t[3] < end <= t[4]],
                  "last": end == cuts[-1], "dropped": rng.random() < 0.1}
        if rng.random() > 0.1:
            yield (stream, (number, start, end, samples + records), fields,
                   [] if fields["dropped"] else [(host, label, sample) for sample in samples])


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_route_has_the_union_of_the_selected_recordings(collector, perf, tmp_path, seed):
    rng = random.Random(seed)
    chunks = []
    for host in "alpha", "beta":
        world = World(rng)
        for _ in range(rng.randint(2, 5)):
            chunks += record_at_random(rng, world, host, rng.choice("xy"))
    rng.shuffle(chunks)
    delivered = []
    for part in chunks[::2], chunks[1::2], []:
        collector.compact()
        for stream, arguments, fields, samples in part:
            stream.send(collector, *arguments, **fields)
            delivered += samples
        for _ in range(3):
            first, last = rng.choice([(0, 200), sorted(rng.sample(range(201), 2))])
            sides, event = rng.choice(["x|y", "x|y", "x"]), rng.randrange(2)
            query = {"from_": fleet_time(first), "to": fleet_time(last),
                     "match": f'side=~"{sides}"', "event": ["cpu-clock", "page-faults"][event]}
            union = {(host, sample) for host, side, sample in delivered
                     if side in sides and first < sample.ms < last and sample.event == event}
            periods = sorted(sample.period for _, sample in union)

            assert collector.samples_by("pid", **query) == Counter(s.pid for _, s in union)
            for route in "report", "tree":
                answer = collector.get(route, **query).json()
                assert (answer["samples"], answer["period"]) == (len(union), sum(periods))
            points = collector.get("timeline", step="1ms", **query).json()["points"]
            steps = Counter(int(sample.ms) for _, sample in union)
            assert [point["samples"] for point in points] \
                == [steps[ms] for ms in range(first, last)]
            folded = collector.get("export/folded", weight="period", **query).text.splitlines()
            assert sum(int(line.rsplit(" ", 1)[1]) for line in folded) == sum(periods)
        if union:
            data = collector.download(tmp_path / "perf.data", **query)
            shown = collector.processes.run(["perf", "script", "-F", "period", "-i", data]).stdout
            assert sorted(map(int, shown.split())) == periods
