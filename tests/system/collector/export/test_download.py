"""Real recordings come back as a perf.data that stock perf reads as the API does."""

import re
import shutil
import subprocess
from datetime import datetime, timezone

import pytest

from harness import SYSCALL_EVENT, workload
from harness.downloads import Download, exact_rows

CLOCK = ["-e", "cpu-clock", "-F", "999"]


@pytest.fixture(scope="module")
def fleet(module_lab):
    """Two hosts, each of which ran another program at one path. The file is gone since."""
    collector = module_lab.collector()
    path = module_lab.new_directory("bin") / "service"
    for host, command, speed in [("alpha", workload("split", 0.4), 999),
                                 ("beta", workload("late", 0.1), 499)]:
        shutil.copy(command[0], path)
        module_lab.agent(host).record("-e", "cpu-clock", "-F", speed, "--chunk-seconds", 0.1,
                                      to=collector, command=[path, *command[1:]])
        path.unlink()
    return collector


def functions(rows):
    return {(comm, name) for _, comm, _, name, _ in rows}


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_hosts_keep_their_own_names_without_the_binaries(lab, fleet, mode):
    download = Download(lab, fleet, tag="host", mode=mode)
    rows = download.rows()
    assert rows == download.api_rows()
    assert functions(rows) >= {("service@alpha", "heavy_work"), ("service@alpha", "light_work"),
                               ("service@beta", "main_work"), ("late-thread@beta", "thread_work"),
                               ("late-child@beta", "child_work")}
    assert not functions(Download(lab, fleet, symbols=False).rows()) & {("service", "heavy_work")}


def test_programs_that_differ_only_in_a_name(lab, collector):
    """Each is also not position-independent, and one of them is still there."""
    program = lab.directory / "twin"
    source = lab.directory / "twin.c"
    source.write_text("void WORK(void) { for (volatile int i = 0; i < 50000000; i++); }\n"
                      "int main(void) { WORK(); }\n")
    for host in "left", "right":
        lab.processes.run(["cc", "-no-pie", "-Wl,--build-id", f"-DWORK={host}_work", "-o", program,
                           source])
        lab.agent(host).record(*CLOCK, to=collector, command=[program])
    download = Download(lab, collector)
    assert download.rows() == download.api_rows()
    assert functions(download.rows()) >= {("twin", "left_work"), ("twin", "right_work")}


def test_the_same_event_is_one_event_in_time_order(lab, fleet):
    download = Download(lab, fleet)
    assert download.read("evlist").split() == ["cpu-clock"]
    samples = download.perf.script(download.file)
    event = fleet.stats()["events"][0]
    assert (len(samples), sum(s.period for s in samples)) == (event["samples"], event["period"])
    assert {s.period for s in samples} == {10**9 // 999, 10**9 // 499}
    # -D prints records as they stand in the file.
    times = [int(t) for t in re.findall(r"^\d+ (\d+) 0x.*PERF_RECORD_SAMPLE",
                                        download.read("script", "-D"), re.MULTILINE)]
    assert times == sorted(s.time_ns for s in samples)


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_perfs_readers_open_it_without_a_warning(lab, fleet, mode):
    download = Download(lab, fleet, host="alpha", mode=mode)
    assert "heavy_work" in download.read("report", "--stdio")
    assert "run_split" in download.read("script")
    assert "hostname : alpha" in download.read("report", "--header-only")
    assert "sample_type: IP|TID|TIME|CALLCHAIN" in download.read("evlist", "-v")
    assert "/service" in download.read("buildid-list")


def test_a_pipe_goes_straight_into_perf(lab, fleet):
    download = Download(lab, fleet, mode="pipe")
    curl = lab.processes.start(["curl", "-sf", f"{fleet.url}/api/v1/export/perf.data?mode=pipe"],
                               stdout=subprocess.PIPE)
    with curl.popen.stdout as pipe:
        report = download.perf.run("report", "--stdio", "-i", "-", stdin=pipe)
    assert "heavy_work" in report.stdout and not report.stderr


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_tod_is_fleet_time(lab, fleet, mode):
    download = Download(lab, fleet, mode=mode)
    lines = download.read("script", "--ns", "-G", "-F", "tod,period").splitlines()
    for line in lines[0], lines[len(lines) // 2], lines[-1]:
        day, time, _ = line.split()
        seconds, ns = time.split(".")
        start = datetime.fromisoformat(f"{day}T{seconds}").replace(tzinfo=timezone.utc)
        after = int(start.timestamp()) * 10**9 + int(ns) + 1
        assert fleet.samples(from_=f"{day}T{time}Z", to=f"{after // 10**9}.{after % 10**9:09}") >= 1


def test_one_host_keeps_its_pids_and_needs_no_symbols_on_that_host(lab, collector, agent, root):
    agent.record(*CLOCK, to=collector, command=workload("syscalls", 500000))
    download = Download(lab, collector, symbols=False)
    assert {s.tid for s in download.perf.script(download.file)} == \
        {int(tid) for tid in collector.samples_by("tid")}
    named = {(dso, name) for _, _, dso, name, _ in download.rows() if name}
    assert {"[kernel.kallsyms]", "libc.so.6"} <= {dso for dso, _ in named}


def test_a_slice_that_starts_mid_stream_has_its_mappings(lab, fleet):
    whole = Download(lab, fleet, host="alpha")
    times = [sample.time_ns for sample in whole.perf.script(whole.file)]
    first, past = times[len(times) // 2], times[len(times) * 9 // 10]
    download = Download(lab, fleet, from_=f"{first // 10**9}.{first % 10**9:09}",
                        to=f"{past // 10**9}.{past % 10**9:09}")
    assert [s.time_ns for s in download.perf.script(download.file)] == \
        [time for time in times if first <= time < past]
    assert download.rows() == download.api_rows()
    assert ("service", "heavy_work") in functions(download.rows())


@pytest.mark.parametrize("query", [{"match": '{comm="late-thread"}'}, {"focus": "light_work"}])
def test_the_selection_applies(lab, fleet, query):
    download = Download(lab, fleet, **query)
    assert 0 < len(download.perf.script(download.file)) < fleet.samples()
    assert download.rows() == download.api_rows()


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_importing_a_download_gives_the_same_report_at_the_same_time(lab, fleet, mode):
    copy = Download(lab, fleet, mode=mode).imported()
    assert exact_rows(copy) == exact_rows(fleet)
    timelines = [one.get("timeline", step="1ms").json() for one in (copy, fleet)]
    for timeline in timelines:  # a perf.data has no record for time that was not sampled
        del timeline["loss"]["unsampled_ns"]
    assert timelines[0] == timelines[1]


def test_downloads_never_change(fleet):
    def both():
        return [fleet.get(path).body for path in ("export/perf.data", "export/symbols.tar")]

    before = both()
    assert both() == before
    fleet.compact()
    assert both() == before


@pytest.mark.parametrize("query", [{"host": "nobody"}, {"to": "1000"}, {"match": '{comm="none"}'}])
def test_an_empty_selection_is_an_empty_file(lab, fleet, query):
    download = Download(lab, fleet, **query)
    assert download.perf.script(download.file) == []
    assert {path.name for path in download.perf.buildid_dir.iterdir()} <= \
        {".build-id", "[kernel.kallsyms]"}


@pytest.mark.parametrize("name", ["tag", "mode", "from"])
def test_a_wrong_parameter_is_named(fleet, name):
    assert name in fleet.get("export/perf.data", status=400, **{name: "sideways"}).error


@pytest.mark.parametrize("options, command, events", [
    (["-F", 999, "-e", "{cpu-clock,page-faults}:S"], workload("churn", 20, 0.005), 2),
    # The sleeper computes for only about a millisecond.
    (["-e", "cpu-clock", "-F", 9999, "--trace-offcpu"], workload("sleeper", 5, 0.02), 2),
    ([*CLOCK, "--defer-callchains"], workload("syscalls", 300000), 1),
], ids=["group reads", "off-CPU time", "deferred callchains"])
def test_derived_samples_read_as_the_api_reports_them(lab, collector, agent, tracefs, options,
                                                      command, events):
    agent.record(*options, "--chunk-seconds", 0.05, to=collector, command=command)
    download = Download(lab, collector)
    rows = download.rows()
    assert len({key[0] for key in rows}) >= events
    assert rows == download.api_rows()
    assert re.search(r" main\+0x", download.read("script"))
    assert exact_rows(download.imported()) == exact_rows(collector)


def test_tracepoint_fields_survive_and_event_picks_one_event(lab, collector, tracefs):
    for host in "alpha", "beta":
        lab.agent(host).record(*CLOCK, "-c", 1, "-e", SYSCALL_EVENT, to=collector,
                               command=workload("syscalls", 50))
    assert Download(lab, collector).read("script").count(f"{SYSCALL_EVENT}: pid: 0x") == 100
    only = Download(lab, collector, event=SYSCALL_EVENT)
    assert [sample.event for sample in only.perf.script(only.file)] == [SYSCALL_EVENT] * 100


def test_perf_sched_names_the_kernel(lab, collector, agent, tracefs):
    agent.record("-e", "sched:sched_switch", to=collector, command=workload("sleeper", 3, 0.01))
    download = Download(lab, collector)
    assert download.perf.run("sched", "timehist", "-i", download.file).stdout.count(
        "do_nanosleep <- hrtimer_nanosleep") >= 3


def test_two_agents_on_one_host_share_its_pids(lab, collector, tracefs):
    process = lab.processes.start_gated(workload("syscalls", 100000))
    agents = [lab.agent("alpha").start_recording(*options, "-p", process.pid, to=collector)
              for options in (CLOCK, ["-c", 100, "-e", SYSCALL_EVENT])]
    process.open_gate().wait()
    for agent in agents:
        agent.stop()
    download = Download(lab, collector)
    assert {(s.pid, s.event) for s in download.perf.script(download.file)} == \
        {(process.pid, "cpu-clock"), (process.pid, SYSCALL_EVENT)}
    assert download.rows() == download.api_rows()


def test_what_a_full_spool_dropped_shows_as_loss(lab, collector, agent):
    # Room for several chunks, since the last may have no sample.
    agent.record("-e", "cpu-clock", "-F", 9999, "--chunk-bytes", "32K", "--spool-max", "96K",
                 command=workload("split", 1))
    agent.flush(collector)
    loss = collector.stats()["loss"]
    assert loss["dropped_samples"] > 0
    shown = Download(lab, collector).read("script", "--show-lost-events", quiet=False)
    assert sum(map(int, re.findall(r"PERF_RECORD_LOST lost (\d+)", shown))) == \
        loss["dropped_samples"] + loss["lost_events"]

    whole = Download(lab, collector)
    before = whole.perf.script(whole.file, quiet=False)[0].time_ns / 1e9 - 0.1
    shown = Download(lab, collector, to=before).read("script", "--show-lost-events", quiet=False)
    assert f"lost {collector.stats(to=before)['loss']['dropped_samples']}\n" in shown
