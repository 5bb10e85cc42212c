"""Frames of Python and the like in every kind of answer, on a fleet whose every sample is known."""

import csv
import io
import re
from collections import Counter
from xml.etree import ElementTree

import pytest

from harness.downloads import Download
from harness.polyglot import ODD_FILE, ODD_FUNCTION, fill, python, send
from harness.pyroscope import Querier, body_of, compile_messages, stacks_of
from harness.runtimes import Frame, functions, read_profile
from harness.source_module import SourceModule
from harness.viewers import go

CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"
MAIN, HOT, COLD = "<module> (/srv/app.py)", "hot (/srv/app.py)", "cold (/srv/app.py)"
ODD = f"{ODD_FUNCTION} ({ODD_FILE})"


@pytest.fixture(scope="module", params=["packs", "segments"])
def collector(request, module_lab):
    collector = fill(module_lab, module_lab.collector())
    if request.param == "segments":
        collector.compact()
    return collector


def folded(collector, **query):
    lines = collector.get("export/folded", weight="samples", **query).text.splitlines()
    return {tuple(stack.split(";")[1:]): int(count)
            for stack, _, count in (line.rpartition(" ") for line in lines)}


def totals(collector, key, **query):
    return {row[key]: row["total"] // 1000 for row in collector.report(by=key, **query)["rows"]}


def test_a_function_is_one_row_whatever_its_address(collector):
    assert collector.samples_by("symbol", host="py-*") == {
        HOT: 140, COLD: 60, "deflate": 20, "list_sort": 10, "collect": 6, "schedule": 4,
        "hot (/srv/lib.py)": 2, "<lambda> (/srv/app.py:30)": 2, "<lambda> (/srv/app.py:40)": 2,
        ODD: 2, "[python]": 2}
    assert collector.samples_by("symbol", host="jvm") == {"com.shop.Cart.total": 9}


def test_lines_and_files(collector):
    lines = collector.samples_by("srcline", host="py-*")
    assert [lines[f"/srv/app.py:{line}"] for line in (11, 12, 21)] == [100, 40, 60]
    assert totals(collector, "srcline", host="py-*")["/srv/app.py:3"] == 140
    assert collector.samples_by("srcfile", host="jvm") == {"Cart.java": 9}
    rows = collector.report(by="symbol,srcline", focus="^hot$", host="py-1")["rows"]
    assert {(row["symbol"], row["srcline"]): row["samples"] for row in rows if row["samples"]} == {
        (HOT, "/srv/app.py:11"): 50, (HOT, "/srv/app.py:12"): 20,
        ("hot (/srv/lib.py)", "/srv/lib.py:2"): 1}


def test_language_is_a_key(collector):
    assert collector.samples_by("language") == {"python": 210, "native": 41, "java": 9, "kernel": 4}
    assert totals(collector, "language") == {"python": 244, "native": 264, "java": 9, "kernel": 4}
    rows = collector.get("diff", by="language", host="jvm", base_host="py-1").json()["rows"]
    assert (rows[0]["language"], rows[0]["share"], rows[0]["base_share"]) == ("java", 1, 0)


def test_two_hosts_with_the_same_profile_do_not_differ(collector):
    rows = collector.get("diff", by="symbol,srcline", host="py-1", base_host="py-2").json()["rows"]
    assert len(rows) > 10 and not any(row["change"] for row in rows)


def test_the_interpreter_can_be_hidden(collector):
    shown, hidden = folded(collector, host="py-1"), folded(collector, host="py-1", interpreter=0)
    assert shown["Py_BytesMain", MAIN, "_PyObject_Call", HOT] == 70
    assert hidden[MAIN, HOT] == 70
    assert hidden[MAIN, COLD] == 35  # with the built-in that it calls
    assert hidden[MAIN, COLD, "deflate"] == 10
    assert hidden[MAIN, COLD, "schedule"] == 2
    assert hidden["Py_BytesMain", "collect"] == 3  # nothing else would be left of it
    assert sum(hidden.values()) == sum(shown.values())
    assert collector.samples_by("symbol", host="py-1", interpreter=0)[COLD] == 35
    assert totals(collector, "symbol", host="py-1", interpreter=0)["Py_BytesMain"] == 3
    assert collector.samples(focus="list_sort") == \
        collector.report(focus="list_sort", interpreter=0)["samples"] == 10


def test_pprof_has_function_file_and_lines(collector):
    stacks = read_profile(collector, host="py-*", interpreter=0).stacks
    main = Frame("<module>", "/srv/app.py", 3, "python", 1, "[python]")
    assert stacks[main, Frame("hot", "/srv/app.py", 11, "python", 10, "[python]")] == 100
    assert stacks[main, Frame("hot", "/srv/app.py", 12, "python", 10, "[python]")] == 40
    assert ("<module>", ODD_FUNCTION) in map(functions, stacks)


def test_go_reads_the_pprof_file_with_whole_names(collector, tmp_path):
    file = collector.download(tmp_path / "profile", "export/pprof", host="py-1")
    top = go("tool", "pprof", "-top", "-lines", "-sample_index=samples", file)
    assert re.search(r"(?m)^ +50 .* hot /srv/app.py:11$", top)
    assert re.search(r"(?m)^ +0 .* 70 .* <module> /srv/app.py:3$", top)


def test_grafana_gets_the_same_names(module_lab, collector):
    querier = Querier(collector, compile_messages(module_lab))
    graph = querier.call("SelectMergeStacktraces", profile_typeID=CPU,
                         label_selector='{language="python"}').flamegraph
    assert graph.total == 244 * 1000
    assert stacks_of(graph)["python3", "Py_BytesMain", MAIN, "_PyObject_Call", HOT] == 140 * 1000
    assert "python" in querier.call("LabelValues", name="language").names
    refused = querier.send("SelectSeries", profile_typeID=CPU, step=3600, group_by=["language"])
    assert refused.status == 400 and b"cannot be grouped by language" in body_of(refused)


def test_names_stay_text(collector):
    table = csv.DictReader(io.StringIO(collector.get("report", format="csv", limit=0).text))
    assert ODD in [row["symbol"] for row in table]
    picture = ElementTree.fromstring(collector.get("export/flamegraph.svg").body)
    assert not [element for element in picture.iter() if element.tag.endswith("img")]
    assert any(ODD in (element.text or "") for element in picture.iter())
    assert (MAIN, ODD.replace(";", ":")) in folded(collector, interpreter=0)


@pytest.mark.parametrize("interpreter", [0, 1])
def test_firefox_has_the_stacks_of_the_flame_graph(collector, interpreter):
    profile = collector.get("export/firefox.json", host="py-1", interpreter=interpreter).json()
    thread, = profile["threads"]
    tables = {**profile.get("shared", {}), **thread}
    leaves = Counter(
        tables["stringArray"][tables["funcTable"]["name"][
            tables["frameTable"]["func"][tables["stackTable"]["frame"][stack]]]]
        for stack in thread["samples"]["stack"])
    assert leaves == collector.samples_by("symbol", host="py-1", interpreter=interpreter)


def test_stock_perf_names_them_in_a_download(module_lab, collector):
    download = Download(module_lab, collector)
    rows, expected = download.rows(), download.api_rows()
    for kind in "samples", "period":
        unnamed = ("cpu-clock", "python3", "[python]")
        expected[(*unnamed, None, kind)] = expected.pop((*unnamed, "[python]", kind))
    assert rows == expected
    script = download.read("script", "-F", "ip,sym")
    assert script.count(f" {MAIN}\n") == 244


@pytest.mark.parametrize("match, samples", [
    ('language="python"', 244), ('language!="python"', 20), ('language=~"java|kernel"', 13),
    ('language!~"python|java"', 11), ('language="python",language="kernel"', 4),
    ('language="python",language!="kernel",host="py-1"', 120), ('language=~".*"', 264),
    ('language=""', 264), ('language="ruby"', 0)])
def test_language_selects_stacks_that_have_such_a_frame(module_lab, collector, match, samples):
    assert collector.samples(match=match) == samples
    assert sum(folded(collector, match=match).values()) == samples
    points = collector.get("timeline", match=match, step="1h").json()["points"]
    assert sum(point["samples"] for point in points) == samples
    if samples:
        download = Download(module_lab, collector, symbols=False, match=match)
        assert download.perf.stats(download.file)["SAMPLE"] == samples


def test_language_goes_with_focus_and_lists_its_values(collector):
    assert collector.samples(focus="deflate") == 25
    assert collector.samples(focus="deflate", match='language="python"') == 20
    assert "language" in collector.get("labels").json()["labels"]
    for query, values in [({}, ["java", "kernel", "native", "python"]),
                          ({"host": "jvm"}, ["java", "native"]),
                          ({"focus": "collect"}, ["native"])]:
        assert collector.get("labels/language/values", **query).json()["values"] == values


@pytest.mark.parametrize("compact", [False, True])
def test_a_label_called_language_keeps_its_meaning(lab, compact):
    collector = lab.collector()
    for host, labels in ("old", ["--label", "language=go"]), ("new", []):
        send(lab, collector, host, python(SourceModule(host), False), "--at", 1000, *labels)
    if compact:
        collector.compact()
    assert collector.samples_by("host", match='language="go"') == {"old": 125}
    assert list(collector.hosts(match='language="go"')) == ["old"]
    assert collector.samples_by("host", match='language="python"') == {"new": 122}
    assert collector.samples(match='language!="python"') == 125 + 3
    assert collector.samples_by("language") == {"go": 125, "": 125}
    assert collector.samples_by("language", host="new")["python"] == 105


def test_names_that_come_late_apply_to_stored_samples(lab):
    collector, module = lab.collector(), SourceModule("late")
    send(lab, collector, "alpha", python(module, False))
    collector.compact()

    def causes():
        return {file["cause"]: file["frames"] for file in collector.stats()["hosts"][0][
            "unnamed_files"] if file["dso"] == "[python]"}

    assert collector.samples_by("symbol")["[python]"] == 105
    assert causes() == {"not_arrived": 243, "unreadable": 1}
    module.send_names(collector)
    assert collector.samples_by("symbol")[HOT] == 70
    assert causes() == {"unreadable": 1}
