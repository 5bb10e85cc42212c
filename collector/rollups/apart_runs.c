#include "collector/rollups/apart_runs.h"

#include "collector/catalog/rollups.h"
#include "collector/query/contested_times.h"

/* Leaves in contested only the times that have something to mark. */
static struct error *find_unmarked(Catalog *catalog, int64_t segment, GArray *contested)
{
	g_autoptr(GArray) spans = g_array_new(false, false, sizeof(struct stream_span));
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_object_spans(transaction, segment, spans));
	TRY(contested_times_find(transaction, spans, contested));
	for (unsigned i = contested->len; i-- > 0;) {
		bool found = false;

		TRY(catalog_has_runs_to_set_apart(transaction,
						  &g_array_index(contested, struct stream_span, i),
						  segment, &found));
		if (!found)
			g_array_remove_index_fast(contested, i);
	}
	return NULL;
}

struct error *apart_runs_mark(Catalog *catalog, struct stored_object *segment)
{
	g_autoptr(GArray) contested = g_array_new(false, false, sizeof(struct stream_span));
	g_autoptr(Transaction) transaction = NULL;

	/* A reader looks first, because a writing transaction holds up ingest. */
	TRY(find_unmarked(catalog, segment->id, contested));
	if (contested->len == 0)
		return NULL;
	TRY(transaction_begin(catalog, TRANSACTION_WRITE, &transaction));
	TRY(catalog_check_object(transaction, segment));
	for (unsigned i = 0; i < contested->len; i++)
		TRY(catalog_set_runs_apart(transaction,
					   &g_array_index(contested, struct stream_span, i),
					   segment->id));
	TRY(catalog_get_revision(transaction, segment->id, &segment->revision));
	return transaction_commit(transaction);
}
