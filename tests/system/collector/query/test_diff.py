"""diff on recordings drawn from known shares, and on real runs."""

import csv
import io
import random

import pytest

from harness import workload
from harness.crafted import Event, Recording, build_id, symbol_file

BASE, MODULE, SAMPLES = 0x400000, build_id("service"), 12_000
HOSTILE = '=cmd|"x",\x1b[2J'
NAMES = ["suspect", "large", HOSTILE] + [f"small_{i}" for i in range(3000)]
PERIODS = {
    "even": lambda chance: 1000,
    "uneven": lambda chance: 1 + int(chance.lognormvariate(10, 1.5)),
}


def weights(suspect):
    """The suspect's extra share comes out of one other function, which so moves as far."""
    tail = [1 / (rank + 10) for rank in range(len(NAMES) - 2)]
    scale = 0.5 / sum(tail)
    return [suspect, 0.5 - suspect] + [weight * scale for weight in tail]


def draw(seed, suspect=0.10, period=PERIODS["even"], count=SAMPLES):
    chance = random.Random(seed)
    return [(function, period(chance))
            for function in chance.choices(range(len(NAMES)), weights(suspect), k=count)]


@pytest.fixture(scope="module")
def fleet(module_lab):
    collector = module_lab.collector()
    functions = {0x1000 + 0x100 * i: name for i, name in enumerate([*NAMES, "main"])}
    collector.put(f"symbols/{MODULE.hex()}", symbol_file(MODULE, functions), status=200)

    def send(host, samples, at=1000, event="cycles", version="1"):
        recording = Recording(Event(event))
        recording.comm(7, "service")
        recording.mmap(7, BASE, "/bin/service", MODULE, size=0x100000)
        for function, period in samples:
            recording.sample(7, [BASE + 0x1010 + 0x100 * i for i in (function, len(NAMES))],
                             period=period)
        path = recording.write(module_lab.new_directory("recording") / "perf.data")
        module_lab.agent(host).import_file(path, "--at", at, "--label", f"version={version}",
                                           "--label", "change=1234", to=collector)

    send("web", draw(1))
    send("web", draw(2), at=2000)
    send("web", draw(3, 0.13), at=3000, version="2")
    send("brief", draw(4, period=lambda _: 100_000, count=300))
    for seed in range(3):
        send(f"uneven-{seed}", draw(10 + seed, period=PERIODS["uneven"]))
    send("uneven-slow", draw(20, 0.25, PERIODS["uneven"]))
    # As many samples as on web, but the suspect's take half as long again.
    send("longer", [(f, period * 3 // 2 if f == 0 else period) for f, period in draw(5)])
    send("one-stall", draw(6) + [(0, 1000 * SAMPLES // 4)])
    send("faults", draw(7, count=10), event="page-faults")
    return collector


FIRST = {"base_host": "web", "base_to": 1500}
SECOND = {"host": "web", "from_": 1500, "to": 2500}
THIRD = {"host": "web", "from_": 2500}


def diff(collector, **query):
    return collector.get("diff", **{"by": "symbol", "limit": 0, **query}).json()


def flagged(answer):
    names = [row["symbol"] for row in answer["rows"] if row["significant"]]
    assert len(names) == answer["significant_count"]
    return names


def test_rows_are_the_two_reports_side_by_side(fleet):
    answer = diff(fleet, **THIRD, **FIRST)
    for prefix, side, report in [
        ("", answer, fleet.report(by="symbol", **THIRD)),
        ("base_", answer["base"], fleet.report(by="symbol", host="web", to=1500)),
    ]:
        assert [side[key] for key in ("samples", "period", "loss")] == [
            SAMPLES, report["period"], report["loss"]]
        assert {row["symbol"]: [row[prefix + key] for key in ("samples", "self", "total", "share")]
                for row in answer["rows"] if row[prefix + "total"]} == {
            row["symbol"]: [row["samples"], row["self"], row["total"], row["self"] / side["period"]]
            for row in report["rows"]}
    assert all(row["change"] == row["share"] - row["base_share"] for row in answer["rows"])
    assert diff(fleet, limit=5, **THIRD, **FIRST) == {**answer, "rows": answer["rows"][:5]}


@pytest.mark.parametrize("query", [
    {**SECOND, **FIRST},
    {"host": "brief", **FIRST},
    {**SECOND, "base_host": "brief", "base_from": 0},
    {"host": "uneven-0", "base_host": "uneven-1"},
    {"host": "uneven-1", "base_host": "uneven-2"},
    {"host": "uneven-2", **FIRST},
])
def test_noise_is_not_flagged(fleet, query):
    answer = diff(fleet, **query)
    assert answer["row_count"] > 1500 and answer["samples"] and answer["base"]["samples"]
    assert flagged(answer) == []


@pytest.mark.parametrize("query", [
    {**THIRD, **FIRST},
    {**THIRD, "base_from": 1500, "base_to": 2500},
    {"host": "web", "match": 'version="2"', "base_match": 'version="1"'},
])
def test_ten_to_thirteen_percent_comes_first(fleet, query):
    answer = diff(fleet, **query)
    first = answer["rows"][0]
    assert flagged(answer) == ["suspect", "large"] and first["symbol"] == "suspect"
    assert (first["base_share"], first["share"]) == pytest.approx((0.10, 0.13), abs=0.01)


def test_periods_count_as_far_as_they_can_be_trusted(fleet):
    assert flagged(diff(fleet, host="uneven-slow", base_host="uneven-0")) == ["suspect", "large"]
    assert flagged(diff(fleet, host="longer", **FIRST))[0] == "suspect"
    stall = diff(fleet, host="one-stall", **FIRST)
    assert stall["rows"][0]["symbol"] == "suspect" and stall["rows"][0]["change"] > 0.15
    assert flagged(stall) == []


def test_both_sides_have_one_event(fleet):
    answer = diff(fleet, host="faults", **FIRST)
    assert (answer["event"], answer["base"]["samples"], flagged(answer)) == ("page-faults", 0, [])
    assert "page-faults" in answer["base"]["warnings"][0]
    answer = diff(fleet, host="nobody", **FIRST)
    assert (answer["event"], answer["samples"], answer["base"]["samples"]) == ("cycles", 0, SAMPLES)


def test_text_and_csv_show_the_same_rows(fleet):
    query = {"by": "pid,symbol", "limit": 0, **THIRD, **FIRST}
    rows = diff(fleet, **query)["rows"]
    text = fleet.get("diff", format="text", **query).text
    lines = [line.split() for line in text.splitlines() if not line.startswith("#")]
    assert len(lines) == len(rows) and "\x1b" not in text and f"2 of {len(rows)} rows" in text
    assert lines[0] == [f"{rows[0]['base_share']:.2%}", f"{rows[0]['share']:.2%}",
                        f"{rows[0]['change']:+.2%}", "*", "7", "suspect"]
    cells = list(csv.DictReader(io.StringIO(fleet.get("diff", format="csv", **query).text)))
    assert len(cells) == len(rows)
    for cell, row in zip(cells, rows):
        assert cell.pop("symbol") == "'" * (row["symbol"] == HOSTILE) + row.pop("symbol")
        assert cell.pop("significant") == str(row.pop("significant")).lower()
        assert {key: float(value) for key, value in cell.items()} == pytest.approx(row)


@pytest.mark.parametrize("query, cause", [
    ({}, "base_from, base_to, base_host, base_match or base_event"),
    ({"base_from": "yesterday"}, "base_from: "),
    ({"base_from": 2, "base_to": 1}, "base_from (2) is later than base_to (1)"),
    ({"base_match": "{"}, "base_match: "),
    ({"base_host": "web", "by": "symbl"}, "did you mean 'symbol'"),
    ({"base_host": "brief", "host": "brief", "by": "change"}, "column 'change'"),
])
def test_a_wrong_call_names_its_cause(fleet, query, cause):
    assert cause in fleet.get("diff", status=400, **query).error


def test_compaction_changes_no_verdict(fleet):
    before = diff(fleet, host="uneven-slow", base_host="uneven-0")
    fleet.compact()
    assert diff(fleet, host="uneven-slow", base_host="uneven-0") == before


def test_real_runs(lab, collector):
    for host, percent in [("before", 10), ("after", 13)]:
        lab.agent(host).record("-F", 10_000, "-e", "cpu-clock:u", to=collector,
                               command=workload("split", 1.5, 1, percent))
    first = diff(collector, host="after", base_host="before")["rows"][0]
    assert (first["symbol"], first["significant"]) == ("heavy_work", True)
