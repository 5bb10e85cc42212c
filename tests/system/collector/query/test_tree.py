"""GET tree, timeline/hosts and span, against recordings whose every sample is known."""

import random
from collections import Counter

import pytest

from harness import crafted

AT = "2030-01-01T14:00:00Z"
NAMES = [f"f{i}" for i in range(6)]
BASE = 0x400000


def random_samples(seed, count):
    """(command, stack from the root, period). Six functions make for much recursion."""
    rng = random.Random(seed)
    return [(rng.choice(["one", "two"]), tuple(rng.choices(NAMES, k=rng.randint(1, 6))),
             rng.randint(1, 1000)) for _ in range(count)]


SAMPLES = {"alpha": random_samples(1, 700), "beta": random_samples(2, 300)}
ALL = SAMPLES["alpha"] + SAMPLES["beta"]


@pytest.fixture(scope="module")
def fleet(module_lab):
    """One sample a millisecond from AT on. After its samples, beta loses 100."""
    collector = module_lab.collector()
    module = crafted.build_id("program")
    functions = {0x1000 + 0x100 * i: name for i, name in enumerate(NAMES)}
    collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, functions))
    for host, samples in SAMPLES.items():
        recording = crafted.Recording(step_ns=1_000_000)
        for pid, comm in enumerate(["one", "two"], 1):
            recording.comm(pid, comm)
            recording.mmap(pid, BASE, "/bin/program", module)
        for comm, stack, period in samples:
            addresses = [BASE + 0x1010 + 0x100 * NAMES.index(name) for name in reversed(stack)]
            recording.sample(1 if comm == "one" else 2, addresses, period=period)
        if host == "beta":
            recording.lost(100)
        path = recording.write(module_lab.directory / f"{host}.data")
        module_lab.agent(host).import_file(path, "--at", AT, to=collector)
    return collector


def paths(tree):
    """Each node's own samples and period, by the names on the way to it."""
    found, path = {}, []
    for depth, frame, samples, period in tree["nodes"]:
        assert depth <= len(path)
        path[depth:] = [None if frame == -1 else tree["frames"][frame]["name"]]
        assert tuple(path) not in found
        found[tuple(path)] = (samples, period)
    return found


def leaves(tree):
    return {path: sums for path, sums in paths(tree).items() if sums[0]}


def summed(path_of):
    samples, periods = Counter(), Counter()
    for comm, stack, period in ALL:
        if path := path_of(comm, stack):
            samples[path] += 1
            periods[path] += period
    return {path: (samples[path], periods[path]) for path in samples}


def callees(comm, stack):
    return stack[stack.index("f2"):] if "f2" in stack else None


def callers(comm, stack):
    return (*stack[stack.index("f2")::-1], comm) if "f2" in stack else None


VIEWS = [
    ({}, lambda comm, stack: (comm, *stack)),
    ({"by": "none"}, lambda comm, stack: stack),
    ({"direction": "callers"}, lambda comm, stack: (*stack[::-1], comm)),
    ({"root": "f2"}, callees),
    ({"root": "f2", "root_dso": "program", "direction": "callers"}, callers),
    ({"root": "f2", "root_dso": "other"}, lambda comm, stack: None),
]


@pytest.mark.parametrize("query, path_of", VIEWS)
def test_a_tree_has_every_stack(fleet, query, path_of):
    tree = fleet.get("tree", **query).json()
    assert leaves(tree) == summed(path_of)
    assert tree["pruned"] == {"samples": 0, "period": 0}
    assert (tree["samples"], tree["period"]) == (len(ALL), sum(sample[2] for sample in ALL))
    # Among siblings, commands come before functions.
    assert list(paths(tree)) == sorted(
        paths(tree), key=lambda path: [(name in NAMES, name) for name in path])


@pytest.mark.parametrize("query, path_of", VIEWS[:5])
@pytest.mark.parametrize("limit", [1, 7, 150])
def test_pruning_keeps_the_heaviest_nodes_and_all_samples(fleet, query, path_of, limit):
    tree = fleet.get("tree", limit=limit, **query).json()
    shown = {path for path in paths(tree) if None not in path}

    def cut(comm, stack):
        path = path_of(comm, stack)
        if not path or path in shown:
            return path
        return (*max([()] + [p for p in shown if p == path[:len(p)]], key=len), None)

    totals = Counter()
    for path, (_, period) in summed(path_of).items():
        totals.update({path[:n + 1]: period for n in range(len(path))})
    assert len(shown) == min(limit, len(totals))
    assert min(totals[p] for p in shown) >= max([0] + [totals[p] for p in totals.keys() - shown])
    assert leaves(tree) == summed(cut)
    assert tree["pruned"]["samples"] == sum(s[0] for p, s in leaves(tree).items() if None in p)


def test_depth_prunes_too(fleet):
    tree = fleet.get("tree", by="none", depth=2).json()
    assert leaves(tree) == summed(lambda _, stack: stack if len(stack) < 3 else (*stack[:2], None))


def test_frames_have_the_report_s_sums_whatever_is_pruned(fleet):
    tree = fleet.get("tree", by="none", limit=6, root="f0", depth=1).json()
    rows = fleet.report(by="dso,symbol")["rows"]
    for row in rows:
        row["name"] = row.pop("symbol")
    assert tree["frames"] == sorted(rows, key=lambda row: row["name"])
    assert tree["frame_count"] == 6
    assert len(fleet.get("tree", by="none", limit=2, depth=1).json()["frames"]) < 6


def test_a_tree_by_host_with_its_loss(fleet):
    tree = fleet.get("tree", by="host", depth=1).json()
    assert [(f["name"], f["total"]) for f in tree["frames"] if f.get("key") == "host"] == \
        [(host, sum(sample[2] for sample in samples)) for host, samples in SAMPLES.items()]
    assert tree["loss"]["lost_events"] == 100


def test_an_empty_selection(fleet):
    tree = fleet.get("tree", host="nobody").json()
    assert (tree["nodes"], tree["frames"], tree["samples"]) == ([], [], 0)
    timelines = fleet.get("timeline/hosts", host="nobody").json()
    assert (timelines["hosts"], timelines["start"]) == ([], None)
    assert fleet.get("span", host="nobody").json()["from"] is None


@pytest.mark.parametrize("path, query, status, message", [
    ("tree", {"limit": 0}, 400, "limit"),
    ("tree", {"depth": "deep"}, 400, "depth"),
    ("tree", {"direction": "up"}, 400, "callers"),
    ("tree", {"by": "symbol"}, 400, "comm"),
    ("tree", {"root_dso": "program"}, 400, "needs root"),
    ("timeline/hosts", {"step": "1us"}, 400, "1ms"),
])
def test_bad_parameters(fleet, path, query, status, message):
    assert message in fleet.get(path, status, **query).error


def test_the_limit_on_all_hosts_points(lab, tmp_path):
    collector = lab.collector()
    recording = crafted.Recording()
    recording.sample(1, [BASE])
    path = recording.write(tmp_path / "perf.data")
    for host in "abcdef":
        lab.agent(host).import_file(path, "--at", AT, to=collector)
    error = collector.get("timeline/hosts", 422, from_=AT, to="2030-01-01T14:03:00Z",
                          step="1ms").error
    assert "6 hosts would have 1080000 points, and the limit is 1000000" in error


def test_the_span_holds_the_samples(fleet):
    span = fleet.get("span", host="beta").json()
    assert "2030-01-01T13:59:59.99" < span["from"] <= "2030-01-01T14:00:00.000000000Z"
    assert "2030-01-01T14:00:00.299" < span["to"] < "2030-01-01T14:00:00.31"
    assert fleet.hosts()["beta"]["last_seen"] < span["now"]
    clipped = fleet.get("span", from_="2030-01-01T14:00:00.1Z", to="2030-01-01T14:00:00.2Z").json()
    assert (clipped["from"][17:], clipped["to"][17:]) == ("00.100000000Z", "00.200000000Z")


@pytest.mark.parametrize("compacted", [False, True])
def test_each_host_has_its_own_timeline_and_loss(fleet, compacted):
    if compacted:
        fleet.compact()
    answer = fleet.get("timeline/hosts", from_=AT, to="2030-01-01T14:00:01Z", step="20ms").json()
    assert (answer["start"], answer["step_ns"]) == ("2030-01-01T14:00:00.000000000Z", 20_000_000)
    assert [host["name"] for host in answer["hosts"]] == list(SAMPLES)
    for host, samples in zip(answer["hosts"], SAMPLES.values()):
        steps = [[sample[2] for sample in samples[i:i + 20]] for i in range(0, 1000, 20)]
        assert host["points"] == {"samples": [*map(len, steps)], "period": [*map(sum, steps)]}

    # One step for all of it reads the rollups.
    for query in ({"step": "20ms"}, {"step": "1d"}):
        hosts = fleet.get("timeline/hosts", **query).json()["hosts"]
        assert [(h["samples"], sum(h["points"]["samples"]), h["loss"]["lost_events"],
                 h["loss"]["share"]) for h in hosts] == [(700, 700, 0, 0), (300, 300, 100, 0.25)]


def test_deep_distinct_stacks_fit_a_small_budget(lab):
    """Few functions, but 600,000 ways through their call sites: a compiler looks like this."""
    rng = random.Random(3)
    collector = lab.collector("--memory", "96M")
    module = crafted.build_id("recursive")
    collector.put(f"symbols/{module.hex()}", crafted.symbol_file(module, {0x1000: "descend"}))
    recording = crafted.Recording()
    recording.comm(1, "compiler")
    recording.mmap(1, BASE, "/bin/recursive", module)
    depths = [rng.randint(80, 120) for _ in range(6000)]
    for depth in depths:
        recording.sample(1, [BASE + 0x1001 + rng.randrange(14) for _ in range(depth)], period=1)
    lab.agent("alpha").import_file(recording.write(lab.directory / "deep.data"), to=collector)
    collector.compact()

    assert sorted(collector.get("export/folded").text.splitlines()) == sorted(
        f"compiler{';descend' * depth} {count}" for depth, count in Counter(depths).items())
    [row] = collector.report(by="symbol")["rows"]
    assert (row["samples"], row["self"], row["total"]) == (6000, 6000, 6000)
