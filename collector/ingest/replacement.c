#include "collector/ingest/replacement.h"

#include "collector/catalog/imports.h"
#include "collector/catalog/removal.h"

static struct stored_import *import_at(const GArray *imports, unsigned index)
{
	return &g_array_index(imports, struct stored_import, index);
}

struct error *replacement_classify(Transaction *transaction, Upload *upload, bool *pending)
{
	const Fingerprint *own = upload->envelope->fingerprint;
	g_autoptr(GArray) others = stored_imports_new();

	if (!own)
		return NULL;
	TRY(catalog_list_imports_of(transaction, upload->envelope->host, own->recording, others));
	for (unsigned i = 0; i < others->len; i++) {
		const struct stored_import *other = import_at(others, i);

		if (other->complete && fingerprint_begins(own, other->fingerprint)) {
			upload->duplicate = true;
			if (upload->envelope->last)
				upload_set_notice(
					upload,
					"the file is the beginning of one that is already imported, as stream %s: nothing changes",
					other->name);
			return NULL;
		}
		*pending |= fingerprint_may_begin(other->fingerprint, own) ||
			    (!other->complete && fingerprint_may_begin(own, other->fingerprint));
	}
	return NULL;
}

void replacement_clear(Replacement *replacement)
{
	g_clear_pointer(&replacement->deleted, g_ptr_array_unref);
	g_clear_pointer(&replacement->hidden, g_ptr_array_unref);
	g_clear_pointer(&replacement->others, g_array_unref);
}

struct error *replacement_plan(Transaction *transaction, const Upload *upload, int64_t stream,
			       Replacement *replacement)
{
	g_autoptr(Fingerprint) own = NULL;

	*replacement = (Replacement){ stored_imports_new(), g_ptr_array_new(), g_ptr_array_new() };
	/* The last chunk, which has the checkpoints, may have come first. */
	TRY(catalog_find_fingerprint(transaction, stream, &own));
	if (!own)
		return NULL;
	TRY(catalog_list_imports_of(transaction, upload->envelope->host, own->recording,
				    replacement->others));
	for (unsigned i = 0; i < replacement->others->len; i++) {
		struct stored_import *other = import_at(replacement->others, i);

		if (other->id == stream)
			continue;
		if (fingerprint_begins(other->fingerprint, own))
			g_ptr_array_add(replacement->deleted, other);
		else if (!other->complete && !other->pending &&
			 fingerprint_may_begin(own, other->fingerprint))
			g_ptr_array_add(replacement->hidden, other);
	}
	return NULL;
}

struct error *replacement_apply(Transaction *transaction, const Replacement *replacement,
				Upload *upload, int64_t now_ns)
{
	for (unsigned i = 0; i < replacement->hidden->len; i++) {
		const struct stored_import *other = replacement->hidden->pdata[i];

		TRY(catalog_set_pending(transaction, other->id, true));
	}
	for (unsigned i = 0; i < replacement->deleted->len; i++) {
		const struct stored_import *other = replacement->deleted->pdata[i];
		g_auto(StoredStream) stream = { 0 };

		TRY(catalog_prefetch_stream(transaction, other->name, &stream));
		TRY(transaction_wait(transaction));
		TRY(catalog_delete_stream(transaction, other->name, &stream, now_ns));
		upload_set_notice(upload, "the import replaces that of its beginning, stream %s",
				  other->name);
	}
	return NULL;
}
