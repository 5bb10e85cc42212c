"""Names that differ in precision or default modifiers are one event, but not in one recording."""

import pytest

from harness import workload
from harness.chunks import Stream
from harness.crafted import Event, Recording
from harness.pyroscope import Querier, compile_messages

CPU = "process_cpu:cpu:nanoseconds:cpu:nanoseconds"

SAME = [
    ["cpu-clock", "cpu-clock:pppH", "cpu-clock:Hppp", "cpu-clock:HG", "cpu-clock/freq=199/",
     "cpu-clock/period=1000,call-graph=no/p", "cpu-clock:ukh"],
    ["cpu-clock:u", "cpu-clock:pppuH", "cpu-clock:uH", "cpu-clock/freq=9/u"],
    ["cpu-clock:k"], ["cpu-clock:I"],
    ["cycles", "cycles:P", "cycles:ppp", "cycles:PH", "cycles:S", "cycles:D", "cpu/cycles/P"],
    ["cycles:G", "cycles:Gp"], ["cycles:uk", "cycles:ku"],
    ["cpu_core/cycles/u", "cpu_core/cycles:Pu/", "cpu_core/cycles/Pu"], ["cpu_atom/cycles/u"],
    ["cpu/event=0x3c/", "cpu/event=0x3c,period=7/pp"], ["cpu/event=0x3d/"],
    ["probe:keep"], ["probe:k"], ["sched:sched_switch", "sched:sched_switch:H"]]


def test_spellings_are_summed_across_hosts(collector):
    for names in SAME:
        for name in names:
            Stream(name, name).send(collector, 0, samples=1)
    for _ in "packs", "segments":
        assert {event["unique_name"]: event["samples"] for event in collector.stats()["events"]} \
            == {names[0]: len(names) for names in SAME}
        for names in SAME:
            for name in names:
                assert collector.samples_by("host", event=name) == dict.fromkeys(names, 1)
            assert set(collector.hosts(event=names[-1])) == set(names)
            assert collector.report(event=names[-1])["event"] == names[-1]
        collector.compact()


def test_one_spelling_keeps_its_name(collector, perf, tmp_path):
    Stream(event="cpu-clock:pppH").send(collector, 0)
    assert collector.report()["event"] == "cpu-clock:pppH"
    data = collector.download(tmp_path / "perf.data", event="cpu-clock")
    assert perf.run("evlist", "-i", data).stdout.split() == ["cpu-clock:pppH"]


@pytest.mark.parametrize("names", [("cycles:pp", "cycles"), ("cycles", "cycles:pp"),
                                   ("cycles:p", "cycles:pp"), ("cycles:pp", "cycles:p")])
def test_one_recording_keeps_them_apart(lab, collector, perf, names):
    recording = Recording(Event(names[0], id=1), Event(names[1], id=2))
    for event in 0, 1, 1:
        recording.sample(7, [0x10010], event=event)
    lab.agent("both").import_file(recording.write(lab.directory / "in.data"), to=collector)
    Stream("one", "cycles:P").send(collector, 0, samples=10)

    events = collector.stats()["events"]
    assert len({event["unique_name"] for event in events}) == 2
    assert sum(event["samples"] for event in events) == 13
    for count, name in enumerate(names, 1):
        assert collector.samples_by("host", event=name) == {"both": count, "one": 10}
        data = collector.download(lab.directory / "out.data", event=name)
        assert perf.run("script", "-F", "event", "-i", data).stdout.split() \
            == ["cycles:"] * (count + 10)
    data = collector.download(lab.directory / "out.data")
    assert len(set(perf.run("evlist", "-i", data).stdout.split())) == 2


def test_stock_perf_is_summed_with_an_agent_in_every_route(lab, collector, perf, root):
    data = lab.directory / "in.data"
    perf.run("record", "-e", "cpu-clock:pppH", "-g", "-o", data, "--", *workload("split", 0.2, 1))
    lab.agent("imported").import_file(data, to=collector)
    lab.agent("live").record("-F", 999, to=collector, command=workload("split", 0.2, 1))
    imported, live = (collector.report(host=host) for host in ("imported", "live"))
    assert imported["event"] != live["event"] and imported["samples"] and live["samples"]
    samples, period = (imported[key] + live[key] for key in ("samples", "period"))

    report = collector.report()
    assert (report["event"], report["samples"]) == ("cpu-clock", samples)
    assert not any("never summed" in warning for warning in report.get("warnings", []))
    diff = collector.get("diff", host="live", base_host="imported").json()
    assert diff["base"]["samples"] == imported["samples"]
    folded = collector.get("export/folded", weight="period").text.splitlines()
    assert sum(int(line.rsplit(" ", 1)[1]) for line in folded) == period
    data = collector.download(lab.directory / "out.data")
    assert perf.run("evlist", "-i", data).stdout.split() == ["cpu-clock"]
    assert len(perf.script(data)) == samples
    querier = Querier(collector, compile_messages(lab))
    assert [kind.ID for kind in querier.call("ProfileTypes").profile_types] == [CPU]
    assert querier.call("SelectMergeStacktraces", profile_typeID=CPU).flamegraph.total == period
