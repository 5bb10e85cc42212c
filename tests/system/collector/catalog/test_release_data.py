"""Today's programs on the data directory, catalog, bucket and spool that release 0.1.0 wrote."""

import contextlib
import json
import shutil
import signal
import tarfile

import pytest

from harness import machine, release, wait_until
from harness.catalog import MIGRATIONS, run, version
from harness.collector import Collector
from harness.release import KEEP_ALL, REPORT

pytestmark = pytest.mark.slow

# Enough to miss a lost run, tombstone, gap, host or symbol file.
QUICK = ["hosts", "stats", f"{REPORT}&by=host,symbol"]


@pytest.fixture(scope="module")
def archive(module_lab):
    directory = module_lab.new_directory("release")
    with tarfile.open(release.ARCHIVE) as packed:
        packed.extractall(directory)
    return directory


class OldData:
    def __init__(self, lab, directory, servers):
        self.lab = lab
        self.directory = directory
        self.servers = servers

    def answers(self, name):
        return json.loads((self.directory / f"{name}.json").read_text())

    def collector(self):
        """On a copy of its own, and not yet started."""
        data, fleet = self.lab.new_directory("data"), self.servers and self.servers.fleet()
        if fleet:
            dump = (self.directory / "catalog.sql").read_text()
            fleet.database.run(dump.replace(release.SCHEMA, fleet.database.schema))
            for path in (self.directory / "objects").rglob("*"):
                if path.is_file():
                    fleet.bucket.put(str(path.relative_to(self.directory / "objects")),
                                     path.read_bytes())
        else:
            shutil.copytree(self.directory / "data", data, dirs_exist_ok=True)
        collector = Collector(self.lab.processes, data, *KEEP_ALL, fleet=fleet)
        self.lab.callback(collector.stop)
        return collector

    def check_quickly(self, collector):
        stored = self.answers("stored")
        assert_same({query: collector.get(query).json() for query in QUICK},
                    {query: stored[query] for query in QUICK})


@pytest.fixture(params=["sqlite", "postgres"])
def old(request, lab, archive):
    servers = request.getfixturevalue("servers") if request.param == "postgres" else None
    return OldData(lab, archive / request.param, servers)


def assert_same(new, old, where="answers"):
    """An answer may have gained fields."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{where} lacks {key}"
            assert_same(new[key], value, f"{where}[{key}]")
    elif isinstance(old, list):
        assert len(new) == len(old), f"{where}: {new} != {old}"
        for index, value in enumerate(old):
            assert_same(new[index], value, f"{where}[{index}]")
    else:
        assert new == old, where


def without_arrivals(answers):
    for host in answers["hosts"]["hosts"]:
        del host["last_seen"]
    return answers


def verify_and_copy(lab, collector):
    copy = lab.new_directory("copy")
    collector.command("--verify").wait()
    collector.command("--backup", copy).wait()
    return copy


def test_it_opens_whole_and_gives_the_same_answers(lab, archive, old, perf):
    collector = old.collector()
    before = verify_and_copy(lab, collector)
    assert version(collector) == 1
    old.check_quickly(lab.collector(*KEEP_ALL, data=before))

    assert_same(release.answers(collector.start(), perf), old.answers("stored"))
    collector.compact()
    assert version(collector) == len(MIGRATIONS) and collector.objects("rollups")
    assert_same(release.answers(collector, perf), old.answers("stored"))

    spool = shutil.copytree(archive / "spool", lab.directory / "spool")
    lab.agent("", spool).flush(collector)
    assert {path.name for path in spool.iterdir()} == {"version", "lock"}
    flushed = without_arrivals(old.answers("flushed"))
    assert_same(release.answers(collector, perf), flushed)
    collector.compact()
    collector.stop()
    after = verify_and_copy(lab, collector)
    assert_same(release.answers(lab.collector(*KEEP_ALL, data=after), perf), flushed)


def test_its_hosts_can_be_listed_and_deleted(old):
    collector = old.collector().start()
    assert len(collector.streams(host="web-2", from_=release.MIDNIGHT + release.DAY)) == 2
    collector.compact()
    collector.delete("hosts/web-2")
    query = f"{REPORT}&by=host,symbol"
    rows = [row for row in old.answers("stored")[query]["rows"] if row["host"] != "web-2"]
    assert_same(collector.get(query).json()["rows"], rows)
    collector.compact()
    assert_same(collector.get(query).json()["rows"], rows)


def start_under_strace(collector, call, turn):
    """Kills it as it makes that call. False if it gets to listen first."""
    fleet = collector.fleet
    process = collector.processes.start(
        [machine.require_program("strace"), "-o", "/dev/null", "-e", f"trace={call}", "-e",
         f"inject={call}:signal=KILL:when={turn}", collector.program, "--data", collector.data,
         "--listen", "127.0.0.1:0", *KEEP_ALL, *(fleet.args if fleet else [])],
        env=fleet and fleet.bucket.env)
    wait_until(lambda: process.returncode is not None or "listening on" in process.stderr,
               "a kill or a start")
    killed = process.returncode is not None
    process.kill()
    assert not killed or process.returncode == -signal.SIGKILL, process
    return killed


def test_a_kill_at_any_point_of_the_migration_loses_nothing(old):
    """SQLite writes its log, syncs it, and copies it into the file. PostgreSQL gets messages."""
    calls = {"sendto": lambda turn: turn + 1} if old.servers else \
        {"pwrite64": lambda turn: 2 * turn + 20, "fdatasync": lambda turn: turn + 1}
    versions = set()
    for call, next_turn in calls.items():
        turn, collector = 1, old.collector()
        while start_under_strace(collector, call, turn):
            # Looking at SQLite's catalog recovers it, and that is left to the next collector.
            seen = collector if old.servers else Collector(
                collector.processes, shutil.copytree(collector.data, old.lab.new_directory("look"),
                                                     dirs_exist_ok=True))
            versions.add(found := version(seen))
            turn = next_turn(turn)
            if found == 1 and old.servers:
                continue
            old.check_quickly(collector.start())
            collector.stop()
            if old.servers:
                break
            collector = old.collector()
    assert versions == {1, len(MIGRATIONS)}


def test_a_kill_while_it_is_rolled_up_loses_nothing(old):
    """Kills it each time that it has stored another object, whose commit may be under way."""
    collector = old.collector()

    def names():
        return {file.name for folder in ("segments", "rollups")
                for file in collector.objects(folder)}

    def is_done():
        return not run(collector, "SELECT 1 FROM objects WHERE level = 0"
                                  " UNION SELECT 1 FROM segment_days WHERE rolled_up = 0")

    for _ in range(3):
        before = names()
        with contextlib.closing(collector.start().connect()) as connection:
            connection.request("POST", "/api/v1/compact")
            wait_until(lambda: names() - before or is_done(), "an object")
            collector.kill()
    old.check_quickly(collector.start())
    collector.compact()
    assert is_done()
    old.check_quickly(collector)


def test_a_kill_while_postgresql_runs_the_migration_loses_nothing(lab, archive, servers):
    old = OldData(lab, archive / "postgres", servers)
    collector = old.collector()
    with collector.fleet.database.connect() as query:
        query.cursor().execute("SELECT * FROM runs")  # the migration alters others before it
        starting = collector.command("--listen", "127.0.0.1:0", *KEEP_ALL)
        wait_until(lambda: run(collector, "SELECT 1 FROM pg_locks WHERE NOT granted"
                               " AND relation = 'runs'::regclass"), "the migration")
        starting.kill()
        assert version(collector) == 1
    old.check_quickly(collector.start())
