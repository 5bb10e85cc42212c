"""A catalog of version 1, as the first migration makes it, in SQLite and in PostgreSQL."""

import shutil
import subprocess

import pytest

from harness import machine
from harness.catalog import MIGRATIONS, downgrade, run, version
from harness.chunks import ORIGIN_WALL_NS, SECOND, Stream
from harness.collector import Collector
from harness.live import SAMPLE, LiveStream, Record
from harness.random_recording import RandomRecording

pytestmark = pytest.mark.slow

START = ORIGIN_WALL_NS // SECOND
ANSWERS = ["hosts", "stats", "report?limit=0", "timeline?step=1h", "export/folded",
           "export/perf.data"]


def answers(collector):
    return [collector.get(path).body for path in ANSWERS]


@pytest.fixture(params=["sqlite", "postgres"])
def collector(request, lab):
    fleet = request.getfixturevalue("servers").fleet() if request.param == "postgres" else None
    return lab.collector(fleet=fleet)


def fill(lab, collector):
    """With a segment, packs, a gap and a tombstone."""
    path = lab.directory / "perf.data"
    path.write_bytes(RandomRecording(1, 500).data)
    lab.agent("beta").import_file(path, "--at", START, to=collector)
    collector.compact()
    stream = Stream()
    for number in (0, 2, 3):
        stream.send(collector, number, dropped=number == 3)
    return stream


def test_the_answers_stay_and_a_stream_goes_on(lab, collector):
    stream = fill(lab, collector)
    before = answers(collector)
    downgrade(collector)
    collector.start()
    assert version(collector) == len(MIGRATIONS) and answers(collector) == before
    assert stream.send(collector, 0).json()["duplicate"]
    assert not stream.send(collector, 1).json()["duplicate"]


def test_a_check_and_a_backup_leave_the_version_alone(lab, collector):
    fill(lab, collector)
    before = answers(collector)
    downgrade(collector)
    copy = Collector(lab.processes, lab.new_directory("copy"))
    collector.command("--verify").wait()
    collector.command("--backup", copy.data).wait()
    assert version(collector) == version(copy) == 1
    assert answers(lab.collector(data=copy.data)) == before


def test_migrate_upgrades_on_its_way(lab, servers):
    single, fleet = lab.collector(fleet=None), servers.fleet()
    fill(lab, single)
    before = answers(single)
    downgrade(single)
    single.command("--migrate", *fleet.args, env=fleet.bucket.env).wait()
    assert answers(lab.collector(fleet=fleet)) == before


def test_collectors_that_start_at_once_upgrade_once(lab, servers):
    first = lab.collector(fleet=servers.fleet())
    fill(lab, first)
    downgrade(first)
    starting = [Collector(lab.processes, lab.new_directory("data"), fleet=first.fleet)
                .command("--listen", "127.0.0.1:0") for _ in range(4)]
    for process in starting:
        process.wait_for("listening on")
    for process in starting:
        process.stop()
    assert run(first, "SELECT version FROM perfleet_schema") == [(len(MIGRATIONS),)]


def test_a_migration_that_fails_at_its_end_changes_nothing(lab, collector):
    fill(lab, collector)
    before = answers(collector)
    downgrade(collector)
    run(collector, "CREATE TABLE upload_leases (in_the_way INTEGER)")
    assert "upgrading" in collector.command("--listen", "127.0.0.1:0").wait(1).stderr
    assert version(collector) == 1
    run(collector, "DROP TABLE upload_leases")
    assert answers(collector.start()) == before


def test_what_version_1_had_removed_is_told(collector):
    """It forgot the stream of 'gone', and removed the first two chunks of 'alpha'."""
    Stream("gone").send(collector, 0, last=True)
    stream = Stream("alpha")
    for number in range(4):
        stream.send(collector, number)
    downgrade(collector)
    for sql in ["DELETE FROM runs WHERE first_sequence < 2",
                "DELETE FROM objects WHERE id NOT IN (SELECT object FROM runs)",
                "DELETE FROM streams WHERE last_sequence = 0",
                "DELETE FROM hosts WHERE name = 'gone'",
                "UPDATE streams SET expired_sequence = 1"]:
        run(collector, sql)
    collector.start()
    assert "'alpha'" in collector.stats(from_=START + 1.5)["warnings"][0]
    assert "may have removed" in collector.stats(host="gone")["warnings"][0]
    assert "warnings" not in collector.stats(from_=START + 2)


def test_an_upgrade_on_a_full_disk_names_the_way_out(lab):
    machine.require_root("a small file system")
    disk = lab.new_directory("disk")
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]).returncode:
        pytest.skip("needs to mount a tmpfs")
    lab.callback(subprocess.run, ["umount", "--lazy", disk])
    collector = lab.collector(data=disk / "data")
    Stream().send(collector, 0)
    downgrade(collector)
    (disk / "ballast").write_bytes(bytes(shutil.disk_usage(disk).free))
    message = collector.command("--listen", "127.0.0.1:0").wait(1).stderr
    assert "version 1" in message and "free a few MiB" in message
    (disk / "ballast").unlink()
    assert version(collector) == 1 and collector.start().samples() == 10


def test_a_recording_that_outlasts_the_upgrade_gets_its_target(collector):
    first, second = LiveStream("host"), LiveStream("host")
    for number in 0, 1:
        for stream in first, second:
            stream.send(collector, number, 10 * number, 10 * number + 10,
                        [Record(10 * number + 5, SAMPLE, 5)])
        if number == 0:
            downgrade(collector)
            collector.start()
    assert collector.samples() == 2
