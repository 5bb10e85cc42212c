#include "collector/symbols/upload_lease.h"

#include "collector/symbols/stored_file.h"
#include "shared/protocol.h"
#include "shared/units.h"

#define LEASE_NS ((int64_t)(UPLOAD_LEASE_SECONDS * NS_PER_SECOND))

struct lease_request {
	const char *module, *sender;
	unsigned contents;
};

/* A lease that ends further ahead than any can was granted before the clock was set back. */
#define IN_FORCE "expires BETWEEN $1 AND $2"
#define IN_FORCE_ARGS(now) SQL_INT(now), SQL_INT((now) + 2 * LEASE_NS)

static struct error *may_grant(Transaction *transaction, const struct lease_request *request,
			       int64_t now, bool *may)
{
	struct stored_files stored;
	int64_t others = 0;

	TRY(transaction_get(
		transaction,
		"SELECT COUNT(*) FROM upload_leases WHERE " IN_FORCE
		" AND module = $3 AND sender <> $4",
		SQL_ARGS(IN_FORCE_ARGS(now), SQL_TEXT(request->module), SQL_TEXT(request->sender)),
		&others));
	TRY(stored_files_list(transaction, request->module, &stored));
	*may = !others && request->contents & ~stored.contents;
	return NULL;
}

/* The agents that wait ask again and again, and must not take a writer's turn for it. */
static struct error *look_ahead(Catalog *catalog, const struct lease_request *request, bool *may)
{
	g_autoptr(Transaction) transaction = NULL;
	int64_t now = catalog_now(catalog, NULL);

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	return may_grant(transaction, request, now, may);
}

struct error *upload_lease_take(Catalog *catalog, const char *module, const char *sender,
				unsigned contents, bool *granted)
{
	const struct lease_request request = { module, sender, contents };
	g_autoptr(Transaction) transaction = NULL;

	TRY(look_ahead(catalog, &request, granted));
	if (!*granted)
		return NULL;
	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));

	int64_t now = catalog_now(catalog, NULL);
	TRY(may_grant(transaction, &request, now, granted));
	if (!*granted)
		return NULL;
	/* This also clears away the leases of agents that were killed. */
	TRY(transaction_run(transaction,
			    "DELETE FROM upload_leases WHERE NOT (" IN_FORCE ") OR module = $3",
			    SQL_ARGS(IN_FORCE_ARGS(now), SQL_TEXT(module)), NULL, NULL));
	TRY(transaction_run(
		transaction,
		"INSERT INTO upload_leases (module, sender, expires) VALUES ($1, $2, $3)",
		SQL_ARGS(SQL_TEXT(module), SQL_TEXT(sender), SQL_INT(now + LEASE_NS)), NULL, NULL));
	return transaction_commit(transaction);
}

struct error *upload_lease_release(Catalog *catalog, const char *module, const char *sender)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(transaction_run(transaction,
			    "DELETE FROM upload_leases WHERE module = $1 AND sender = $2",
			    SQL_ARGS(SQL_TEXT(module), SQL_TEXT(sender)), NULL, NULL));
	return transaction_commit(transaction);
}
