"""Retention keeps sums for longer than samples, and they answer as the samples did."""

import gzip
import itertools
import random
import re
import shutil
import signal
from collections import Counter

import pytest

from harness import COLLECTOR, backlog, catalog, crafted, inlined_fleet, wait_until, workload
from harness.browser import Browser
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream, send_noise
from harness.live import EXIT, FORK, SAMPLE, LiveStream, Record
from harness.prometheus import Scrape
from harness.sums import (HOUR, MIDNIGHT, ONLY_SUMS, keep_only_sums, send_days, stored_samples,
                          wait_for_sums)

KEPT = "retention has kept only sums"
HOSTS = {"web-1": 0, "web-2": 0, "db": 1}  # and their builds
WINDOWS = [{}, {"from_": MIDNIGHT - 2 * HOUR, "to": MIDNIGHT + HOUR}, {"to": MIDNIGHT - 5 * HOUR}]
QUESTIONS = [
    ("stats", {}), ("tree", {}), ("export/folded", {}), ("labels/comm/values", {}),
    ("report", {"by": "host,comm,cgroup,dso,symbol", "limit": 0}),
    ("report", {"by": "stream_id,language", "event": "page-faults"}),
    ("report", {"focus": "^hash$", "match": 'build="0",comm="cron"'}),
    ("timeline", {"step": "1h"}), ("timeline/hosts", {"step": "1h"}),
]


def answers(collector, windows=WINDOWS):
    def ask(path, query):
        answer = collector.get(path, **query)
        if path == "export/folded":
            return answer.text
        content = answer.json()
        content.pop("only_sums", None)
        content["warnings"] = [text for text in content.get("warnings", []) if KEPT not in text]
        return content

    return {str((path, query, window)): ask(path, {**query, **window})
            for (path, query), window in itertools.product(QUESTIONS, windows)}


def stored_bytes(collector):
    return {sample.labels["kind"]: sample.value
            for sample in Scrape(collector).select("perfleet_stored_bytes")}


@pytest.fixture(scope="module")
def expected(module_lab):
    """The answers of a collector that keeps its samples, and those samples."""
    collector = module_lab.collector()
    truth = [sample for host, build in HOSTS.items()
             for sample in send_days(module_lab, collector, host, build)]
    return answers(collector), truth


def fill_with_sums(lab, collector):
    """Each host becomes sums by itself, and is merged with the others."""
    for host, build in HOSTS.items():
        send_days(lab, collector, host, build)
        wait_for_sums(collector)
    return collector


@pytest.fixture(scope="module")
def summed(module_lab):
    return fill_with_sums(module_lab, module_lab.collector(*ONLY_SUMS))


def test_whole_hours_answer_as_the_samples_did(summed, expected):
    assert answers(summed) == expected[0]
    for hour in range(MIDNIGHT - 6 * HOUR, MIDNIGHT + 4 * HOUR, HOUR):
        periods = Counter()
        for sample in expected[1]:
            if sample.event == "cpu-clock" and sample.function \
                    and hour <= sample.second < hour + HOUR:
                periods[sample.host, sample.function] += sample.period
        rows = summed.report(by="host,symbol", from_=hour, to=hour + HOUR, focus="^main$")["rows"]
        assert periods and periods == {(row["host"], row["symbol"]): row["self"]
                                       for row in rows if row["samples"]}


def test_the_same_holds_in_postgresql_and_s3(lab, servers, expected):
    fleet = servers.fleet()
    first, second = (lab.collector(*ONLY_SUMS, fleet=fleet) for _ in range(2))
    fill_with_sums(lab, first)
    assert answers(second) == expected[0]
    second.stop()
    first.args[-1] = "1s"
    first.restart()
    wait_until(lambda: not first.hosts() and not first.objects("segments"))
    assert "only_sums" not in first.stats()


def test_they_are_merged_into_one_object_with_a_run_for_each_day(summed):
    assert catalog.run(summed, "SELECT COUNT(*) FROM objects WHERE level < 4") == [(1,)]
    assert catalog.run(summed, "SELECT COUNT(*) FROM runs") == [(2 * len(HOSTS),)]
    assert Scrape(summed).value("perfleet_summed_samples") == 1100 * len(HOSTS)
    assert stored_bytes(summed)["sums"] > stored_bytes(summed)["segments"] == 0


def test_an_hour_that_is_cut_counts_once_where_it_starts(summed):
    cut = MIDNIGHT + HOUR // 2
    assert summed.samples(to=cut) == summed.samples(to=MIDNIGHT + HOUR)
    assert summed.samples(from_=cut) == summed.samples(from_=MIDNIGHT + HOUR)


def test_an_answer_says_where_it_has_only_sums(lab, summed):
    answer = summed.report(host="web-*")
    span = summed.get("span", host="web-*").json()
    assert answer["only_sums"] == span["only_sums"] == {
        "from": span["from"], "to": span["to"], "counted": True, "host_count": 2,
        "hosts": ["web-1", "web-2"]}
    assert re.fullmatch(f"{KEPT} of the samples from {span['from']} to .* source lines, pid, tid"
                        " or cpu.*: of host 'web-1' and 1 more", answer["warnings"][0])
    for route in "hosts", "labels", "export/folded", "export/pprof":
        assert KEPT in summed.get(route).headers["Perfleet-Warning"]
    assert "only_sums" not in summed.report(from_=MIDNIGHT + 24 * HOUR)
    [(stream, _)] = summed.samples_by("stream_id", host="db").items()
    assert summed.report(match=f'stream_id="{stream}"')["only_sums"]["hosts"] == ["db"]
    page = Browser(lab)
    page.open(summed, from_=MIDNIGHT, to=MIDNIGHT + HOUR)
    assert KEPT in page.text()


def test_what_needs_single_samples_says_that_it_lacks_them(summed):
    for query in {"by": "pid"}, {"match": 'tid="1"'}, {"by": "cpu"}:
        answer = summed.report(**query)
        assert not answer["rows"] and not answer["only_sums"]["counted"]
        assert "lacks them" in answer["warnings"][0]
    for route in "export/perf.data", "export/firefox.json":
        assert re.search(f"{KEPT}.*lacks them", summed.get(route).headers["Perfleet-Warning"])


def test_chunks_of_sums_are_still_known(lab, summed, expected):
    send_days(lab, summed, "db", 1)
    assert not stored_samples(summed) and summed.samples() == len(expected[1])


def test_a_managed_function_keeps_its_file_and_loses_its_lines(summed):
    assert {row["srcline"] for row in summed.report(by="srcline")["rows"]} == {"[unknown]"}
    assert b"job.py" in gzip.decompress(summed.get("export/pprof").body)


def test_copies_hold_the_sums(lab, servers, summed, expected):
    copy = lab.new_directory("copy")
    summed.command("--backup", copy).wait()
    fleet = servers.fleet()
    lab.processes.run([COLLECTOR, "--data", copy, "--migrate", *fleet.args], env=fleet.bucket.env)
    moved = lab.collector(*ONLY_SUMS, fleet=fleet)
    assert answers(moved, [{}]).items() <= expected[0].items()
    assert moved.stats()["only_sums"] == summed.stats()["only_sums"]

    lab.processes.run([COLLECTOR, "--data", copy, "--verify"])
    [victim] = copy.glob("objects/segments/*")
    data = bytearray(victim.read_bytes())
    data[20] ^= 1  # in the rows of the first piece
    victim.write_bytes(data)
    assert victim.name in lab.processes.run([COLLECTOR, "--data", copy, "--verify"],
                                            status=1).stdout


def test_inlined_names_stay_and_lines_are_unknown(lab, collector):
    def stacks():
        return [collector.get("export/folded", **query).text
                for query in ({}, {"inline": 1}, {"focus": "grow"})]

    inlined_fleet.fill(lab, collector)
    before = stacks()
    assert "push_back" in before[1] and before[2]
    assert len(collector.samples_by("srcline")) > 3
    keep_only_sums(collector)
    assert stacks() == before
    assert [*collector.samples_by("srcline")] == ["[unknown]"]
    assert b"shop.cc" not in gzip.decompress(collector.get("export/pprof", inline=1).body)


def test_late_symbols_name_sums_and_late_dwarf_adds_nothing(lab, collector):
    """A frame that was folded without DWARF stands for all of its function."""
    donor = lab.collector()
    inlined_fleet.fill(lab, donor)
    [binary] = lab.directory.glob("program-*/shop")
    module, bare = inlined_fleet.build_id(binary), binary.with_name("bare")
    inlined_fleet.tool("objcopy", "--strip-debug", binary, bare)
    collector.put(f"symbols/{module}", bare.read_bytes(), status=200)
    recording, _ = inlined_fleet.record("fast", binary, inlined_fleet.frames_of(binary))
    file = recording.write(lab.directory / "perf.data")
    whole = binary.read_bytes()
    binary.unlink()  # or the import would send it
    lab.agent("fast").import_file(file, to=collector)
    keep_only_sums(collector)
    collector.put(f"symbols/{module}", whole, status=200)
    for name, function in [("kernel", "schedule"), ("libz", "deflate")]:
        collector.put(f"symbols/{crafted.build_id(name).hex()}",
                      crafted.symbol_file(crafted.build_id(name), {0x1000: function}), status=200)
    assert collector.get("export/folded", inline=1).text \
        == donor.get("export/folded", host="fast").text
    assert not collector.samples(focus="grow")


def test_overlapping_recordings_still_count_once(collector):
    host, command = LiveStream("host"), LiveStream("pids", 20, frequency=999)
    ticks = [Record(ms + 0.5, SAMPLE, pid) for ms in range(100) for pid in (5, 6, 7)]
    host.send(collector, 0, 0, 100, ticks)
    life = [Record(30, FORK, 6, parent=5), Record(40, EXIT, 6)]
    own = [tick for tick in ticks if 20 < tick.ms < 60 and tick.pid == 5
           or 30 < tick.ms < 40 and tick.pid == 6]
    command.send(collector, 0, 20, 60, own + life, processes=[5])
    before = collector.samples_by("stream_id")
    assert before[command.id] == 50 and sum(before.values()) <= 300
    keep_only_sums(collector)
    assert collector.samples_by("stream_id") == before


def test_sums_go_in_their_turn_with_all_that_they_kept(lab):
    collector = lab.collector(*ONLY_SUMS)
    send_days(lab, collector, "alpha", 0)
    stream = Stream("alpha")
    stream.send(collector, 0)
    stream.send(collector, 1, dropped=True, last=True)
    wait_for_sums(collector)
    assert collector.stats()["loss"]["dropped_samples"] == 10
    assert "main" in collector.get("export/folded").text
    collector.args[-1] = "2s"
    collector.restart()
    collector.process.wait_for(r"--retain-sums: removed the sums of 1110 samples")
    wait_until(lambda: not collector.hosts() and not collector.objects("symbols"))
    stats = collector.stats()
    assert "only_sums" not in stats and "retention has removed" in stats["warnings"][0]


def test_deleted_streams_leave_the_sums_too(lab):
    collector = lab.collector(*ONLY_SUMS)
    send_days(lab, collector, "kept", 0)
    send_days(lab, collector, "deleted", 1)
    wait_for_sums(collector)
    before = collector.report(host="kept")["rows"], stored_bytes(collector)["sums"]
    for left in ["kept"], []:
        [stream] = collector.samples_by("stream_id", host="deleted" if left else "kept")
        collector.request("DELETE", f"streams/{stream}", status=200)
        collector.compact()
        assert collector.stats().get("only_sums", {"hosts": []})["hosts"] == left
        assert collector.report()["rows"] == (before[0] if left else [])
        assert bool(left) <= stored_bytes(collector)["sums"] <= before[1] * len(left) * 0.7


def test_a_shorter_retain_sums_is_refused(lab):
    config = lab.directory / "collector.ini"
    config.write_text("retain-sums = 1d\n")
    refused = lab.processes.run([COLLECTOR, "--data", lab.directory / "data", "--config", config],
                                status=2)
    assert "--retain-sums is shorter than --retain" in refused.stderr


def test_damaged_samples_go_and_the_others_are_summed(lab, data_directory):
    collector = lab.collector("--retain", "1h")
    Stream("harmed").send(collector, 0)
    collector.compact()
    [victim] = collector.objects("segments")
    victim.write_bytes(victim.read_bytes()[:-1])
    Stream("sound").send(collector, 0)
    keep_only_sums(collector)
    assert collector.samples_by("host") == {"sound": 10}
    assert "go without sums" in collector.process.stderr


def test_a_full_file_system_does_not_stop_retention(lab):
    disk = lab.small_disk("8m")
    collector = lab.collector(data=disk / "data")
    stream = Stream()
    for number in range(8):
        send_noise(collector, stream, number, 20000)
    collector.compact()
    collector.stop()
    (disk / "core").write_bytes(bytes(shutil.disk_usage(disk).free))
    collector.args += ONLY_SUMS
    collector.start()
    wait_until(lambda: not stored_samples(collector))
    assert shutil.disk_usage(disk).free > 512 << 10


@pytest.mark.slow
def test_a_kill_at_any_call_loses_and_doubles_nothing(lab, data_directory):
    """Before each sync, rename and unlink, from the new file to the deletion of the samples."""
    original = lab.collector()
    send_days(lab, original, "alpha", 0)
    original.compact()
    before = original.report(by="symbol", from_=MIDNIGHT)["rows"]
    original.stop()
    for turn in itertools.count(1):
        data = lab.new_directory("data")
        shutil.copytree(original.data, data, dirs_exist_ok=True)
        process = lab.processes.start(
            [COLLECTOR, "--data", data, "--listen", "127.0.0.1:0", *ONLY_SUMS],
            env={"LD_PRELOAD": workload("faults.so")[0], "FAULT_DIRECTORY": data,
                 "FAULT_AT_ONCE": 1, "FAULT_KILL": "sums [sru]*", "FAULT_TURN": turn})
        wait_until(lambda: process.returncode is not None or "kept only sums" in process.stderr)
        if process.returncode is None:
            process.stop()
            break
        process.wait(-signal.SIGKILL)
        collector = lab.collector(data=data)
        assert collector.report(by="symbol", from_=MIDNIGHT)["rows"] == before
        collector.compact()
        assert len(collector.objects("segments")) == 1
        collector.stop()
    assert turn > 4


def test_under_max_disk_the_oldest_sums_go_last_and_samples_keep_an_eighth(lab):
    """No two stacks are alike, so sums save little."""
    collector = lab.collector("--max-disk", "1M")
    for hour in range(50):
        recording = crafted.Recording()
        recording.mmap(7, 0, "/bin/x", size=1 << 40)
        chance = random.Random(hour)
        for _ in range(500):
            recording.sample(7, [chance.getrandbits(40) for _ in range(8)])
        lab.agent("alpha").import_file(recording.write(lab.directory / "perf.data"), "--at",
                                       MIDNIGHT + hour * HOUR, to=collector)
    collector.compact()
    summed, whole = (50 - count // 500
                     for count in (collector.samples(), collector.single_samples()))
    assert 0 < summed < whole < 50
    sizes = stored_bytes(collector)
    assert 1 / 10 < sizes["segments"] / sum(sizes.values()) < 1 / 2
    assert collector.samples(from_=MIDNIGHT + summed * HOUR) == (50 - summed) * 500
    assert [warning.split(" from ")[0] for warning in collector.stats(names=0)["warnings"]][:2] \
        == ["retention has removed samples", f"{KEPT} of the samples"]
    assert "only_sums" not in collector.stats(to=MIDNIGHT + (summed - 1) * HOUR)
    assert "only_sums" in collector.stats(to=MIDNIGHT + (summed + 1) * HOUR)
    assert "only_sums" not in collector.stats(from_=MIDNIGHT + whole * HOUR)


def deliver(collector, host, seconds):
    for stream, chunk in backlog.chunks(host, seconds, 5000):
        wait_until(lambda: collector.put(stream.path(0), chunk).status == 200)


def test_a_noisy_host_does_not_erase_the_history_of_others(lab):
    """Its samples alone would fill the room twice."""
    collector = lab.collector("--max-disk", "1500K")
    send_days(lab, collector, "quiet", 0)
    before = collector.report(host="quiet", by="comm,symbol")["rows"]
    deliver(collector, "noisy", range(140))
    assert collector.report(host="quiet", by="comm,symbol")["rows"] == before
    assert collector.samples(host="noisy") == 140 * 5000
    assert collector.stats()["only_sums"]["hosts"] == ["noisy", "quiet"]
    newest = collector.report(host="noisy", by="pid", from_=ORIGIN_WALL_NS // SECOND + 135)
    assert "only_sums" not in newest and newest["rows"][0]["samples"] == 5 * 5000
