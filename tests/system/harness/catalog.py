"""Reads and changes a collector's catalog from outside, in SQLite or in PostgreSQL."""

import contextlib
import sqlite3

from .programs import ROOT

MIGRATIONS = sorted(path for path in (ROOT / "collector/catalog/migrations").glob("*.sql")
                    if path.suffixes == [".sql"])


def run(collector, sql):
    if collector.fleet:
        return collector.fleet.database.run(sql)
    with contextlib.closing(sqlite3.connect(collector.data / "catalog.db")) as catalog, catalog:
        return catalog.execute(sql).fetchall()


def version(collector):
    return run(collector, "SELECT version FROM perfleet_schema" if collector.fleet
               else "PRAGMA user_version")[0][0]


def columns_in_sqlite(catalog):
    return set(catalog.execute("SELECT t.name, c.name FROM sqlite_schema t,"
                               " pragma_table_info(t.name) c WHERE t.type = 'table'"))


def indexes_in_sqlite(catalog):
    return set(catalog.execute("SELECT name FROM sqlite_schema"
                               " WHERE type = 'index' AND sql NOT NULL"))


def downgrade(collector):
    """Drops the tables and columns that version 1 lacks."""
    collector.stop()
    with contextlib.closing(sqlite3.connect(":memory:")) as model:
        model.executescript(MIGRATIONS[0].read_text())
        first, first_indexes = columns_in_sqlite(model), indexes_in_sqlite(model)
        for migration in MIGRATIONS[1:]:
            model.executescript(migration.read_text())
        added = columns_in_sqlite(model) - first
        indexes = indexes_in_sqlite(model) - first_indexes
    for (index,) in indexes:
        run(collector, f"DROP INDEX {index}")
    for table, column in added:
        run(collector, f"ALTER TABLE {table} DROP COLUMN {column}" if table in dict(first)
            else f"DROP TABLE IF EXISTS {table}" + " CASCADE" * bool(collector.fleet))
    run(collector, "UPDATE perfleet_schema SET version = 1" if collector.fleet
        else "PRAGMA user_version = 1")
