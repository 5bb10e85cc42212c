"""An upgrade of the catalog in PostgreSQL while other collectors still use it."""

import pytest

from harness import wait_until
from harness.catalog import MIGRATIONS, downgrade, run, version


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
