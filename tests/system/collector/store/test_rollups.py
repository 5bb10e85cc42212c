"""Rollup files answer as the samples would, whatever comes late or goes."""

import os
import random
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest

from harness import catalog, chunks, crafted, known_days
from harness.chunks import SECOND, Stream, anchor
from harness.downloads import put_symbols
from harness.known_days import DAY, DAYS, HOUR, MIDNIGHT, KnownStream, sum_by, time_text
from harness.live import SAMPLE, LiveStream, Record
from harness.pyroscope import Querier, compile_messages
from harness.source_module import MODULE_JIT
from harness.sums import keep_only_sums

QUESTIONS = int(os.environ.get("PERFLEET_SEEDS", 8)) * 5
STREAMS = 270  # a rollup file needs 256 runs
KEYS = ["host", "zone", "rack", "comm", "cgroup"]


def send(collector, streams):
    with ThreadPoolExecutor(16) as pool:
        return [sample for samples in pool.map(
            lambda stream: known_days.send_all(collector, [stream]), streams) for sample in samples]


def rolled_up_fleet(collector, make=known_days.sparse_fleet):
    known_days.send_symbols(collector)
    streams = make(random.Random(1), STREAMS)
    samples = send(collector, streams)
    collector.compact()
    assert collector.objects("rollups")
    return streams, samples


def any_time(rng):
    return rng.choice([rng.randrange(DAYS + 1) * DAY, rng.randrange(DAYS * 24) * HOUR,
                       rng.randrange(DAYS * DAY)])


def any_selection(rng, samples):
    query = {"event": rng.choice(["cpu-clock", "cpu-clock", "faults"]), "match": []}
    taken = [sample for sample in samples if sample.event == query["event"]]
    start, end = sorted([any_time(rng), any_time(rng)])
    if rng.random() < 0.7:
        query["from_"] = time_text(start)
        taken = [sample for sample in taken if sample.time >= start]
    if rng.random() < 0.7:
        query["to"] = time_text(end + HOUR)
        taken = [sample for sample in taken if sample.time < end + HOUR]
    if rng.random() < 0.4:
        key, negated = rng.choice(KEYS), rng.random() < 0.3
        value = getattr(rng.choice(samples), key)
        query["match"] = f'{key}{"!=" if negated else "="}"{value}"'
        taken = [sample for sample in taken if (getattr(sample, key) == value) != negated]
    if rng.random() < 0.2:
        function = rng.choice(known_days.FUNCTIONS + ["do_idle"])
        query["focus"] = f"^{function}$"
        taken = [sample for sample in taken if function in sample.stack]
    return query, taken


def check_report(collector, rng, query, taken):
    keys = rng.choice([[], [rng.choice(KEYS + ["pid"])]])
    by_symbol = not keys or rng.random() < 0.5
    report = collector.report(by=",".join(keys + ["symbol"] * by_symbol), **query)
    found = {(*(row[key] for key in keys), row.get("symbol")): row["self"]
             for row in report["rows"] if row["self"]}
    assert found == sum_by(taken, lambda sample: (*(getattr(sample, key) for key in keys),
                                                  sample.stack[-1] if by_symbol else None))
    assert report["samples"] == len(taken)


def nanoseconds(text):
    whole, _, fraction = text.rstrip("Z").partition(".")
    seconds = int(datetime.fromisoformat(whole + "+00:00").timestamp())
    return seconds * SECOND + int(fraction.ljust(9, "0")) - MIDNIGHT


def check_timelines(collector, rng, query, taken):
    step = rng.choice([HOUR, 3 * HOUR, DAY, 90 * known_days.MINUTE])
    answer = collector.get("timeline/hosts", step=f"{step // SECOND}s", **query).json()
    start = nanoseconds(answer["start"]) if answer["start"] else 0
    for column, samples in ("period", taken), ("idle_period", [s for s in taken if s.is_idle]):
        found = {(host["name"], at): period for host in answer["hosts"]
                 for at, period in enumerate(host["points"].get(column, [])) if period}
        assert found == sum_by(samples, lambda sample: (sample.host, (sample.time - start) // step))
    points = collector.get("timeline", step=f"{step // SECOND}s", **query).json()["points"]
    assert {nanoseconds(point["time"]): point["period"] for point in points if point["period"]} \
        == sum_by(taken, lambda sample: sample.time - (sample.time - start) % step)


def check_against_truth(collector, samples, questions=QUESTIONS):
    rng = random.Random(len(samples))
    for _ in range(questions):
        query, taken = any_selection(rng, samples)
        print(query)
        check_report(collector, rng, query, taken)
        check_timelines(collector, rng, query, taken)


def other_answers(collector):
    """Of routes and fields that the model lacks."""
    found = {}
    for bounds in ({}, {"from_": time_text(5 * HOUR), "to": time_text(2 * DAY + HOUR + 7)},
                   {"from_": time_text(DAY), "host": "host-1"}, {"match": 'zone="nowhere"'}):
        for route in ("stats", "report", "span", "labels", "labels/rack/values", "tree",
                      "labels/cgroup/values", "labels/stream_id/values", "export/folded"):
            response = collector.get(route, **bounds)
            answer = response.text if "export" in route else {**response.json(), "now": None}
            found[route, str(bounds)] = answer
    return found


@pytest.mark.parametrize("make", [known_days.sparse_fleet, known_days.dense_fleet])
def test_answers_are_the_same_from_packs_rollups_and_late_chunks(collector, make):
    known_days.send_symbols(collector)
    rng = random.Random(0)
    samples = send(collector, make(rng, STREAMS))
    before = other_answers(collector)
    collector.compact()
    assert len(collector.objects("rollups")) == 1
    assert other_answers(collector) == before
    check_against_truth(collector, samples)

    late = make(rng, STREAMS)
    samples += send(collector, late[:20])
    check_against_truth(collector, samples, QUESTIONS // 4)  # late chunks in packs
    collector.compact()
    check_against_truth(collector, samples, QUESTIONS // 4)  # too few to roll up
    samples += send(collector, late[20:])
    before = other_answers(collector)
    collector.compact()
    assert catalog.run(collector, "SELECT COUNT(*) FROM segment_days WHERE rolled_up = 0") == [(0,)]
    assert catalog.run(collector, "SELECT COUNT(*) FROM rollup_slices") == [(DAYS,)]
    assert other_answers(collector) == before
    check_against_truth(collector, samples)
    collector.stop()
    collector.command("--verify").wait()


def test_postgresql_and_s3_give_the_same(lab, servers):
    collector = lab.collector(fleet=servers.fleet())
    streams, samples = rolled_up_fleet(collector)
    samples += send(collector, known_days.dense_fleet(random.Random(2), 5))
    check_against_truth(collector, samples, QUESTIONS // 2)
    collector.request("DELETE", "hosts/host-0", status=200)
    samples = [sample for sample in samples if sample.host != "host-0"]
    check_against_truth(collector, samples, QUESTIONS // 4)
    collector.compact()
    assert catalog.run(collector, "SELECT * FROM stale_days") == []
    assert collector.samples() == len(samples)


def test_whole_hours_need_no_segment(lab):
    collector = lab.collector(fleet=None)
    _, samples = rolled_up_fleet(collector)
    for segment in collector.objects("segments"):
        segment.write_bytes(b"")
    hours = {"from_": time_text(3 * HOUR), "to": time_text(2 * DAY + HOUR)}
    for query, takes in [(hours, lambda sample: 3 * HOUR <= sample.time < 2 * DAY + HOUR),
                         ({"by": "rack,symbol"}, lambda sample: True),
                         ({"host": "host-2"}, lambda sample: sample.host == "host-2"),
                         ({"focus": "hash"}, lambda sample: "hash" in sample.stack)]:
        report = collector.report(event="faults", **query)
        assert report["samples"] == sum(takes(s) and s.event == "faults" for s in samples)
        assert "damaged" not in str(report.get("warnings"))
    assert "damaged" in str(collector.report(by="pid")["warnings"])


@pytest.mark.parametrize("position", [20, -30])
def test_a_damaged_rollup_file_is_made_anew(lab, position):
    """Its first cell is read by a scan, and its end by the planner."""
    collector = lab.collector(fleet=None)
    _, samples = rolled_up_fleet(collector)
    before = collector.report(by="host,symbol")
    (file,) = collector.objects("rollups")
    content = bytearray(file.read_bytes())
    content[position] ^= 1
    file.write_bytes(content)
    collector.stop()
    assert "rollups/" in collector.command("--verify").wait(status=1).stdout
    collector.start()
    assert collector.get("report", by="host,symbol", status=None).status in (200, 503)
    assert collector.report(by="host,symbol") == before
    collector.compact()
    assert len(collector.objects("rollups")) == 1 and not file.exists()
    assert collector.report(by="host,symbol") == before


def test_frames_get_their_names_after_they_are_rolled_up(collector):
    known_days.send_symbols(collector, days=[0, 2])
    samples = send(collector, known_days.sparse_fleet(random.Random(1), STREAMS))
    collector.compact()
    assert any(name.startswith("app+0x") for name in collector.samples_by("symbol"))
    known_days.send_symbols(collector, days=[1])
    for _ in "stale", "made anew":
        check_against_truth(collector, samples, QUESTIONS // 8)
        assert not any(name.startswith("app+0x") for name in collector.samples_by("symbol"))
        collector.compact()
    assert catalog.run(collector, "SELECT * FROM stale_days") == [] and collector.objects("rollups")


def test_a_damaged_symbol_file_takes_only_its_own_builds_names(lab):
    collector = lab.collector(fleet=None)
    rolled_up_fleet(collector)
    collector.stop()
    for file in collector.objects("symbols"):
        if known_days.build_of(2 * DAY) in file.read_bytes():
            file.write_bytes(file.read_bytes().replace(b"parse", b"worse"))
    collector.start().report()  # It finds the damage.
    for _ in "stale", "made anew":
        first_day = collector.report(by="symbol", to=time_text(DAY))
        assert "app+0x" not in str(first_day["rows"])
        warnings = collector.report(from_=time_text(2 * DAY + 9 * HOUR // 2))["warnings"]
        assert sum("app has no names" in warning for warning in warnings) == 1
        collector.compact()


def test_jit_code_loses_a_name_after_it_is_rolled_up(collector):
    def send_part(host, number, name):
        part = crafted.build_id(host)[:16] + struct.pack(">I", number)
        put_symbols(collector, part.hex(), crafted.symbol_file(part, {0x1000: name}))

    head, whole = chunks.perf_stream(0, 0), chunks.perf_stream(0, 10)
    for host in "alpha", "beta":
        mapping = chunks.record(10, struct.pack(
            "<IIQQQII16sII8sIIQQQ", 7, 7, 0x400000, 0x1000, 0x1000, 2**32 - 1, MODULE_JIT,
            crafted.build_id(host)[:16], 5, 2, b"[jit]", 7, 7, 0, 0, chunks.COUNTER_ID), misc=2)
        chunks.Stream(host).send(collector, 0, records=head + mapping + whole[len(head):])
        send_part(host, 1, "compiled")
    rolled_up_fleet(collector)
    assert collector.samples_by("symbol")["compiled"] == 20
    send_part("alpha", 2, "[withdrawn]")
    assert collector.samples_by("symbol").get("compiled") == 10


def test_times_before_1970_and_on_the_last_day_are_never_rolled_up(collector):
    for host, wall_ns in ("early", -HOUR), ("late", 2**63 - 10 * SECOND):
        chunks.Stream(host, origin=chunks.anchor(wall_ns)).send(collector, 0)
    collector.compact()
    assert catalog.run(collector, "SELECT day FROM segment_days") == []
    assert collector.samples_by("host") == {"early": 10, "late": 10}


def test_a_late_recording_that_overlaps_one_in_a_rollup_counts_once(collector):
    def ticks(pid):
        return [Record(ms + 0.5, SAMPLE, pid) for ms in range(10)]

    host, command = LiveStream("host"), LiveStream("pids")
    host.send(collector, 0, 0, 10, ticks(5) + ticks(6))
    rolled_up_fleet(collector)
    command.send(collector, 0, 0, 10, ticks(5), processes=[5])
    assert collector.samples(host="alpha") == 20
    collector.compact()
    assert collector.samples(host="alpha") == 20
    send(collector, known_days.sparse_fleet(random.Random(2), STREAMS))
    for _ in range(2):
        collector.compact()
        assert collector.samples(host="alpha") == 20
    assert catalog.run(collector, "SELECT COUNT(*) FROM runs WHERE apart <> 0") == [(2,)]
    assert catalog.run(collector, "SELECT COUNT(*) FROM runs WHERE apart = 0 AND object IN"
                       " (SELECT object FROM runs WHERE apart <> 0)") == [(0,)]
    assert collector.samples_by("stream_id", host="alpha") == {host.id: 10, command.id: 10}


def test_a_deleted_stream_leaves_the_rollups(collector):
    streams, samples = rolled_up_fleet(collector)
    (old,) = collector.objects("rollups")
    collector.request("DELETE", f"streams/{streams[7].id}", status=200)
    gone = {sample for chunk in streams[7].chunks for sample in chunk}
    samples = [sample for sample in samples if sample not in gone]
    for _ in "stale", "made anew":
        assert collector.samples() == len(samples)
        check_against_truth(collector, samples, QUESTIONS // 8)
        collector.compact()
    assert len(collector.objects("rollups")) == 1 and old not in collector.objects("rollups")


def empty_the_segments(collector):
    collector.stop()
    for segment in collector.objects("segments"):
        segment.write_bytes(b"")
    collector.start()


@pytest.mark.parametrize("in_fleet", [False, True])
def test_an_import_that_was_pending_is_rolled_up(request, lab, in_fleet):
    """It completes with runs in a segment that is rolled up, in one that is not, and in packs."""
    collector = lab.collector(
        fleet=request.getfixturevalue("servers").fleet() if in_fleet else None)
    again = Stream("again", origin=anchor(MIDNIGHT + 5 * HOUR))
    again.send(collector, 0)
    collector.delete("hosts/again")
    again.send(collector, 0)
    _, samples = rolled_up_fleet(collector)
    again.send(collector, 1, start_ns=DAYS * DAY, end_ns=DAYS * DAY + 1, samples=0)
    collector.compact()
    again.send(collector, 2)
    assert collector.samples() == len(samples)
    again.send(collector, 3, last=True)
    assert collector.samples() == len(samples) + 30

    samples += send(collector, known_days.sparse_fleet(random.Random(2), STREAMS))
    collector.compact()
    assert catalog.run(collector, "SELECT * FROM runs WHERE apart <> 0") == []
    assert catalog.run(collector, "SELECT DISTINCT day, rolled_up FROM segment_days ORDER BY day") \
        == [(MIDNIGHT // DAY + day, 1) for day in range(DAYS + 1)]
    if not in_fleet:
        empty_the_segments(collector)
    assert collector.samples() == len(samples) + 30


WHOLE_DAYS = [(0, DAYS * DAY), (0, DAY)]
WHOLE_HOURS = [*WHOLE_DAYS, (3 * HOUR, 2 * DAY + HOUR), (DAY + HOUR, DAY + 9 * HOUR)]


def check_whole_hours(collector, samples, windows=WHOLE_HOURS):
    for start, end in windows:
        rows = collector.report(by="host,comm,symbol", event="cpu-clock", from_=time_text(start),
                                to=time_text(end))["rows"]
        assert {(row["host"], row["comm"], row["symbol"]): row["self"]
                for row in rows if row["self"]} == sum_by(
            (s for s in samples if s.event == "cpu-clock" and start <= s.time < end),
            lambda sample: (sample.host, sample.comm, sample.stack[-1]))


def test_sums_segments_are_rolled_up_compared_and_deleted_from(lab):
    def diff():
        return collector.get("diff", by="zone,symbol", limit=0, event="cpu-clock",
                             from_=time_text(DAY + HOUR), base_to=time_text(DAY + HOUR)).json()

    def figures(answer):
        """Sums do not tell how periods vary, which the test of significance uses."""
        return {(row["zone"], row["symbol"]): {**row, "p_value": None, "significant": None}
                for row in answer["rows"]}

    collector = lab.collector(fleet=None)
    known_days.send_symbols(collector)
    streams = known_days.sparse_fleet(random.Random(1), STREAMS)
    samples = send(collector, streams)
    before = diff()
    assert before["rows"] and not collector.objects("rollups")
    keep_only_sums(collector)
    (old,) = collector.objects("rollups")
    check_whole_hours(collector, samples)
    after = diff()
    assert figures(after) == figures(before) and "only sums" in str(after["warnings"])

    collector.delete(f"streams/{streams[7].id}")
    gone = {sample for chunk in streams[7].chunks for sample in chunk}
    samples = [sample for sample in samples if sample not in gone]
    check_whole_hours(collector, samples)
    collector.compact()
    assert old not in collector.objects("rollups")
    check_whole_hours(collector, samples)
    empty_the_segments(collector)
    check_whole_hours(collector, samples, WHOLE_DAYS)


def test_a_chunk_of_many_days_and_chunks_that_are_not_there(collector):
    _, samples = rolled_up_fleet(collector)
    rng = random.Random(3)
    samples += KnownStream(rng, "host-1", "east", HOUR, DAYS * DAY - 2 * HOUR).send(collector, 0)
    lossy = KnownStream(rng, "host-9", "west", 5 * HOUR, HOUR, count=4)
    samples += lossy.send(collector, 0) + lossy.send(collector, 1, dropped=True)
    samples += lossy.send(collector, 3)
    samples += send(collector, known_days.sparse_fleet(rng, STREAMS))
    collector.compact()
    check_against_truth(collector, samples, QUESTIONS // 4)
    loss = collector.report()["loss"]
    assert loss["missing_chunks"] == 1
    assert loss["dropped_samples"] == sum(s.event == "cpu-clock" for s in lossy.chunks[1])


def test_a_kill_at_any_point_of_the_work_changes_no_answer(collector):
    _, samples = rolled_up_fleet(collector)
    samples += send(collector, known_days.sparse_fleet(random.Random(2), STREAMS))
    before = collector.report(by="host,symbol")
    for delay in 0.01, 0.03, 0.06, 0.1, 0.2, 0.4:
        connection = collector.connect()
        connection.request("POST", "/api/v1/compact")
        time.sleep(delay)
        collector.kill()
        connection.close()
        assert collector.start().report(by="host,symbol") == before
    collector.compact()
    assert collector.report(by="host,symbol") == before and len(collector.objects("rollups")) == 1


def test_grafanas_steps_of_whole_hours_start_on_the_hour(lab, collector):
    _, samples = rolled_up_fleet(collector)
    start, end = 5 * HOUR + 7 * SECOND, 2 * DAY + 9 * SECOND
    (series,) = Querier(collector, compile_messages(lab)).call(
        "SelectSeries", profile_typeID="process_cpu:cpu:nanoseconds:cpu:nanoseconds", step=7200,
        start=(MIDNIGHT + start) // 10**6, end=(MIDNIGHT + end) // 10**6).series
    assert {point.timestamp * 10**6 - MIDNIGHT: point.value for point in series.points} == sum_by(
        (s for s in samples if s.event == "cpu-clock" and start <= s.time < end and not s.is_idle),
        lambda sample: sample.time - (sample.time - 5 * HOUR) % (2 * HOUR))
