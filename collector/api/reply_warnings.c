#include "collector/api/reply_warnings.h"

#include "collector/query/exec/query.h"
#include "collector/query/warnings.h"
#include "shared/units.h"

enum {
	WARNING_HEADERS_MAX = 4,
	WARNING_HEADER_SIZE = 400,
};

void reply_warnings_add_headers(Request *request, GPtrArray *warnings)
{
	for (unsigned i = 0; i < MIN(warnings->len, WARNING_HEADERS_MAX); i++) {
		g_autofree char *start = g_strndup(warnings->pdata[i], WARNING_HEADER_SIZE);
		g_autofree char *ascii = g_strescape(start, "\"");

		request_add_reply_header(request, "Perfleet-Warning", ascii);
	}
	g_ptr_array_unref(warnings);
}

struct error *reply_warnings_add_expiry(Request *request, Transaction *transaction,
					const struct selection *selection)
{
	g_autoptr(Expiry) expiry = NULL;

	TRY(expiry_find(transaction, selection, &expiry));

	GPtrArray *warnings = g_ptr_array_new_with_free_func(g_free);
	expiry_warn(expiry, warnings);
	reply_warnings_add_headers(request, warnings);
	return NULL;
}

json_t *reply_warnings_loss_json(const struct loss *loss)
{
	return json_pack(
		"{so so so so so so so so sf}", "lost_records", json_count(loss->lost_records),
		"lost_events", json_count(loss->lost_events), "lost_samples",
		json_count(loss->lost_samples), "throttles", json_count(loss->throttles),
		"dropped_samples", json_count(loss->dropped_samples), "missing_chunks",
		json_count(loss->missing_chunks), "lost_sideband", json_count(loss->lost_sideband),
		"unsampled_ns", json_count(loss->unsampled_ns), "share", loss->share);
}

static int compare_texts(const void *a, const void *b)
{
	return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static void add_list(json_t *answer, const char *key, void *const *texts, unsigned count)
{
	if (count == 0)
		return;

	json_t *list = json_array();
	for (unsigned i = 0; i < count; i++)
		json_array_append_new(list, json_text(texts[i]));
	json_object_set_new(answer, key, list);
}

static void add_only_sums(const Expiry *expiry, json_t *answer)
{
	const struct expired_span *span = &expiry->spans[EXPIRED_TO_SUMS];

	if (expired_span_is_empty(span))
		return;

	g_autofree char *from = format_time(span->start_ns);
	g_autofree char *to = format_time(MIN(span->end_ns, INT64_MAX - 1) + 1);
	json_t *object = json_pack("{ss ss sb sI s[]}", "from", from, "to", to, "counted",
				   !expiry->needs_samples, "host_count",
				   (json_int_t)span->host_count, "hosts");

	add_list(object, "hosts", span->hosts->pdata, span->hosts->len);
	json_object_set_new(answer, "only_sums", object);
}

void reply_warnings_add_expiry_json(const Expiry *expiry, json_t *answer)
{
	g_autoptr(GPtrArray) warnings = g_ptr_array_new_with_free_func(g_free);

	expiry_warn(expiry, warnings);
	add_list(answer, "warnings", warnings->pdata, warnings->len);
	add_only_sums(expiry, answer);
}

void reply_warnings_add_json(const struct query *query, json_t *answer)
{
	struct loss loss = query_loss(query);
	g_autoptr(GPtrArray) warnings = query_warnings(query);
	unsigned count = 0;
	g_autofree void **damaged = g_hash_table_get_keys_as_array(query->damaged, &count);

	qsort(damaged, count, sizeof(*damaged), compare_texts);
	if (query->selection->weight)
		json_object_set_new(answer, "weight", json_text(query->selection->weight));
	json_object_set_new(answer, "loss", reply_warnings_loss_json(&loss));
	add_list(answer, "warnings", warnings->pdata, warnings->len);
	add_list(answer, "damaged", damaged, count);
	add_only_sums(query->plan->expiry, answer);
}
