"""An answer says so if its time reaches into what retention has removed, and only then."""

import gzip

import pytest

from harness import backlog, wait_until
from harness.browser import Browser
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, anchor, send_noise
from harness.programs import CLIENT
from harness.pyroscope import Querier, compile_messages

START = ORIGIN_WALL_NS // SECOND  # 2023-11-14T22:13:20Z
REMOVED = "retention has removed"

IN_BODY = ["stats", "report", "report?format=text", "timeline", "timeline/hosts", "tree", "span",
           "diff?base_host=kept", "diff?base_host=kept&format=text", "export/flamegraph.svg",
           "export/firefox.json", "export/pprof"]
IN_HEADER = ["hosts", "labels", "labels/host/values", "labels/comm/values", "span",
             "report?format=csv", "diff?base_host=kept&format=csv", "export/folded", "export/pprof",
             "export/flamegraph.svg", "export/firefox.json", "export/perf.data",
             "export/symbols.tar"]


def told(collector, **selection):
    """What stats says of retention, or None."""
    warnings = collector.stats(**selection).get("warnings", [])
    return next((warning for warning in warnings if warning.startswith("retention")), None)


def expire_all(collector):
    collector.args += ["--retain", "1s"]
    collector.restart()
    wait_until(lambda: not collector.hosts())
    del collector.args[-2:]
    collector.restart()


@pytest.fixture(scope="module")
def collector(module_lab):
    """Nothing is left of the seconds 0 to 2 and 10 of 'gone'. 'kept' has 0 to 11."""
    collector = module_lab.collector()
    gone = Stream("gone", labels={"rack": "a"})
    for number in (0, 1, 2):
        gone.send(collector, number, last=number == 2)
    Stream("gone", labels={"rack": "a"}, origin=anchor(ORIGIN_WALL_NS + 10 * SECOND)) \
        .send(collector, 0, last=True)
    expire_all(collector)
    kept = Stream("kept", labels={"rack": "b"})
    for number in range(12):
        kept.send(collector, number)
    return collector


def test_the_warning_names_the_time_and_the_host(collector):
    assert told(collector) == (
        "retention has removed samples from 2023-11-14T22:13:20.000000000Z to"
        " 2023-11-14T22:13:30.999999999Z (--retain or --max-disk), and this answer lacks them:"
        " of host 'gone'")


@pytest.mark.parametrize("selection, reaches", [
    ({}, True), ({"host": "gone"}, True), ({"match": 'rack="a"'}, True),
    ({"match": 'comm="none"'}, True), ({"from_": START + 2.5, "to": START + 5}, True),
    ({"from_": START + 10.5}, True), ({"to": START + 0.001}, True),
    ({"host": "kept"}, False), ({"match": 'rack="b"'}, False), ({"to": START}, False),
    ({"from_": START + 3, "to": START + 10}, False), ({"from_": START + 11}, False),
], ids=str)
def test_every_route_and_format_says_it(collector, selection, reaches):
    def get(route):
        path, _, query = route.partition("?")
        return collector.get(path, **dict(pair.split("=") for pair in query.split("&") if pair),
                             **selection)

    for route in IN_BODY:
        body = get(route).body
        body = gzip.decompress(body) if body.startswith(b"\x1f\x8b") else body
        assert (REMOVED.encode() in body) == reaches, route
    for route in IN_HEADER:
        assert (REMOVED in get(route).headers.get("Perfleet-Warning", "")) == reaches, route


def test_the_base_of_a_diff_says_it(collector):
    assert REMOVED in collector.get("diff", host="kept", base_host="gone").text


def test_grafana_is_sent_it(module_lab, collector):
    querier = Querier(collector, compile_messages(module_lab))
    times = {"start": START * 1000, "end": (START + 20) * 1000}
    [kind] = querier.call("ProfileTypes", **times).profile_types
    profile = {"profile_typeID": kind.ID, "label_selector": "{}"}
    for method, fields in [("ProfileTypes", {}), ("LabelNames", {}),
                           ("LabelValues", {"name": "rack"}),
                           ("SelectSeries", {**profile, "step": 1}),
                           ("SelectMergeStacktraces", profile)]:
        assert REMOVED in querier.send(method, **times, **fields).headers["Perfleet-Warning"]


@pytest.mark.parametrize("command", [["report"], ["report", "--format", "csv"], ["hosts"],
                                     ["download", "-o", "perf.data"]], ids=" ".join)
def test_the_client_says_it(lab, collector, command):
    client = lab.processes.run([CLIENT, *command, "--collector", collector.url], cwd=lab.directory)
    assert (client.stdout + client.stderr).count(REMOVED) == 1


def test_the_page_says_it(lab, collector):
    page = Browser(lab)
    for view in ("", "hosts", "compare"):
        page.open(collector, view=view)
        assert REMOVED in page.text()
    page.open(collector, from_="2023-11-14T22:13:31Z")
    assert REMOVED not in page.text()

    emptied = lab.collector()
    Stream().send(emptied, 0, last=True)
    expire_all(emptied)
    page.open(emptied)
    assert REMOVED in page.text()


def test_under_max_disk_the_warning_ends_where_the_samples_begin(lab):
    collector = lab.collector("--max-disk", "1M")
    stream = Stream()
    for number in range(80):
        wait_until(lambda: send_noise(collector, stream, number, expect=None).status == 200)
    collector.compact()
    first = START + 80 - collector.single_samples() // 2000
    assert first > START
    assert told(collector, from_=first - 0.001) and not told(collector, from_=first)


def test_a_selection_by_stream_id_says_it(lab):
    collector = lab.collector("--max-disk", "1M")
    stream, later = Stream(), Stream()
    for number in range(80):
        wait_until(lambda: send_noise(collector, stream, number, expect=None).status == 200)
    collector.compact()
    wait_until(lambda: later.send(collector, 0, expect=None).status == 200)
    assert told(collector, match=f'stream_id="{stream.id}"') == told(collector) is not None
    assert not told(collector, match=f'stream_id="{later.id}"')


def test_dropped_chunks_that_are_forgotten_count_as_removed(lab):
    collector = lab.collector()
    Stream().send(collector, 0, dropped=True, last=True)
    expire_all(collector)
    assert told(collector)


def test_many_gaps_and_hosts_keep_the_catalog_small_and_are_still_told(lab, data_directory):
    collector = lab.collector("--max-disk", "2M")
    for host, seconds in [("sparse", range(1000, 1100, 5)),
                          *((f"node-{n}", range(n, n + 1)) for n in range(140))]:
        for stream, chunk in backlog.chunks(host, seconds, 10):
            collector.put(stream.path(0), chunk, status=200)
    expire_all(collector)
    assert all("'sparse'" in told(collector, from_=START + second, to=START + second + 1)
               for second in range(1000, 1100, 5))
    assert "'node-139'" in told(collector, host="node-139")
    assert told(collector, host="node-0").startswith("retention may have removed")
    assert not told(collector, from_=START + 140, to=START + 1000)
