/*
 * Lets only the longest import of a recording count. While another import of it is stored, a new
 * one is pending. The commit that completes an import deletes those that are its beginnings.
 */
#pragma once

#include "collector/catalog/catalog.h"
#include "collector/ingest/check.h"

/*
 * For the first upload of a stream. Marks it as a duplicate if it is the beginning of a complete
 * import, and sets *pending if the stream has to be.
 */
struct error *replacement_classify(Transaction *transaction, Upload *upload, bool *pending);

/* What the completion of an import does to the others. */
typedef struct replacement {
	GArray *others;     /* struct stored_import */
	GPtrArray *deleted; /* of those: its beginnings */
	GPtrArray *hidden;  /* of those: incomplete ones that may yet replace it */
} Replacement;

void replacement_clear(Replacement *replacement);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Replacement, replacement_clear)

/* For the upload that has completed stream. */
struct error *replacement_plan(Transaction *transaction, const Upload *upload, int64_t stream,
			       Replacement *replacement);

static inline bool replacement_is_empty(const Replacement *replacement)
{
	return !replacement->deleted->len && !replacement->hidden->len;
}

/* In a TRANSACTION_WRITE. */
struct error *replacement_apply(Transaction *transaction, const Replacement *replacement,
				Upload *upload, int64_t now_ns);
