"""Seeded fuzzing of what the web page parses itself, in Node: times, filters, searches and URLs.

PERFLEET_FUZZ_SEED gives other inputs.
"""

import json
import os
import random
import re
from datetime import datetime
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest

from harness import ROOT, machine
from harness.chunks import Stream

ROUNDS = 1000
NOW = 1_798_761_599_000  # the last second of a year
LAST_TIME = 9_214_646_400_000
ZONES = ["UTC", "America/St_Johns", "Pacific/Kiritimati"]

# Reads a function's name and lists of arguments, and prints the results. NaN becomes null.
DRIVER = """
import * as matchers from "./core/matchers";
import * as times from "./core/parse_time";
import { resolveTimes } from "./core/scope";
import { urlWith } from "./core/state";
import { fineIso, formatSpan, parseFine } from "./core/time";
import { nameTest } from "./flame/search";
const functions = { ...matchers, ...times, formatSpan, resolveTimes, fineIso, parseFine,
    finds: (search, name) => nameTest(search)(name),
    visit(url) { location = new URL(url); popstate(); return urlWith({}); } };
const [name, calls] = JSON.parse(require("fs").readFileSync(0, "utf8"));
console.log(JSON.stringify(calls.map((call) => functions[name](...call))));
"""
WINDOW = """var location = new URL("http://page/"), popstate;
var addEventListener = (_, listener) => popstate = listener;"""

TIMES = ["14:05", " Around 2:05 PM ", "23:59:59.999 to 00:01", "14:04-14:05", "2026/1/2 14:05",
         "2026-01-02T15:05:00+01:00", "1767362640 .. 1767362700.5", "1767362700000", "2024-02-29",
         "last 2 hours", "1h30m", "now-1.5d to now", "5 min ago – now", "2261-12-31 23:59z",
         "1970-01-01 00:00"]
FILTERS = ["host=web-2", ' host == "a\\"b" ', "host=*-2, env!=prod", '{env=~"p.*", a!~`x`}',
           "comm='x',", "host\u00a0=\u201cweb\u201d"]
ODD = [*"019 :-+./,=!~*\\\"'`{}()[]|^$%&#?<>\t\n\u00a0\u201c\u201dé😀", "99999999999", " to "]


@pytest.fixture
def chance():
    return random.Random(int(os.environ.get("PERFLEET_FUZZ_SEED", 1)))


@pytest.fixture(scope="module")
def call(module_lab):
    run, directory = module_lab.processes.run, module_lab.directory
    bundle, given = directory / "parsers.js", directory / "input"
    given.write_text(DRIVER)
    with open(given) as source:
        run(["esbuild", "--bundle", "--platform=node", f"--outfile={bundle}",
             f"--banner:js={WINDOW}"], stdin=source, cwd=ROOT / "collector/api/web",
            env={"NODE_PATH": "/usr/share/nodejs"})

    def results(name, calls, zone="UTC"):
        """Each call with its result. An exception fails the test."""
        given.write_text(json.dumps([name, calls]))
        with open(given) as source:
            node = run([machine.require_program("node"), bundle], stdin=source, env={"TZ": zone})
        return list(zip(calls, json.loads(node.stdout), strict=True))

    return results


def mutated(chance, seeds):
    text = chance.choice(seeds)
    for _ in range(chance.randrange(4)):
        at = chance.randint(0, len(text))
        piece = chance.choice(["", chance.choice(ODD), chance.choice(seeds)[chance.randrange(9):]])
        text = text[:at] + piece + text[at + chance.randrange(3):]
    return text


def calendar(utc):
    return {"now": NOW, "latest": NOW, "utc": utc}


def is_askable(span):
    """The API takes whole milliseconds from 1970 on, whose nanoseconds fit in 63 bits."""
    return (isinstance(span["from"], int) and isinstance(span["to"], int)
            and 0 <= span["from"] < span["to"] < 2**63 // 10**6)


@pytest.mark.parametrize("zone", ZONES)
def test_any_text_is_a_span_or_nothing(call, chance, zone):
    found = call("parseSpan", [[mutated(chance, TIMES), calendar(chance.random() < 0.5)]
                               for _ in range(ROUNDS)], zone)
    spans = [(text, span) for (text, _), span in found if span]
    assert ROUNDS / 10 < len(spans) < ROUNDS * 9 / 10
    assert [(text, span) for text, span in spans if not is_askable(span)] == []


@pytest.mark.parametrize("zone, utc", [("America/St_Johns", True), ("Asia/Kolkata", False)])
def test_a_span_that_is_shown_reads_back(call, chance, zone, utc):
    """Where clocks are put back, a local time is ambiguous."""
    spans = []
    for _ in range(ROUNDS):
        unit = chance.choice([1, 1000, 60_000])
        start = chance.randrange(1, (LAST_TIME - 10**11) // unit) * unit
        spans.append({"from": start, "to": start + unit * int(10**chance.uniform(0, 6))})
    texts = [text for _, text in call("formatSpan", [[span, utc] for span in spans], zone)]
    read = call("parseSpan", [[text, calendar(utc)] for text in texts], zone)
    assert [(text, span) for ((text, _), found), span in zip(read, spans) if found != span] == []


def test_a_time_within_a_lane_keeps_its_microseconds(call, chance):
    times = [NOW - chance.randrange(10**14) / 1000 for _ in range(ROUNDS)]
    texts = [text for _, text in call("fineIso", [[time] for time in times])]
    assert [datetime.fromisoformat(text).timestamp() * 1000 for text in texts] == \
        pytest.approx(times, abs=0.0006)
    assert [time for _, time in call("parseFine", [[text] for text in texts])] == \
        pytest.approx(times, abs=0.0006)
    read = call("parseFine", [[mutated(chance, texts)] for _ in range(ROUNDS)])
    assert {time is None for _, time in read} == {False, True}


def test_any_times_in_a_link_give_spans(call, chance):
    stored = {"from": "2026-01-02T14:04:00.000000000Z", "to": "2026-01-02T14:06:00.000000000Z"}
    states = [{"tz": "", "versus": [], **{
        prefix + end: chance.choice(["", "now-1h", mutated(chance, TIMES)])
        for prefix in ("", "pick_", "base_") for end in ("from", "to")}} for _ in range(ROUNDS)]
    found = call("resolveTimes", [[state, stored, NOW] for state in states])
    assert {bool(times["unreadable"]) for _, times in found} == {False, True}
    assert [(state, times) for (state, *_), times in found
            if not all(is_askable(times[name]) for name in ("range", "pick") if times[name])] == []


def test_no_filter_loses_its_words(call, chance):
    def words(text):
        return re.findall(r"host|env|prod|web|comm", text)

    found = call("conditionsFrom", [[mutated(chance, FILTERS)] for _ in range(ROUNDS)])
    assert [text for (text,), parts in found if words(text) != words(" ".join(parts))] == []


def test_a_selector_splits_into_its_conditions(call, chance):
    selectors = [[f"label{n}{chance.choice(['=', '!=', '=~', '!~'])}"
                  + json.dumps(mutated(chance, FILTERS)) for n in range(chance.randint(1, 4))]
                 for _ in range(ROUNDS)]
    for name in ("splitSelector", "conditionsFrom"):
        found = call(name, [["{" + ", ".join(conditions) + "}"] for conditions in selectors])
        assert [(text, parts) for ((text,), parts), conditions in zip(found, selectors)
                if parts != conditions] == []


def test_the_collector_reads_a_condition_as_it_was_meant(call, chance, collector):
    allowed = [piece for piece in ODD if piece not in "\t\n"]
    values = sorted({"h" + "".join(chance.choices(allowed, k=4)) + "t" for _ in range(40)})
    typed = call("conditionsFrom", [[f" note = {value} "] for value in values])
    exact = call("equals", [["note", value] for value in values])
    for number, value in enumerate(values):
        Stream(f"host{number}", labels={"note": value}).send(collector, 0)
    for number, value in enumerate(values):
        assert list(collector.hosts(match=exact[number][1])) == [f"host{number}"], value
        assert f"host{number}" in collector.hosts(match=typed[number][1]), value


def test_any_search_finds_its_own_text(call, chance):
    searches = [mutated(chance, ["std::sort<int*>", "main.(*T).Run", "^(a|b)+$"])
                for _ in range(ROUNDS)]
    found = call("finds", [[search, f"<{search}>"] for search in searches])
    assert [search for (search, _), finds in found if not finds] == []


def test_a_link_keeps_its_state(call, chance):
    states = [{"search": [mutated(chance, FILTERS)], "from": [mutated(chance, TIMES)],
               "match": [mutated(chance, FILTERS) for _ in range(2)]} for _ in range(ROUNDS)]
    urls = [f"http://page/?{urlencode(state, doseq=True)}" for state in states]
    for state, (_, url) in zip(states, call("visit", [[url] for url in urls])):
        assert parse_qs(urlsplit(url).query) == parse_qs(urlencode(state, doseq=True))

    damaged = [[f"http://page/?host=a*&{mutated(chance, [url[13:]])}"] for url in urls]
    settled = [[url] for _, url in call("visit", damaged)]
    assert [url for (url,), again in call("visit", settled) if again != url] == []
