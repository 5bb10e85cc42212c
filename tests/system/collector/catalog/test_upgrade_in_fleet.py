"""An upgrade of the catalog in PostgreSQL while other collectors still use it."""

import psycopg2
import pytest

from harness import wait_until
from harness.catalog import MIGRATIONS, downgrade, run, version
from harness.chunks import Stream


@pytest.mark.parametrize("first, second", [("hosts", "streams"), ("streams", "hosts")])
def test_an_upgrade_gives_way_to_a_query(lab, servers, first, second):
    """A query locks its tables one by one, and neither side may be ended as a deadlock."""
    collector = lab.collector(fleet=servers.fleet())
    downgrade(collector)
    with collector.fleet.database.connect() as query:
        query.cursor().execute(f"SELECT * FROM {first}")
        starting = collector.command("--listen", "127.0.0.1:0")
        wait_until(lambda: run(collector, "SELECT 1 FROM pg_locks WHERE NOT granted"
                               f" AND relation = '{first}'::regclass"), "the upgrade")
        query.cursor().execute(f"SELECT * FROM {second}")
    starting.wait_for("listening on")
    starting.stop()
    assert version(collector) == len(MIGRATIONS)


def test_what_an_earlier_collector_writes_is_refused(lab, servers):
    """Its statements know nothing of the columns and tables that keep the rollups right."""
    collector = lab.collector(fleet=servers.fleet())
    Stream().send(collector, 0)
    collector.compact()
    collector.stop()
    for statement in [
            "INSERT INTO objects (name, level, size, samples, first_arrival, last_arrival)"
            " VALUES ('packs/a', 0, 1, 1, 1, 1)",
            "INSERT INTO tombstones (stream, sequence, start_ns, end_ns, arrival, counts)"
            " VALUES (1, 1, 1, 1, 1, '[]')",
            "INSERT INTO symbol_files (module, position, contents, object, size, digest, arrival)"
            " VALUES ('ab', 0, 1, 'symbols/a', 1, 1, 1)",
            "DELETE FROM objects"]:
        with pytest.raises(psycopg2.IntegrityError):
            run(collector, statement)
