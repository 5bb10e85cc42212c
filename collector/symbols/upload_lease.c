#include "collector/symbols/upload_lease.h"

#include "collector/catalog/symbol_files.h"
#include "shared/protocol.h"
#include "shared/units.h"

#define LEASE_NS ((int64_t)(UPLOAD_LEASE_SECONDS * NS_PER_SECOND))

static struct error *may_grant(Transaction *transaction, const struct upload_lease *lease,
			       unsigned contents, bool *may)
{
	struct stored_files stored;
	bool taken;

	TRY(catalog_has_other_upload_lease(transaction, lease, &taken));
	TRY(catalog_get_symbol_files(transaction, lease->module, &stored));
	*may = !taken && contents & ~stored.contents;
	return NULL;
}

struct error *upload_lease_take(Catalog *catalog, const char *module, const char *sender,
				unsigned contents, bool *granted)
{
	struct upload_lease lease = { module, sender, catalog_now(catalog, NULL), LEASE_NS };
	g_autoptr(Transaction) transaction = NULL;

	/* The agents that wait ask again and again, and must not take the write lock for that. */
	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(may_grant(transaction, &lease, contents, granted));
	if (!*granted)
		return NULL;
	g_clear_pointer(&transaction, transaction_free);

	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
	lease.start_ns = catalog_now(catalog, NULL);
	TRY(may_grant(transaction, &lease, contents, granted));
	if (!*granted)
		return NULL;
	TRY(catalog_set_upload_lease(transaction, &lease));
	return transaction_commit(transaction);
}

struct error *upload_lease_release(Catalog *catalog, const char *module, const char *sender)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE_ROWS, &transaction));
	TRY(catalog_delete_upload_lease(transaction, module, sender));
	return transaction_commit(transaction);
}
