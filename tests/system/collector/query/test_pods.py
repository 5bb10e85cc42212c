"""The keys that come from pods, against a cluster whose every sample and change is known."""

import random
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import catalog
from harness.chunks import PERIOD, SECOND, Stream, anchor
from harness.known_days import DAY, HOUR, MIDNIGHT, time_text
from harness.pods import cgroup_of, cgroup_path, container_id, pod, samples_in
from harness.processes import wait_until
from harness.sums import keep_only_sums

KEYS = ["namespace", "pod_name", "container_name", "workload", "service", "pod_label_track",
        "pod_label_app_kubernetes_io_name"]
NOBODY = dict.fromkeys(KEYS, "")
UNNAMED = "some pods have no names"


def new_stream(host, **fields):
    return Stream(host, origin=anchor(MIDNIGHT), **fields)


def chunk_at(time, cgroups, **fields):
    """Options for a chunk of the second that starts at this time."""
    return {"start_ns": time, "end_ns": time + SECOND - 1,
            **samples_in(time // SECOND, cgroups), **fields}


def by(collector, key, **query):
    return collector.samples_by(key, **query)


def warnings_of(collector, **query):
    return " ".join(collector.report(**query).get("warnings", []))


class Node:
    """Has a chunk every five hours for three days. Its first pod changes its track."""

    def __init__(self, number, changes):
        self.host = f"node-{number}"
        self.tracks = [(0, "stable"), *changes]
        self.pods = [pod("shop", f"cart-{number}", ["app", "proxy"], workload="cart"),
                     pod("bank", f"ledger-{number}", workload="ledger"),
                     pod("bank", f"job-{number}", workload="nightly")]
        self.driver = ["systemd", "cgroupfs"][number % 2]
        self.stream = new_stream(self.host)
        self.samples, self.chunks = [], []
        for sequence, time in enumerate(range(HOUR, 3 * DAY, 5 * HOUR)):
            running = self.pods[:2] if sequence else self.pods
            self.chunks.append((self.stream, sequence, self.chunk(time, running)))

    def labels(self, entry, time):
        since, track = [change for change in self.tracks if change[0] <= time][-1]
        labels = {"app.kubernetes.io/name": entry["workload"]}
        return (since, {**labels, "track": track}) if entry is self.pods[0] else (0, labels)

    def chunk(self, start, running):
        cgroups, listed = {"/system.slice/sshd.service": 1, "/init.scope": 1}, []
        for service in "sshd.service", "worker":
            self.add_sample(start + SECOND // 2, service=service)
        for entry in running:
            states = {self.labels(entry, time)[0]: self.labels(entry, time)[1]
                      for time in (start, start + SECOND - 1)}
            listed += [{**entry, "since_ns": since, "labels": labels}
                       for since, labels in states.items()]
            for container in entry["containers"].values():
                cgroups[cgroup_of(entry, container, self.driver)] = 5
                for time in range(start + SECOND // 10, start + SECOND, SECOND // 5):
                    self.add_sample(
                        time, namespace=entry["namespace"], pod_name=entry["name"],
                        container_name=container, workload=entry["workload"],
                        service=entry["workload"],
                        pod_label_app_kubernetes_io_name=entry["workload"],
                        pod_label_track=self.labels(entry, time)[1].get("track", ""))
        return chunk_at(start, cgroups, pods=listed)

    def add_sample(self, time, **values):
        self.samples.append({**NOBODY, "host": self.host, "time": time, **values})


def send_cluster(collector):
    """In any order, and some chunks twice. A rollup file needs 256 runs."""
    nodes = [Node(0, [(26 * HOUR + 3 * SECOND // 10, "canary"), (35 * HOUR, "stable")]),
             Node(1, [(2 * DAY, "canary")]), Node(2, []), Node(3, [])]
    chunks = [chunk for node in nodes for chunk in node.chunks]
    chunks += chunks[::5]
    random.Random(1).shuffle(chunks)
    for stream, sequence, options in chunks:
        stream.send(collector, sequence, **options)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda i: new_stream(f"db-{i}").send(
            collector, 0, **chunk_at(DAY + HOUR, {"/system.slice/db.service": 1})), range(256)))
    return [sample for node in nodes for sample in node.samples] + [
        {**NOBODY, "host": f"db-{i}", "time": DAY + HOUR + SECOND // 2, "service": "db.service"}
        for i in range(256)]


def any_selection(rng, samples):
    query = {}
    start, end = sorted(rng.sample(range(0, 3 * DAY + 1, rng.choice([DAY, HOUR])), 2))
    if rng.random() < 0.5:
        query = {"from_": time_text(start), "to": time_text(end)}
        samples = [sample for sample in samples if start <= sample["time"] < end]
    if samples and rng.random() < 0.7:
        key, negated = rng.choice(KEYS + ["pod_label_track"] * 3), rng.random() < 0.3
        value = rng.choice(sorted({sample[key] for sample in samples}))
        query["match"] = f'{key}{"!=" if negated else "="}"{value}"'
        samples = [sample for sample in samples if (sample[key] == value) != negated]
    return query, samples


def check_answers(collector, samples):
    rng = random.Random(2)
    for key in KEYS + ["host"] + ["pod_label_track"] * 10:
        query, taken = any_selection(rng, samples)
        counts = Counter(sample[key] for sample in taken)
        assert by(collector, key, **query) == counts, (key, query)
        assert collector.get(f"labels/{key}/values", **query).json()["values"] == \
            sorted(counts.keys() - {""}), (key, query)
        rows = collector.report(by=f"{key},dso", **query)["rows"]
        assert {row[key]: row["samples"] for row in rows} == counts, (key, query)
        hosts = collector.get("timeline/hosts", step="1h", **query).json()["hosts"]
        assert sum(host["period"] for host in hosts) == len(taken) * PERIOD, query


def test_every_store_gives_each_sample_the_values_of_its_own_time(collector):
    samples = send_cluster(collector)
    check_answers(collector, samples)
    collector.compact()
    assert collector.objects("rollups")
    check_answers(collector, samples)
    assert UNNAMED not in warnings_of(collector, by="namespace")

    # Sums know the hour alone, so the chunk with a change counts under its first labels.
    keep_only_sums(collector)
    for sample in samples:
        if sample["host"] == "node-0" and sample["time"] // HOUR == 26:
            sample["pod_label_track"] = sample["pod_label_track"] and "stable"
    check_answers(collector, samples)


def send_wait_over_midnight(collector):
    """It lasts from 3.5 s before midnight to 4.5 s after it. The track changes within it."""
    stream, period = new_stream("sleeper", event="offcpu-time"), 8 * SECOND
    options = chunk_at(DAY + 4 * SECOND, {cgroup_of(CART): 1}, start_ns=DAY - 5 * SECOND, pods=[
        CART, {**CART, "labels": {"track": "canary"}, "since_ns": DAY + 2 * SECOND}])
    records = options["records"]  # they end with the sample's period and cgroup
    options["records"] = records[:-16] + struct.pack("<Q", period) + records[-8:]
    event, = stream.events(1)
    event["chunk"]["period"] = period
    stream.send(collector, 0, events=[{**event, "within_span": True}], **options)


def check_wait_over_midnight(collector):
    for times, seconds in ({}, 8), ({"to": time_text(DAY)}, 3.5), ({"from_": time_text(DAY)}, 4.5):
        rows = collector.report(event="offcpu-time", by="pod_label_track", **times)["rows"]
        assert {row["pod_label_track"]: row["self"] for row in rows} == {"canary": seconds * SECOND}


def test_only_hosts_and_days_with_a_change_read_segments(collector, data_directory):
    samples = send_cluster(collector)
    send_wait_over_midnight(collector)
    check_wait_over_midnight(collector)
    collector.compact()
    check_wait_over_midnight(collector)
    collector.stop()
    for segment in collector.objects("segments"):
        segment.write_bytes(b"")
    collector.start()
    for key, query in [("pod_label_app_kubernetes_io_name", {}), ("service", {}),
                       ("pod_label_track", {"host": ["node-2", "node-3"]}),
                       ("pod_label_track", {"to": time_text(DAY), "event": "cpu-clock"})]:
        assert by(collector, key, **query) == Counter(
            sample[key] for sample in samples if sample["host"] in query.get("host", sample["host"])
            and ("to" not in query or sample["time"] < DAY))
    assert "damaged" in warnings_of(collector, by="pod_label_track")
    # The names of the labels have not changed.
    assert "pod_label_track" in collector.get(
        "labels", host="node-0", match='namespace="shop"').json()["labels"]


CART = pod("shop", "cart-1", workload="cart", labels={"track": "stable", "team": "a"})
LEDGER = pod("bank", "ledger-1", workload="ledger", labels={"secret": "x"})
BOTH = {cgroup_of(CART): 3, cgroup_of(LEDGER): 4}


@pytest.fixture(scope="module")
def shared(module_lab):
    return module_lab.collector()


def test_a_host_names_only_its_own_pods(shared):
    new_stream("own-1").send(shared, 0, **chunk_at(0, BOTH, pods=[CART, LEDGER]))
    new_stream("own-2").send(shared, 0, **chunk_at(0, BOTH, pods=[{**LEDGER, "namespace": "shop"}]))
    new_stream("own-3").send(shared, 0, **chunk_at(0, BOTH))
    for _ in "packs", "segments":
        assert by(shared, "host", host="own-*", match='namespace="shop"') == \
            {"own-1": 3, "own-2": 4}
        assert by(shared, "service", host="own-*") == {"cart": 3, "ledger": 8, "worker": 10}
        shared.compact()
    assert UNNAMED not in warnings_of(shared, host="own-1", by="namespace")
    assert "could not watch" in warnings_of(shared, host="own-2", by="namespace")
    assert "--kubernetes" in warnings_of(shared, host="own-3", match='workload!="x"')
    assert UNNAMED not in warnings_of(shared, host="own-*", by="pod")
    for route in "export/perf.data", "export/symbols.tar", "export/folded":
        for host, warns in ("own-1", False), ("own-2", True):
            answer = shared.get(route, host=host, match='namespace="shop"')
            assert (UNNAMED in str(answer.headers)) == warns, (route, host)


def test_late_names_apply_to_samples_of_any_time(shared):
    jobs = [pod("batch", f"job-{i}") for i in range(12)]
    stream = new_stream("late")
    stream.send(shared, 0, **chunk_at(0, {cgroup_of(job): 1 for job in jobs}))
    early = {"host": "late", "to": time_text(HOUR)}
    assert by(shared, "namespace", **early) == {"": 12}
    stream.send(shared, 1, dropped=True, **chunk_at(DAY, {}, pods=[
        {**job, "since_ns": DAY} for job in jobs]))
    assert by(shared, "pod_name", **early) == {job["name"]: 1 for job in jobs}


def test_containers_add_up_and_a_pod_keeps_its_first_names(shared):
    second = container_id("restarted")
    sandbox = cgroup_path(CART["uid"], container_id("sandbox"))
    stream = new_stream("restart")
    stream.send(shared, 1, **chunk_at(SECOND, {cgroup_path(CART["uid"], second): 2, sandbox: 1},
                                      pods=[{**CART, "containers": {second: "app"}}]))
    stream.send(shared, 0, **chunk_at(0, {cgroup_of(CART): 3}, pods=[{**CART, "workload": "old"}]))
    stream.send(shared, 2, **chunk_at(2 * SECOND, {}, pods=[{**CART, "workload": "orphan"}]))
    assert by(shared, "container_name", host="restart") == {"app": 5, "": 1}
    assert by(shared, "workload", host="restart") == {"cart": 6}


def test_of_keys_with_one_name_the_exact_spelling_wins_and_else_the_first(shared):
    labels = {"a/b": "slash", "a_b": "exact", "a.b": "dot", "c/d": "slash", "c.d": "dot"}
    new_stream("clash").send(shared, 0, **chunk_at(0, {cgroup_of(CART): 1},
                                                   pods=[{**CART, "labels": labels}]))
    assert by(shared, "pod_label_a_b", host="clash") == {"exact": 1}
    assert by(shared, "pod_label_c_d", host="clash") == {"dot": 1}


def test_labels_lists_those_of_the_selected_pods(shared):
    def names(**query):
        return [name.removeprefix("pod_label_") for name in shared.get(
            "labels", host="names", **query).json()["labels"] if name.startswith("pod_label_")]

    new_stream("names").send(shared, 0, **chunk_at(0, BOTH, pods=[CART, LEDGER]))
    assert names() == ["secret", "team", "track"]
    assert names(match='namespace="shop"') == ["team", "track"]
    assert names(match='namespace="none"') == []
    new_stream("names").send(shared, 0, **chunk_at(HOUR, BOTH, pods=[
        {**CART, "labels": {"team": "a", "new": ""}, "since_ns": HOUR}]))
    assert names(match='namespace="shop"') == ["new", "team", "track"]
    assert names(match='namespace="shop"', from_=time_text(HOUR)) == ["new", "team"]


def test_a_label_of_a_host_keeps_its_meaning(shared):
    own = {"service": "api", "namespace": "", "pod_label_track": "own"}
    new_stream("label-1", labels=own).send(shared, 0, **chunk_at(0, BOTH, pods=[CART, LEDGER]))
    new_stream("label-2").send(shared, 0, **chunk_at(0, BOTH, pods=[CART, LEDGER]))
    for _ in "packs", "segments":
        assert by(shared, "service", host="label-*") == {"api": 7, "cart": 3, "ledger": 4}
        assert by(shared, "namespace", host="label-*") == {"": 7, "shop": 3, "bank": 4}
        assert by(shared, "pod_label_track", host="label-*") == {"own": 7, "stable": 3, "": 4}
        assert by(shared, "workload", host="label-*", match='service="api"') == \
            {"cart": 3, "ledger": 4}
        assert by(shared, "host", host="label-*", match='namespace="shop"') == {"label-2": 3}
        assert by(shared, "service", host="label-1", match='service="api"') == {"api": 7}
        shared.compact()


def test_a_fleet_with_the_label_service_is_listed_and_warned_as_for_any_label(collector):
    for name in "api", "db":
        new_stream(name, labels={"service": name}).send(collector, 0, **chunk_at(0, BOTH))
    assert "did you mean 'api'" in warnings_of(collector, match='service="apii"')
    assert warnings_of(collector, match='service="api"', by="service") == ""
    new_stream("plain").send(collector, 0, **chunk_at(0, {"/": 1}))
    assert "no host has" not in warnings_of(collector, match='service="worker"')
    assert list(collector.hosts(match='service="api"')) == ["api"]
    assert [row["host"] for row in collector.streams(match='service="api"').values()] == ["api"]
    assert len(collector.hosts(match='namespace="shop"')) == 3


def test_every_route_takes_the_keys(shared, lab):
    stream = new_stream("routes")
    canary = {**CART, "labels": {"track": "canary"}, "since_ns": SECOND // 2 + 1}
    stream.send(shared, 0, **chunk_at(0, BOTH, pods=[CART, canary, LEDGER]))
    for _ in "packs", "segments":
        query = {"host": "routes", "match": 'namespace="shop",pod_label_track="stable"'}
        folded = shared.get("export/folded", **query).text
        assert sum(int(line.split()[-1]) for line in folded.splitlines()) in (2, 2 * PERIOD)
        file = shared.download(lab.new_directory("download") / "perf.data", **query)
        script = lab.processes.run(["perf", "script", "-F", "period", "-i", file]).stdout
        assert script.split() == [str(PERIOD)] * 2
        frames = shared.get("tree", host="routes", by="pod_label_track").json()["frames"]
        assert {frame["name"]: frame["total"] for frame in frames
                if frame.get("key") and frame["name"] in ("stable", "canary")} == \
            {"stable": 2 * PERIOD, "canary": PERIOD}
        assert shared.get("histogram", **query).json()["samples"] == 2
        diff = shared.get("diff", host="routes", by="pod_label_track", match='namespace="shop"',
                          base_match='namespace="bank"').json()
        assert {row["pod_label_track"] for row in diff["rows"]} == {"stable", "canary", ""}
        assert len(shared.get("threads", **query).json()["threads"]) == 1
        shared.compact()


def test_beyond_the_limit_only_labels_that_changed_are_forgotten(shared):
    stream = new_stream("flips")
    for number in range(3):
        flips = [{**CART, "containers": {}, "since_ns": number * SECOND + i,
                  "labels": {"track": f"{number}-{i % 2}", "team": "a", "zone": "z"}}
                 for i in range(2100)]
        stream.send(shared, number, **chunk_at(number * SECOND, {cgroup_of(CART): number + 1},
                                               pods=flips))
    assert by(shared, "pod_label_track", host="flips") == {"": 1, "1-1": 2, "2-1": 3}
    assert by(shared, "pod_label_team", host="flips") == {"a": 6}

    # A late chunk shows that the team was not the same in all of the forgotten time.
    new_stream("flips").send(shared, 0, **chunk_at(0, {}, pods=[
        {**CART, "labels": {"team": "b", "zone": "z"}, "since_ns": 5000}]))
    assert by(shared, "pod_label_team", host="flips") == {"": 1, "a": 5}
    assert by(shared, "pod_label_zone", host="flips") == {"z": 6}


def test_labels_that_a_nearer_chunk_moves_past_others(shared):
    """The host's wall clock is set forward by an hour between its two streams."""
    states = [{**CART, "labels": {"track": track}, "since_ns": time * SECOND}
              for track, time in [("a", 0), ("b", 10), ("b", 20), ("a", 30), ("c", 40)]]
    new_stream("moved").send(shared, 0, **chunk_at(0, {}, pods=states))
    new_stream("moved").send(shared, 0, **chunk_at(25 * SECOND, {cgroup_of(CART): 1}))
    Stream("moved", origin=anchor(MIDNIGHT + HOUR)).send(
        shared, 0, **chunk_at(10 * SECOND, {cgroup_of(CART): 2}, pods=[states[1]]))
    assert by(shared, "pod_label_track", host="moved") == {"b": 3}


def test_a_pod_gets_names_for_so_many_containers(shared):
    stream = new_stream("crashes")
    states = [{**CART, "containers": {f"{i:064x}": "app" for i in range(first, first + 256)}}
              for first in range(0, 16384 + 1, 256)]
    stream.send(shared, 0, **chunk_at(0, {}, pods=states[:32]))
    stream.send(shared, 1, **chunk_at(SECOND, {
        cgroup_path(CART["uid"], f"{i:064x}"): i - 16382 for i in (16383, 16384)},
        pods=states[32:]))
    assert by(shared, "container_name", host="crashes") == {"app": 1, "": 2}


def test_a_host_gets_names_for_so_many_pods_in_an_hour(shared):
    stream = new_stream("many")
    jobs = [{**pod("batch", "job", []), "uid": f"{i:032x}"} for i in range(10_001)]
    for number, first in enumerate(range(0, len(jobs), 4000)):
        stream.send(shared, number, **chunk_at(number * SECOND, {}, pods=jobs[first:first + 4000]))
    stream.send(shared, 3, **chunk_at(3 * SECOND, {
        cgroup_path(job["uid"], "", "cgroupfs"): count for count, job in enumerate(jobs[-2:], 1)}))
    assert by(shared, "namespace", host="many") == {"batch": 1, "": 2}


def test_pods_go_with_their_samples_and_their_host(lab):
    def rows():
        return [catalog.run(collector, f"SELECT COUNT(*) FROM {table}")[0][0]
                for table in ("pods", "pod_containers", "pod_labels", "pod_label_names")]

    collector = lab.collector()
    old = new_stream("node")
    old.send(collector, 0, **chunk_at(0, {cgroup_of(CART): 1}, pods=[CART]))
    new_stream("node").send(collector, 0, **chunk_at(2 * DAY, BOTH, pods=[LEDGER]))
    collector.restart()
    collector.compact()
    assert rows() == [2, 2, 2, 3]
    collector.delete(f"streams/{old.id}")
    collector.restart()
    collector.compact()
    wait_until(lambda: rows() == [1, 1, 1, 1], "the ended pod's removal")
    assert by(collector, "namespace") == {"bank": 4, "": 3}
    collector.delete("hosts/node")
    assert rows() == [0, 0, 0, 0]
