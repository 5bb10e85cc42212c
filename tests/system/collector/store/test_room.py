"""A collector near --max-disk or the end of its file system: a backlog, downloads and uploads."""

import http.client
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import backlog, wait_until
from harness.chunks import Stream, send_noise
from harness.crafted import build_id, symbol_file
from harness.prometheus import Scrape

pytestmark = pytest.mark.slow

MIB = 1 << 20
SAMPLES = 5000  # in a chunk, which then takes 125 KB, and a seventh of that once compacted


def disk_use(collector):
    """At one instant, and with the files that have no name but are still open."""
    with collector.process.frozen():
        files = [path.stat() for path in collector.data.rglob("*") if path.is_file()]
        files += [link.stat() for link in Path(f"/proc/{collector.process.pid}/fd").iterdir()
                  if os.readlink(link).startswith(str(collector.data))]
    return sum({file.st_ino: file.st_blocks * 512 for file in files}.values())


def deliver(collector, path, body):
    """As an agent does, which comes back after a 429."""
    def stored():
        answer = collector.put(path, body)
        assert answer.status == 200 or (answer.status, answer.headers["Retry-After"]) == (429, "1")
        return answer.status == 200

    wait_until(stored, "the acknowledgement")


def send(collector, host, seconds, samples=SAMPLES):
    for stream, chunk in backlog.chunks(host, seconds, samples):
        deliver(collector, stream.path(0), chunk)


def start_flushes(lab, collectors, chunks):
    agents = [lab.agent(f"late-{number}") for number in range(8)]
    for agent in agents:
        for stream, chunk in backlog.chunks(agent.host, range(1000, 1000 + chunks), SAMPLES):
            (agent.spool / f"{stream.id}-{0:010}.lz4").write_bytes(chunk)
    return [agent.start("flush", to=collectors[number % len(collectors)])
            for number, agent in enumerate(agents)]


def assert_nothing_removed(collector, chunks):
    assert collector.single_samples() == chunks * SAMPLES
    assert "--max-disk: " not in collector.process.stderr


def large_symbol_file(name, size):
    return f"symbols/{build_id(name).hex()}", \
        symbol_file(build_id(name), {0x1000: name}).ljust(size, b"\1")


def test_a_backlog_that_fits_once_compacted_costs_nothing(lab, data_directory):
    """It is four times the limit as it comes, and with the history ends at about three quarters."""
    limit = 6 * MIB
    collector = lab.collector("--max-disk", limit)
    send(collector, "history", range(40))
    flushes = start_flushes(lab, [collector], 24)
    while any(flush.returncode is None for flush in flushes):
        assert disk_use(collector) <= limit
        collector.hosts()
    for flush in flushes:
        flush.wait()
    assert_nothing_removed(collector, 40 + 8 * 24)


def test_collectors_that_share_a_limit_lose_nothing_to_a_backlog(lab, servers):
    fleet = servers.fleet()
    collectors = [lab.collector("--max-disk", "4M", fleet=fleet) for _ in range(2)]
    send(collectors[0], "history", range(20))
    for flush in start_flushes(lab, collectors, 10):
        flush.wait()
    for collector in collectors:
        collector.compact()
        assert_nothing_removed(collector, 20 + 8 * 10)


def test_packs_above_a_lowered_limit_are_compacted_and_not_removed(lab):
    collector = lab.collector()
    send(collector, "history", range(10))
    collector.compact()
    send(collector, "late", range(100, 140))
    collector.args += ["--max-disk", "3M"]
    collector.restart()
    send(collector, "late", range(140, 141))
    assert_nothing_removed(collector, 51)


def test_an_agent_is_told_to_wait_while_compaction_cannot_keep_up(lab, servers):
    fleet = servers.fleet()
    collector = lab.collector("--max-disk", "2M", fleet=fleet)
    late = backlog.chunks("late", range(40), SAMPLES)
    with fleet.database.connect() as blocker:
        blocker.cursor().execute("LOCK claims")
        for sent, (stream, chunk) in enumerate(late):
            answer = collector.put(stream.path(0), chunk)
            if answer.status != 200:
                break
        assert (answer.status, answer.headers["Retry-After"]) == (429, "1")
        assert sum(fleet.bucket.sizes().values()) < 2 * MIB
    deliver(collector, stream.path(0), chunk)
    assert_nothing_removed(collector, sent + 1)


def test_many_chunks_that_cannot_fit_are_all_refused(lab, data_directory):
    collector = lab.collector("--max-disk", "2M")
    (collector.data / "core").write_bytes(bytes(3 * MIB))
    collector.restart()
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda n: Stream().send(collector, 0, expect=507, samples=1 + n), range(64)))
    (collector.data / "core").unlink()
    Stream().send(collector, 0)
    assert collector.samples() == 10


def start_download(collector):
    connection = collector.connect()
    connection.request("GET", "/api/v1/export/perf.data?mode=pipe")
    return connection.getresponse()


@pytest.mark.parametrize("memory, limit, whole", [("384M", 4 * MIB, True), ("16M", 6 * MIB, False)])
def test_a_stalled_download_does_not_stop_ingest(lab, data_directory, memory, limit, whole):
    """What retention takes from it waits in memory, or else its connection breaks."""
    collector = lab.collector("--max-disk", limit, "--memory", memory)
    send(collector, "history", range(limit // 108000), 4 * SAMPLES)
    collector.compact()
    expected = collector.get("export/perf.data", mode="pipe").body if whole else None
    download = start_download(collector)
    for second in range(0, 200, 4):
        send(collector, "other", range(second, second + 4), 4 * SAMPLES)
        assert disk_use(collector) <= limit
        if not collector.single_samples(host="history"):
            break
    assert collector.single_samples(host="history") == 0
    if whole:
        assert download.read() == expected
    else:
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            download.read()


def test_a_symbol_file_takes_its_room_once(lab, data_directory):
    collector = lab.collector("--max-disk", "8M")
    send(collector, "history", range(40))
    collector.compact()
    path, file = large_symbol_file("large", 6 * MIB)
    deliver(collector, path, file)
    assert_nothing_removed(collector, 40)
    assert collector.get(f"/buildid/{build_id('large').hex()}/debuginfo").body == file


def test_an_upload_is_counted_from_its_first_byte(lab, data_directory):
    collector = lab.collector("--max-disk", "8M")
    path, file = large_symbol_file("first", 5 * MIB)
    connection = collector.connect()
    connection.putrequest("PUT", f"/api/v1/{path}")
    connection.putheader("Content-Length", len(file))
    connection.endheaders(file[:-1])
    wait_until(lambda: disk_use(collector) > 4 * MIB)
    collector.put(*large_symbol_file("second", 5 * MIB), status=429)
    send(collector, "alpha", range(3))
    connection.send(file[-1:])
    assert connection.getresponse().status == 200


def test_room_is_made_for_a_symbol_file(lab):
    collector = lab.collector("--max-disk", "3M")
    send(collector, "history", range(100))
    deliver(collector, *large_symbol_file("large", 2 * MIB))
    assert 10 * SAMPLES < collector.single_samples() < collector.samples() == 100 * SAMPLES


def test_symbol_files_that_pass_the_limit_cost_no_sample(lab):
    collector = lab.collector()
    Stream(cut_ns=10**13).send(collector, 0)  # it counts as recording, so the file stays
    collector.put(*large_symbol_file("large", 3 * MIB), status=200)
    collector.args += ["--max-disk", "2M"]
    collector.restart()
    collector.compact()
    assert "--max-disk" in Stream().send(collector, 0, expect=507).error
    assert "--max-disk" in collector.put(*large_symbol_file("other", MIB), status=507).error
    assert collector.samples() == 10


@pytest.fixture
def disk(lab):
    """Of 8 MiB, of which the collector leaves one."""
    return lab.small_disk("8m")


@pytest.mark.parametrize("args", [[], ["--max-disk", "1G"]])
def test_the_collector_stops_short_of_filling_its_file_system(lab, disk, args):
    collector = lab.collector(*args, data=disk / "data")
    stream = Stream()
    for number in range(100):
        answer = wait_until(lambda: [answer for answer in [
            send_noise(collector, stream, number, 20000, expect=None)] if answer.status != 429])[0]
        if answer.status != 200:
            break
    assert (answer.status, answer.headers["Retry-After"]) == (507, "5")
    assert "--max-disk" in answer.error
    collector.compact()
    assert MIB <= shutil.disk_usage(disk).free < 2 * MIB
    assert 0 <= Scrape(collector).value("perfleet_collector_disk_spare_bytes") < MIB
    assert collector.samples() == number * 20000
    collector.put(*large_symbol_file("large", MIB), status=507)


def test_a_backlog_larger_than_the_file_system_is_compacted_into_it(lab, disk):
    collector = lab.collector(data=disk / "data")
    for flush in start_flushes(lab, [collector], 12):
        flush.wait()
    assert_nothing_removed(collector, 8 * 12)


@pytest.mark.parametrize("args", [[], ["--max-disk", "4M"]])
def test_another_program_that_fills_the_disk_costs_no_history(lab, disk, args):
    collector = lab.collector(*args, data=disk / "data")
    send(collector, "history", range(60))
    collector.compact()
    (disk / "core").write_bytes(bytes(shutil.disk_usage(disk).free - MIB // 2))
    assert "file system" in Stream().send(collector, 0, expect=507).error
    collector.compact()
    assert_nothing_removed(collector, 60)
    (disk / "core").unlink()
    Stream().send(collector, 0)


def test_the_cache_of_s3_leaves_room_on_a_small_disk(lab, disk, s3):
    bucket = s3.bucket()
    collector = lab.collector(*bucket.args, data=disk / "data", env=bucket.env)
    for name in "abcde":
        deliver(collector, *large_symbol_file(name, 2 * MIB))
    assert shutil.disk_usage(disk).free > 3 * MIB
