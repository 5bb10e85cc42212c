"""Reports with more rows, and more samples, than a query's memory holds at once."""

import random
from collections import defaultdict

import pytest

from harness.crafted import Recording

BASE, PIDS, STACKS, DEPTH = 0x400000, range(100, 140), 600, 20


def stack(number):
    """Leaf first. Its outermost frame is the leaf of the next stack."""
    return [BASE + 16 * (number * DEPTH + depth) for depth in range(DEPTH + 1)]


@pytest.fixture(scope="module")
def crowd(module_lab):
    """A collector with 18 MiB for a query, and [samples, self, total] by pid and address."""
    chance = random.Random(1)
    recording = Recording()
    truth = defaultdict(lambda: [0, 0, 0])
    for pid in PIDS:
        recording.mmap(pid, BASE, "/bin/big", size=1 << 20)
    repeated = [(chance.choice(PIDS), stack(chance.randrange(50))[:1]) for _ in range(100_000)]
    for pid, addresses in [(pid, stack(n)) for n in range(STACKS) for pid in PIDS] + repeated:
        period = chance.randrange(1, 10**9 if len(addresses) > 1 else 10**7)
        recording.sample(pid, addresses, period=period)
        truth[pid, addresses[0]][0] += 1
        truth[pid, addresses[0]][1] += period
        for address in addresses:
            truth[pid, address][2] += period

    collector = module_lab.collector("--memory", "48M")
    path = recording.write(module_lab.directory / "perf.data")
    module_lab.agent("big").import_file(path, "--chunk-bytes", "512K", to=collector)
    collector.compact()
    return collector, truth


def figures(rows):
    return [((row["pid"], BASE + int(row["symbol"].removeprefix("big+"), 16)),
             [row["samples"], row["self"], row["total"]]) for row in rows]


@pytest.mark.parametrize("limit", [1, 3000])
def test_the_first_rows_are_exact_where_not_all_fit(crowd, limit):
    collector, truth = crowd
    report = collector.report(by="pid,symbol", limit=limit)
    assert (report["row_count"], report["samples"]) == (len(truth), 124_000)
    assert figures(report["rows"]) == sorted(
        (row for row in truth.items() if row[1][0]), key=lambda row: row[1][1:],
        reverse=True)[:limit]


def test_all_rows_are_refused_or_exact(crowd):
    collector, truth = crowd
    assert "--memory" in collector.get("report", status=422, by="pid,symbol", limit=0).error
    rows = collector.report(by="pid,symbol", match='pid="100"')["rows"]
    assert dict(figures(rows)) == {key: sums for key, sums in truth.items() if key[0] == 100}
