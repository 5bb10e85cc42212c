#include "tests/unit/unit.h"

#include <glib/gstdio.h>

#include "collector/catalog/backend_private.h"
#include "collector/catalog/migrations/migrations_private.h"
#include "collector/catalog/objects.h"
#include "collector/catalog/orphans.h"

struct fixture {
	char *directory, *path;
	Catalog *catalog;
};

static int set_up(void **state)
{
	struct fixture *fixture = g_new0(struct fixture, 1);
	fixture->directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	fixture->path = g_build_filename(fixture->directory, "catalog.db", NULL);
	assert_ok(catalog_open_sqlite(fixture->path, &fixture->catalog));
	*state = fixture;
	return 0;
}

static int tear_down(void **state)
{
	g_autofree struct fixture *fixture = *state;
	catalog_free(fixture->catalog);
	g_free(fixture->path);
	return unit_remove_directory(fixture->directory);
}

static Transaction *begin(Catalog *catalog, enum transaction_kind kind)
{
	Transaction *transaction = NULL;
	assert_ok(transaction_begin(catalog, kind, &transaction));
	return transaction;
}

static void add_host(Transaction *transaction, const char *name)
{
	assert_ok(transaction_run(transaction, "INSERT INTO hosts (name, last_seen) VALUES ($1, 0)",
				  SQL_ARGS(SQL_TEXT(name)), NULL, NULL));
}

static void commit_statement(Catalog *catalog, const char *sql)
{
	g_autoptr(Transaction) transaction = begin(catalog, TRANSACTION_WRITE);
	assert_ok(transaction_run(transaction, sql, SQL_NO_ARGS, NULL, NULL));
	assert_ok(transaction_commit(transaction));
}

static int64_t count_hosts(Transaction *transaction)
{
	int64_t count = -1;
	assert_ok(transaction_get(transaction, "SELECT count(*) FROM hosts", SQL_NO_ARGS, &count));
	return count;
}

static struct error *check_row(void *context, const struct sql_value *row)
{
	assert_string_equal(row[0].text, "'; DROP TABLE hosts");
	assert_true(row[1].integer == INT64_MIN);
	assert_int_equal(row[2].type, SQL_TYPE_BLOB);
	assert_int_equal(row[2].blob.size, 0);
	assert_null(row[3].text);
	++*(int *)context;
	return NULL;
}

static void test_arguments_go_by_their_number(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(Transaction) transaction = begin(fixture->catalog, TRANSACTION_READ);
	int rows = 0;
	assert_ok(transaction_run(transaction, "SELECT $3, $1, $4, $2",
				  SQL_ARGS(SQL_INT(INT64_MIN), SQL_NULL,
					   SQL_TEXT("'; DROP TABLE hosts"),
					   SQL_BLOB((struct span){ 0 })),
				  check_row, &rows));
	assert_int_equal(rows, 1);

	g_autoptr(Error) err =
		transaction_run(transaction, "SELECT $2", SQL_ARGS(SQL_NULL), NULL, NULL);
	assert_non_null(err);
}

static void test_only_commits_last(void **state)
{
	struct fixture *fixture = *state;
	Transaction *transaction = begin(fixture->catalog, TRANSACTION_WRITE);
	add_host(transaction, "kept");
	assert_ok(transaction_commit(transaction));
	transaction_free(transaction);
	transaction = begin(fixture->catalog, TRANSACTION_WRITE);
	add_host(transaction, "rolled back");
	transaction_free(transaction);

	catalog_free(fixture->catalog);
	assert_ok(catalog_open_sqlite(fixture->path, &fixture->catalog));
	assert_ok(catalog_verify(fixture->catalog));
	g_autoptr(Transaction) reader = begin(fixture->catalog, TRANSACTION_READ);
	assert_int_equal(count_hosts(reader), 1);
}

static void test_a_reader_keeps_its_snapshot_and_blocks_nobody(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(Transaction) early = begin(fixture->catalog, TRANSACTION_READ);
	assert_int_equal(count_hosts(early), 0);
	commit_statement(fixture->catalog, "INSERT INTO hosts (name, last_seen) VALUES ('a', 0)");
	assert_ok(catalog_vacuum(fixture->catalog));
	assert_int_equal(count_hosts(early), 0);
	g_autoptr(Transaction) late = begin(fixture->catalog, TRANSACTION_READ);
	assert_int_equal(count_hosts(late), 1);
}

static void test_trim_gives_room_back(void **state)
{
	struct fixture *fixture = *state;
	commit_statement(fixture->catalog, "INSERT INTO hosts (name, last_seen, status)"
					   " VALUES ('a', 0, hex(zeroblob(1000000)))");
	commit_statement(fixture->catalog, "DELETE FROM hosts");
	assert_ok(catalog_vacuum(fixture->catalog));

	GStatBuf file, log;
	g_autofree char *log_path = g_strconcat(fixture->path, "-wal", NULL);
	assert_int_equal(g_stat(fixture->path, &file), 0);
	assert_int_equal(g_stat(log_path, &log), 0);
	assert_in_range(file.st_size, 1, 128 << 10);
	assert_int_equal(log.st_size, 0);
	assert_int_equal((file.st_mode | log.st_mode) & 077, 0);
}

static void assert_refused(struct fixture *fixture, const char *change, const char *message)
{
	commit_statement(fixture->catalog, change);
	catalog_free(g_steal_pointer(&fixture->catalog));
	assert_fails(catalog_open_sqlite(fixture->path, &fixture->catalog), ERROR_INVALID, message);
}

static void test_a_later_version_is_refused(void **state)
{
	assert_refused(*state, "PRAGMA user_version = 1000", "version 1000");
}

static void test_a_foreign_database_is_refused(void **state)
{
	assert_refused(*state, "PRAGMA application_id = 7", "another program");
}

static void open_new_at(struct fixture *fixture, int64_t version)
{
	catalog_free(g_steal_pointer(&fixture->catalog));
	assert_int_equal(g_unlink(fixture->path), 0);
	assert_ok(catalog_open_sqlite_at(fixture->path, version, &fixture->catalog));
}

static struct error *reopen(struct fixture *fixture, bool migrate)
{
	catalog_free(g_steal_pointer(&fixture->catalog));
	return migrate ? catalog_open_sqlite(fixture->path, &fixture->catalog)
		       : catalog_open_sqlite_unmigrated(fixture->path, &fixture->catalog);
}

static int64_t get_number(Catalog *catalog, const char *sql)
{
	g_autoptr(Transaction) transaction = begin(catalog, TRANSACTION_READ);
	int64_t number = -1;
	assert_ok(transaction_get(transaction, sql, SQL_NO_ARGS, &number));
	return number;
}

static struct error *add_to_digest(void *digest, const struct sql_value *row)
{
	g_checksum_update(digest, (const uint8_t *)row[0].text, -1);
	return NULL;
}

static char *schema_digest(Catalog *catalog)
{
	g_autoptr(Transaction) transaction = begin(catalog, TRANSACTION_READ);
	g_autoptr(GChecksum) digest = g_checksum_new(G_CHECKSUM_MD5);
	assert_ok(transaction_run(transaction,
				  "SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY name",
				  SQL_NO_ARGS, add_to_digest, digest));
	return g_strdup(g_checksum_get_string(digest));
}

/* The digest is that of a catalog that release 0.1.0 made. */
static void test_released_migrations_have_not_changed(void **state)
{
	struct fixture *fixture = *state;
	open_new_at(fixture, 2);
	g_autofree char *digest = schema_digest(fixture->catalog);
	assert_string_equal(digest, "c859002a5ed0107132570810dca5bd41");
}

static void test_every_version_migrates_to_the_latest_with_its_rows(void **state)
{
	struct fixture *fixture = *state;
	g_autofree char *latest = schema_digest(fixture->catalog);
	for (int64_t version = 1; version <= migrations_latest_version(); version++) {
		open_new_at(fixture, version);
		commit_statement(fixture->catalog,
				 "INSERT INTO hosts (name, last_seen) VALUES ('a', 7)");
		assert_ok(reopen(fixture, false));
		assert_int_equal(get_number(fixture->catalog, "PRAGMA user_version"), version);

		assert_ok(reopen(fixture, true));
		assert_int_equal(get_number(fixture->catalog, "PRAGMA user_version"),
				 migrations_latest_version());
		assert_int_equal(get_number(fixture->catalog, "SELECT last_seen FROM hosts"), 7);
		g_autofree char *migrated = schema_digest(fixture->catalog);
		assert_string_equal(migrated, latest);
	}
}

/* The last statement of version 2 creates this table. */
static void test_a_failed_migration_changes_nothing(void **state)
{
	struct fixture *fixture = *state;
	open_new_at(fixture, 1);
	commit_statement(fixture->catalog, "CREATE TABLE upload_leases (in_the_way INTEGER)");
	g_autofree char *before = schema_digest(fixture->catalog);
	assert_fails(reopen(fixture, true), ERROR_FAILED, "upgrading it from version 1");

	assert_ok(reopen(fixture, false));
	g_autofree char *after = schema_digest(fixture->catalog);
	assert_string_equal(after, before);
	assert_int_equal(get_number(fixture->catalog, "PRAGMA user_version"), 1);
}

static void test_an_object_is_either_committed_or_swept(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(Transaction) transaction = begin(fixture->catalog, TRANSACTION_WRITE);
	g_autoptr(GPtrArray) marked = g_ptr_array_new_with_free_func(g_free);
	struct stored_object prompt = { .name = "packs/prompt" };
	struct stored_object late = { .name = "packs/late" };
	g_autoptr(GList) orphans = g_list_prepend(g_list_prepend(NULL, prompt.name), late.name);
	const struct sweep_times first = { .now_ns = 100, .mark_until_ns = 50 };
	const struct sweep_times second = { .now_ns = 200, .mark_until_ns = 150 };

	assert_ok(catalog_mark_orphans(transaction, orphans, &first, marked));
	assert_int_equal(marked->len, 0);
	assert_ok(catalog_add_object(transaction, &prompt));

	assert_ok(catalog_mark_orphans(transaction, orphans, &second, marked));
	assert_int_equal(marked->len, 1);
	assert_string_equal(marked->pdata[0], late.name);
	assert_fails(catalog_add_object(transaction, &late), ERROR_UNAVAILABLE, "swept away");
}

static void test_a_reused_id_is_not_taken_for_the_old_object(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(Transaction) transaction = begin(fixture->catalog, TRANSACTION_WRITE);
	struct stored_object first = { .name = "packs/first" };
	struct stored_object second = { .name = "packs/second" };

	assert_ok(catalog_add_object(transaction, &first));
	assert_ok(catalog_delete_object(transaction, &first));
	assert_ok(catalog_add_object(transaction, &second));
	assert_int_equal(second.id, first.id);
	assert_fails(catalog_mark_object(transaction, &first, OBJECT_DAMAGED), ERROR_CONFLICT,
		     "removed");
	assert_fails(catalog_delete_object(transaction, &first), ERROR_CONFLICT, "removed");
}

#define CATALOG_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		CATALOG_TEST(test_arguments_go_by_their_number),
		CATALOG_TEST(test_only_commits_last),
		CATALOG_TEST(test_a_reader_keeps_its_snapshot_and_blocks_nobody),
		CATALOG_TEST(test_trim_gives_room_back),
		CATALOG_TEST(test_a_later_version_is_refused),
		CATALOG_TEST(test_a_foreign_database_is_refused),
		CATALOG_TEST(test_released_migrations_have_not_changed),
		CATALOG_TEST(test_every_version_migrates_to_the_latest_with_its_rows),
		CATALOG_TEST(test_a_failed_migration_changes_nothing),
		CATALOG_TEST(test_an_object_is_either_committed_or_swept),
		CATALOG_TEST(test_a_reused_id_is_not_taken_for_the_old_object),

	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
