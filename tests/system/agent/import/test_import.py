"""perfleet-agent import, judged through the collector's API."""

import contextlib
import json
import os
import pty
import random
import re
import signal
import struct
import subprocess
import time
from collections import Counter
from datetime import datetime

import pytest

from harness import ROOT, SYSCALL_EVENT, perf_data as pd, wait_until, workload
from harness.big_endian import to_big_endian
from harness.dump import totals
from harness.elf import SPIN, build_c, build_id
from harness.proxy import Stall

EXPECTED_PATH = ROOT.parent / "shared/corpus/expected.json"
EXPECTED = json.loads(EXPECTED_PATH.read_text()) if EXPECTED_PATH.exists() else {}
SECOND = 10**9
NOON = 1_700_049_600


@pytest.fixture(scope="module")
def collector(module_lab):
    return module_lab.collector()


@pytest.fixture
def agent(lab, request):
    """With a host name of its own, since the tests share a collector."""
    return lab.agent(re.sub(r"\W+", "-", request.node.name))


@pytest.fixture(scope="module")
def recording(module_lab):
    return module_lab.perf().record(module_lab.directory / "perf.data", "-g", "-F", 4000,
                                    "-e", "cpu-clock", command=workload("split", 0.2, 2))


@pytest.fixture
def made_up(tmp_path):
    def write(*parts):
        path = tmp_path / "made-up.data"
        path.write_bytes(pd.pipe_stream(parts))
        return path
    return write


def sampled_events(collector, host):
    return {event["name"]: (event["samples"], event["period"])
            for event in collector.stats(host=host)["events"] if event["samples"]}


def by_event(samples):
    return {name: (count, sum(s.period for s in samples if s.event == name))
            for name, count in Counter(s.event for s in samples).items()}


def samples_between(collector, host, start_ns, end_ns):
    start, end = (f"{ns // SECOND}.{ns % SECOND:09}" for ns in (start_ns, end_ns))
    return collector.samples(host=host, from_=start, to=end)


@pytest.mark.parametrize("cut", ["8M", "64K"])
@pytest.mark.parametrize("name", EXPECTED)
def test_corpus(corpus, collector, agent, name, cut):
    expected = EXPECTED[name]
    agent.import_file(corpus / name, "--chunk-bytes", cut, to=collector)

    events = sampled_events(collector, agent.host)
    assert bool(events.pop("offcpu-time", None)) == ("trace-offcpu" in expected["covers"])
    assert events == {e["name"]: (e["samples"], e["period"])
                      for e in expected["events"] if e["samples"]}
    loss = collector.stats(host=agent.host)["loss"]
    for key in ("lost_records", "lost_events", "lost_samples"):
        assert loss[key] == expected[key]
    assert loss["throttles"] == expected["records"].get("THROTTLE", 0)

    comms = Counter()
    for event in events:
        comms.update(collector.samples_by("comm", host=agent.host, event=event))
    assert sorted(comms.items(), key=lambda item: (-item[1], item[0]))[:3] == \
        [(comm["name"], comm["samples"]) for comm in expected["top_comms"]]


@pytest.mark.parametrize("options", [
    "-z", "-z --buildid-mmap", "--threads", "--threads -z", "-c 250000", "--call-graph dwarf -z",
    "-e {task-clock,cpu-clock}:S", "-e task-clock/freq=700/ -e page-faults/period=1/",
    "--switch-events",
])
def test_recordings_of_stock_perf(collector, agent, perf, tmp_path, options):
    event = [] if "-e" in options.split() else ["-e", "cpu-clock"]
    path = perf.record(tmp_path / "perf.data", *event, *options.split(),
                       command=workload("split", 0.1))
    agent.import_file(path, "--chunk-bytes", "32K", to=collector)
    assert sampled_events(collector, agent.host) == by_event(perf.script(path, quiet=False))
    assert collector.samples_by("symbol", host=agent.host)["heavy_work"] > 0


def test_a_recording_without_times(collector, agent, perf, tmp_path):
    path = perf.record(tmp_path / "perf.data", "-e", "cpu-clock", "--per-thread", "--no-timestamp",
                       command=workload("split", 0.1))
    agent.import_file(path, "--at", NOON, to=collector)
    assert samples_between(collector, agent.host, NOON * SECOND, NOON * SECOND + 1) == \
        perf.stats(path)["SAMPLE"]
    assert collector.samples_by("symbol", host=agent.host)["heavy_work"] > 0


def test_functions_are_those_of_stock_perf_in_both_byte_orders(recording, collector, lab, perf):
    swapped = lab.directory / "big.data"
    swapped.write_bytes(to_big_endian(recording.read_bytes()))
    truth = perf.samples_by(recording, quiet=False)
    for host, path in (("little", recording), ("big", swapped)):
        lab.agent(host).import_file(path, to=collector)
        found = collector.samples_by("symbol", host=host)
        assert (found["heavy_work"], found["light_work"]) == \
            (truth["heavy_work"], truth["light_work"])


def test_the_header_of_a_threads_directory_stands_for_it(collector, agent, perf, tmp_path):
    path = perf.record(tmp_path / "perf.data", "-e", "cpu-clock", "--threads",
                       command=workload("split", 0.05))
    agent.import_file(path / "data", to=collector)
    assert collector.samples(host=agent.host) == len(perf.script(path))
    assert "already imported" in agent.import_file(path, to=collector).stderr
    with open(path / "data", "rb") as header:
        assert "name the directory" in agent.import_file("-", stdin=header, status=1).stderr


def test_tracepoints_through_a_pipe(tracefs, collector, agent, processes):
    perf = processes.start(["perf", "record", "--no-bpf-event", "-e", SYSCALL_EVENT, "-o", "-",
                            "--", *workload("syscalls", 500)], stdout=subprocess.PIPE)
    with perf.popen.stdout as pipe:
        agent.import_file("-", stdin=pipe, to=collector)
    assert sampled_events(collector, agent.host) == {SYSCALL_EVENT: (500, 500)}


@pytest.mark.parametrize("source", ["", "--buildid-mmap", "| perf --buildid-dir . inject -b"])
def test_a_pipe_gets_names(collector, agent, processes, tmp_path, source):
    options, bar, injection = source.partition("|")
    script = f'perf record --no-bpf-event -e cpu-clock -o - {options} "$@" {bar}{injection}'
    perf = processes.start(["sh", "-c", script, "sh", *workload("split", 0.05)],
                           stdout=subprocess.PIPE, cwd=tmp_path)
    with perf.popen.stdout as pipe:
        agent.import_file("-", stdin=pipe, to=collector)
    assert "heavy_work" in collector.samples_by("symbol", host=agent.host)


@pytest.mark.parametrize("options", ["-z", "-g"])
def test_code_that_perf_lists_no_build_id_for(root, collector, agent, perf, tmp_path, options):
    """With -z that is all code, and otherwise that of callers: here, all of the program."""
    program = build_c(tmp_path / "waiter", """#include <unistd.h>
        int main(void) { return usleep(1000) + usleep(1000); }""", "-O0")
    path = perf.record(tmp_path / "perf.data", "-e", "context-switches", "-c", 1, options,
                       "--call-graph", "dwarf", command=[program])
    agent.import_file(path, to=collector)
    stacks = collector.get("export/folded", host=agent.host).text
    assert re.search(r";main;usleep;.*;do_nanosleep;schedule", stacks), stacks


@pytest.mark.parametrize("change", ["overwritten", "replaced", "another host"])
def test_other_code_at_the_recorded_path_gives_no_names(collector, agent, perf, tmp_path, change):
    program = build_c(tmp_path / "program", SPIN)
    other = build_c(tmp_path / "other", SPIN, "-DNAME=impostor")
    path = perf.record(tmp_path / "perf.data", "-e", "cpu-clock", "-z", command=[
        "sh", "-c", '"$0" 50; head -c 2G /dev/zero >/dev/null', program])
    if change == "overwritten":
        program.write_bytes(other.read_bytes())
    else:
        other.rename(program)
    if change == "another host":
        name = os.uname().nodename.encode() + b"\0"
        head, _, tail = path.read_bytes().rpartition(struct.pack("<I", 64) + name)
        path.write_bytes(head + struct.pack("<I", 64) + b"?" + name[1:] + tail)
    assert "--buildid-mmap" in agent.import_file(path, to=collector).stderr

    def symbols(dso):
        return [row["symbol"] for row in collector.report(host=agent.host, by="dso,symbol")["rows"]
                if row["dso"] == dso]

    assert symbols("program") and all(name.startswith("program+0x") for name in symbols("program"))
    if change == "another host" and os.geteuid() == 0:  # others may not sample the kernel
        assert {"+0x" in name for name in symbols("[kernel.kallsyms]")} == {True}


@pytest.mark.parametrize("script, elsewhere", [
    ("./program 50; mv other program", False),
    ("./program 50; sleep 0.02; cp other program", False),
    ("./program 50; mv other program; ./program 50", False),
    ("./program 50; mv other program; ./program 50", True)])
def test_a_program_replaced_during_the_recording(collector, agent, perf, tmp_path, script,
                                                 elsewhere):
    """perf lists the build-id of the file that it finds at the end."""
    program = build_c(tmp_path / "program", SPIN)
    build_c(tmp_path / "other", SPIN, "-DNAME=newer_work")
    path = perf.record(tmp_path / "perf.data", "-e", "cpu-clock", "-k", "CLOCK_MONOTONIC",
                       command=["sh", "-c", f"cd {tmp_path}; {script}"])
    if elsewhere:
        program.rename(tmp_path / "moved")
        assert collector.put(f"symbols/{build_id(tmp_path / 'moved')}",
                             (tmp_path / "moved").read_bytes()).status == 200
    agent.import_file(path, to=collector)
    pids = collector.samples_by("pid", host=agent.host, match='{comm="program"}')
    named = collector.samples_by("pid", host=agent.host, focus="newer_work")
    assert len(pids) == script.count("./program")
    assert len(named) == len(pids) - 1


def test_ctrl_c_ends_the_recording_and_not_its_import(collector, agent):
    importer = agent.start("import", "-", stdin=subprocess.PIPE, to=collector)
    with importer.popen.stdin as pipe:
        # More than a pipe holds, so the agent is copying when this returns.
        pipe.write(pd.pipe_stream([pd.sample(1, 5)] * 10000))
        pipe.flush()
        importer.signal(signal.SIGINT)
    importer.wait()
    assert collector.samples(host=agent.host) == 10000


def test_loss_that_perf_restates_counts_once(tracefs, collector, agent, perf, tmp_path):
    """The workload stops perf, its parent, so that the ring overflows for certain."""
    calls = " ".join(workload("syscalls", 5000))
    path = perf.record(tmp_path / "perf.data", "-e", SYSCALL_EVENT, "-m", 1, command=[
        "sh", "-c", f"kill -STOP $PPID; {calls}; kill -CONT $PPID; sleep 0.1; {calls}"])
    agent.import_file(path, to=collector)
    dump = agent.dump(path)
    restated = re.findall(r"^LOST_SAMPLES .* time=0\.0{9} .* lost=(\d+)", dump, re.MULTILINE)
    loss = collector.stats(host=agent.host)["loss"]
    assert loss["lost_events"] == totals(dump).figures["lost_events"] == sum(map(int, restated))
    assert loss["lost_events"] + collector.samples(host=agent.host) >= 10000
    assert loss["lost_samples"] == totals(dump).figures["lost_samples"] == 0


@pytest.mark.parametrize("reported, restated", [(30, 100), (100, 100), (100, 30), (0, 7)])
def test_kinds_of_loss(collector, agent, made_up, reported, restated):
    def lost_samples(count, time, misc=0):
        return pd.sideband(pd.LOST_SAMPLES, struct.pack("<Q", count), time, misc=misc)

    path = made_up(pd.sample(1, 10), pd.sideband(pd.LOST, struct.pack("<QQ", 1, reported), 20),
                   lost_samples(3, 30), lost_samples(restated, 0), lost_samples(1000, 0, 1 << 15))
    agent.import_file(path, to=collector)
    for loss in (collector.stats(host=agent.host)["loss"], totals(agent.dump(path)).figures):
        assert (loss["lost_events"], loss["lost_samples"]) == (max(reported, restated), 3)


@pytest.mark.parametrize("options", ["", "-z", "--threads"])
def test_a_killed_perf_leaves_its_whole_records(collector, agent, processes, tmp_path, options):
    path = tmp_path / "perf.data"
    perf = processes.start(["perf", "record", "--no-bpf-event", "-e", "cpu-clock", "-F", 10000,
                            "-m", 4, "-o", path, *options.split(), "--", *workload("split", 60)])

    def files():
        return [file for file in tmp_path.rglob("*") if file.is_file()]

    wait_until(lambda: sum(file.stat().st_size for file in files()) > 50000, "some records")
    perf.kill()
    with open(max(files(), key=lambda file: file.stat().st_size), "ab") as file:
        file.truncate(file.tell() - 3)

    found = totals(agent.dump(path))
    warning = agent.import_file(path, to=collector).stderr
    assert f"(was perf killed?): {found.figures['trailing_bytes']} bytes" in warning
    assert collector.samples(host=agent.host, event="cpu-clock") == found.samples > 100


def test_records_in_any_order_come_out_in_time_order(collector, agent, made_up):
    """More than fits in memory at a time, with no rounds to go by."""
    filler = pd.record(200, bytes(60000))
    parts = [pd.sample(7, time) for time in range(1000, 4000) if time != 1999] + [filler] * 400
    parts += [pd.comm(7, "first", 0), pd.comm(7, "second", 1999)]
    random.Random(1).shuffle(parts)
    parts.append(pd.comm(7, "third", 3499))
    agent.import_file(made_up(*parts), to=collector)
    assert collector.samples_by("comm", host=agent.host) == \
        {"first": 999, "second": 1500, "third": 500}
    assert collector.stats(host=agent.host)["records"]["UNKNOWN_200"] == 400
    assert not list(agent.spool.rglob("import-*"))


def test_unknown_and_huge_records_are_kept_and_counted(collector, agent, made_up, perf):
    def auxtrace(size):
        return pd.record(pd.AUXTRACE, struct.pack("<Q32x", size)) + bytes(size)

    path = made_up(pd.sample(1, 10), pd.record(50, b"\xff" * 40), pd.record(4242, b"odd"),
                   *[auxtrace(7 << 20)] * 10, auxtrace(70 << 20), pd.sample(1, 20))
    assert f"{70 << 20} bytes of hardware trace" in agent.import_file(path).stderr
    assert sum(len(perf.script(chunk, quiet=False)) for chunk in agent.chunks()) == 2
    assert sum(totals(agent.dump(c)).records.get("AUXTRACE", 0) for c in agent.chunks()) == 11
    agent.flush(collector)
    records = collector.stats(host=agent.host)["records"]
    assert (records["UNKNOWN_50"], records["UNKNOWN_4242"], records["AUXTRACE"]) == (1, 1, 11)


def test_off_cpu_totals_of_perf_do_not_stretch_the_recording(collector, agent, made_up):
    def off_cpu(time, period):
        payload = struct.pack("<IIQQQQ4x", 7, 7, period, 1, 0x1000, 0)
        return pd.sample(0, time, counter=2, more=struct.pack("<I", len(payload)) + payload)

    path = made_up(pd.event("offcpu-time", 2, pd.USUAL_FIELDS | pd.RAW, config=10),
                   pd.comm(7, "sleeper", 0), pd.sample(7, 5 * SECOND), off_cpu(6 * SECOND, 300),
                   off_cpu(2**64 - 2**32, 40), off_cpu(2**64 - 2**32 + 1, 2))
    agent.import_file(path, "--at", NOON, to=collector)
    assert sampled_events(collector, agent.host)["offcpu-time"] == (3, 342)
    assert ("offcpu-time", 3, 342) in totals(agent.dump(path)).events
    assert collector.samples_by("comm", host=agent.host, event="offcpu-time") == {"sleeper": 3}
    assert samples_between(collector, agent.host, NOON * SECOND, (NOON + 1) * SECOND + 1) == 4


def test_at_is_the_time_of_the_first_sample(collector, agent, made_up):
    path = made_up(pd.comm(1, "early", SECOND), pd.sample(1, 9 * SECOND), pd.sample(1, 4 * SECOND))
    agent.import_file(path, "--at", "2023-11-15T12:00:00Z", to=collector)
    for second in (NOON, NOON + 5):
        assert samples_between(collector, agent.host, second * SECOND, second * SECOND + 1) == 1


def test_without_clock_data_a_file_ends_at_its_modification_time(collector, agent, made_up):
    path = made_up(pd.sample(1, 4 * SECOND), pd.sample(1, 9 * SECOND))
    os.utime(path, (NOON, NOON))
    agent.import_file(path, to=collector)
    for second in (NOON - 5, NOON):
        assert samples_between(collector, agent.host, second * SECOND, second * SECOND + 1) == 1


def test_standard_input_ends_now(collector, agent, made_up):
    path = made_up(pd.sample(1, SECOND))
    os.utime(path, (NOON, NOON))
    before = time.time_ns() - 1000
    with open(path, "rb") as stdin:
        agent.import_file("-", stdin=stdin, to=collector)
    assert samples_between(collector, agent.host, before, time.time_ns()) == 1
    assert "already imported" in agent.import_file(path, to=collector).stderr


def test_clock_data_gives_the_times_of_stock_perf(collector, agent, perf, tmp_path):
    path = perf.record(tmp_path / "perf.data", "-e", "cpu-clock", "-k", "CLOCK_MONOTONIC",
                       command=workload("split", 0.02))
    os.utime(path, (NOON, NOON))
    agent.import_file(path, to=collector)
    first = perf.read("script", path, "--ns", "-F", "tod").stdout.splitlines()[0].strip()
    seconds, fraction = first.split(".")
    ns = int(datetime.fromisoformat(seconds + "+00:00").timestamp()) * SECOND + int(fraction)
    assert samples_between(collector, agent.host, 0, ns) == 0
    assert samples_between(collector, agent.host, ns, ns + 1) == 1


def test_importing_again_changes_nothing(recording, collector, agent, lab):
    agent.import_file(recording, "--chunk-bytes", "16K", to=collector)
    before = collector.stats(host=agent.host), collector.hosts()[agent.host]["chunks"]
    again = lab.agent(agent.host).import_file(recording, "--at", NOON, to=collector)
    assert "already imported" in again.stderr
    assert (collector.stats(host=agent.host), collector.hosts()[agent.host]["chunks"]) == before

    lab.agent("another-host").import_file(recording, to=collector)
    assert collector.samples(host="another-host") == collector.samples(host=agent.host)


def test_importing_twice_into_a_spool_changes_nothing(recording, collector, agent, perf):
    agent.import_file(recording, "--chunk-bytes", "16K")
    chunks = agent.chunks()
    assert "already imported" in agent.import_file(recording).stderr
    assert agent.chunks() == chunks
    agent.import_file(recording, to=collector)
    assert collector.samples(host=agent.host) == perf.stats(recording)["SAMPLE"]


@pytest.mark.parametrize("cuts", [("1M", "16K"), ("16K", "1M")])
def test_a_second_import_through_another_spool_changes_nothing(recording, collector, agent, lab,
                                                               cuts):
    agent.import_file(recording, "--chunk-bytes", cuts[0], to=collector)
    before = collector.stats(host=agent.host)
    offline = lab.agent(agent.host)
    offline.import_file(recording, "--chunk-bytes", cuts[1])
    offline.flush(collector)
    assert collector.stats(host=agent.host) == before


@pytest.mark.parametrize("delivered", [False, True])
def test_an_interrupted_import_goes_on(recording, collector, agent, perf, delivered):
    agent.import_file(recording, "--chunk-bytes", "16K", "--at", NOON)
    chunks = agent.chunks()
    assert len(chunks) > 3
    for chunk in chunks[2:]:
        chunk.unlink()
    if delivered:
        agent.flush(collector)

    assert "resuming" in agent.import_file(recording, "--chunk-bytes", "1M", to=collector).stderr
    host = collector.hosts()[agent.host]
    assert (host["chunks"], host["missing_chunks"]) == (len(chunks), 0)
    assert samples_between(collector, agent.host, NOON * SECOND, (NOON + 600) * SECOND) == \
        perf.stats(recording)["SAMPLE"]


def test_an_import_that_is_killed_before_its_symbols_are_sent(lab, agent, perf, tmp_path):
    collector = lab.collector()
    path = perf.record(tmp_path / "perf.data", "-e", "cpu-clock", command=workload("split", 0.1))
    proxy = lab.proxy(collector, lambda request: Stall() if "/symbols/" in request.path else None)
    importer = agent.start("import", path, "--chunk-bytes", "8K", to=proxy.url)
    wait_until(lambda: proxy.uploads() and not agent.chunks() or importer.returncode is not None)
    importer.kill()
    agent.import_file(path, to=collector)
    assert collector.samples() == perf.stats(path)["SAMPLE"]
    assert "heavy_work" in collector.samples_by("symbol")


def test_an_import_larger_than_the_spool_loses_nothing(collector, agent, made_up):
    periods = random.Random(2)
    path = made_up(*(pd.sample(1, n + 1, periods.getrandbits(40)) for n in range(200000)))
    agent.import_file(path, "--spool-max", "1M", "--chunk-bytes", "256K", to=collector)
    assert collector.samples(host=agent.host) == 200000


@pytest.mark.parametrize("damaged", [
    pd.record(pd.SAMPLE, bytes(8)), pd.sideband(pd.COMM, bytes(8) + b"unending", 9000),
    pd.sideband(pd.LOST, bytes(8), 9000)], ids=["sample", "comm", "lost"])
def test_a_file_that_is_damaged_near_its_end_sends_nothing(agent, made_up, damaged):
    path = made_up(*[pd.sample(1, n + 1) for n in range(5000)], damaged)
    refusal = agent.import_file(path, "--chunk-bytes", "8K", status=1).stderr
    assert f"at byte {path.stat().st_size - len(damaged)}" in refusal
    assert not agent.chunks()


def test_chunks_and_counts_are_no_recordings(recording, agent, perf, tmp_path):
    agent.import_file(recording)
    assert "it is a chunk" in agent.import_file(agent.chunks()[0], status=1).stderr
    perf.run("stat", "record", "-o", tmp_path / "stat.data", "-e", "task-clock", "true")
    assert "`perf stat record`" in agent.import_file(tmp_path / "stat.data", status=1).stderr


def test_a_download_imports_to_the_same_report(corpus, recording, lab):
    first, second = lab.collector(), lab.collector()
    lab.agent("here").import_file(recording, "--at", NOON, to=first)
    for name in ("quipper-perf.data.hw_and_sw-3.4", "quipper-perf.data.callgraph-3.8"):
        lab.agent(name).import_file(corpus / name, "--at", NOON, to=first)
    download = first.download(lab.directory / "merged.data")
    for target in (first, second):
        lab.agent("merged").import_file(download, to=target)

    def rows(collector, event, host):
        report = collector.report(by="comm,dso,symbol", event=event, host=host)
        return sorted(tuple(row.values()) for row in report["rows"])

    for event in ("cpu-clock", "cycles"):
        assert rows(first, event, "merged") == rows(first, event, ["here", "quipper*"])
    assert second.samples(from_=NOON, to=NOON + 600) == first.samples(host="merged")


def test_progress_shows_only_on_a_terminal(recording, lab):
    assert len(lab.agent("plain").import_file(recording).stderr.splitlines()) == 1

    screen, terminal = pty.openpty()
    importer = lab.agent("terminal").start("import", recording, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as output:
        while part := output.read(4096):
            shown += part
    importer.wait()
    assert re.search(rb"reading: \d+%.*importing: [1-9]\d%.*imported", shown)
