"""The names and values that a selector can use."""

import pytest

from harness.crafted import Event, Recording

OWN = {"host", "comm", "pid", "tid", "cpu", "cgroup", "container"}


@pytest.fixture(scope="module", params=["packs", "segments"])
def fleet(request, module_lab):
    collector = module_lab.collector()
    for host, at, event, labels, processes in [
        ("web-1", 1000, "cpu-clock", ["role=web", "zone=a"], {9: "nginx", 100: "<b>\"cron\""}),
        ("web-2", 1000, "cpu-clock", ["role=web"], {20: "nginx"}),
        ("db-1", 2000, "page-faults", ["role=db", "shard=7"], {30: "postgres"}),
    ]:
        recording = Recording(Event(event))
        recording.comm(5, "unsampled")
        for pid, comm in processes.items():
            recording.comm(pid, comm)
            recording.mmap(pid, 0x10000, f"/bin/program{pid}")
            recording.sample(pid, [0x10010])
        path = recording.write(module_lab.new_directory("recording") / "perf.data")
        module_lab.agent(host).import_file(
            path, "--at", at, *[f"--label={label}" for label in labels], to=collector)
    if request.param == "segments":
        collector.compact()
    return collector


def test_names_follow_the_selection(fleet):
    def labels(**query):
        names = fleet.get("labels", **query).json()["labels"]
        assert names == sorted(set(names)) and OWN <= set(names)
        return set(names) & {"role", "shard", "zone"}

    assert labels() == {"role", "shard", "zone"}
    assert labels(host="web-2") == {"role"}
    assert labels(match='role="web"') == labels(to=1500) == {"role", "zone"}
    assert labels(event="page-faults") == {"role", "shard"}
    assert labels(host="nobody") == labels(event="nothing") == set()


@pytest.mark.parametrize("name, query, values", [
    ("role", {}, ["db", "web"]),
    ("zone", {}, ["a"]),
    ("host", {"from_": 1500}, ["db-1"]),
    ("host", {"event": "cpu-clock"}, ["web-1", "web-2"]),
    ("host", {"match": 'comm=~".*cron.*"'}, ["web-1"]),
    ("role", {"focus": "program30"}, ["db"]),
    ("comm", {}, ['<b>"cron"', "nginx", "postgres"]),
    ("comm", {"event": "page-faults"}, ["postgres"]),
    ("comm", {"focus": "program20"}, ["nginx"]),
    ("pid", {}, ["9", "20", "30", "100"]),
    ("container", {}, []),
    ("unheard_of", {}, []),
])
def test_values_follow_the_selection(fleet, name, query, values):
    assert fleet.get(f"labels/{name}/values", **query).json()["values"] == values


def test_a_limit_says_how_many_there_are(fleet):
    assert fleet.get("labels/pid/values", limit=2).json() == {
        "value_count": 4, "values": ["9", "20"]}
    assert len(fleet.get("labels/pid/values", limit=0).json()["values"]) == 4
    assert "limit" in fleet.get("labels/pid/values", status=400, limit="many").error
