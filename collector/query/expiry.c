#include "collector/query/expiry.h"

#include "shared/units.h"

enum {
	HOSTS_LISTED = 20
};

struct expiry_search {
	const struct selection *selection;
	Expiry *expiry;
	char *labels_text; /* of the latest row: rows mostly repeat theirs */
	json_t *labels;
	char *latest_host[EXPIRED_KINDS];
};

void expiry_free(Expiry *expiry)
{
	for (enum expired_kind kind = 0; expiry && kind < EXPIRED_KINDS; kind++)
		g_ptr_array_unref(expiry->spans[kind].hosts);
	g_free(expiry);
}

static bool changes_to(char **latest, const char *text)
{
	if (g_strcmp0(*latest, text) == 0)
		return false;
	g_free(*latest);
	*latest = g_strdup(text);
	return true;
}

static struct error *take_expired_range(void *context, const struct expired_range *range)
{
	struct expiry_search *search = context;
	struct expired_span *span = &search->expiry->spans[range->kind];
	const char *host = range->host;

	if (changes_to(&search->labels_text, range->labels)) {
		json_decref(search->labels);
		search->labels = json_loads(range->labels, 0, NULL);
	}

	struct stream_fields fields = { host, range->stream, search->labels };
	if (search->selection->scopes_tasks) {
		/* Whose the removed samples were is no longer known. */
		if (*host && !selection_may_see_stream(search->selection, &fields))
			return NULL;
		host = "";
	} else if (*host && !selection_takes_stream(search->selection, &fields)) {
		return NULL;
	}
	span->start_ns = MIN(span->start_ns, range->start_ns);
	span->end_ns = MAX(span->end_ns, range->end_ns);
	span->has_unknown_host |= !*host;
	if (*host && changes_to(&search->latest_host[range->kind], host) &&
	    span->host_count++ < HOSTS_LISTED)
		g_ptr_array_add(span->hosts, g_strdup(host));
	return NULL;
}

struct error *expiry_find(Transaction *transaction, const struct selection *selection, Expiry **out)
{
	g_autoptr(Expiry) expiry = g_new0(Expiry, 1);
	struct expiry_search search = { selection, expiry };

	for (enum expired_kind kind = 0; kind < EXPIRED_KINDS; kind++)
		expiry->spans[kind] =
			(struct expired_span){ INT64_MAX, INT64_MIN,
					       .hosts = g_ptr_array_new_with_free_func(g_free) };

	struct error *err = catalog_list_expired_ranges(
		transaction, selection->from_ns, selection->to_ns,
		selection_uses(selection, SAMPLE_KEY_STREAM_ID), take_expired_range, &search);
	g_free(search.labels_text);
	json_decref(search.labels);
	for (enum expired_kind kind = 0; kind < EXPIRED_KINDS; kind++)
		g_free(search.latest_host[kind]);
	TRY(err);
	*out = g_steal_pointer(&expiry);
	return NULL;
}

static void warn_of_span(const struct expired_span *span, const char *action, const char *effect,
			 GPtrArray *warnings)
{
	if (expired_span_is_empty(span))
		return;

	g_autofree char *start = format_time(span->start_ns);
	g_autofree char *end = format_time(span->end_ns);
	GString *text = g_string_new(NULL);

	g_string_printf(text, "retention %s %s", span->host_count ? "has" : "may have", action);
	if (span->has_unknown_host)
		g_string_append_printf(text, " up to %s", end);
	else
		g_string_append_printf(text, " from %s to %s", start, end);
	g_string_append_printf(text, " (--retain or --max-disk), %s", effect);
	if (span->host_count)
		g_string_append_printf(text, ": of host '%s'", (char *)span->hosts->pdata[0]);
	if (span->host_count > 1)
		g_string_append_printf(text, " and %u more", span->host_count - 1);
	if (span->host_count && span->has_unknown_host)
		g_string_append(text, ", at least");
	g_ptr_array_insert(warnings, 0, g_string_free(text, false));
}

void expiry_warn(const Expiry *expiry, GPtrArray *warnings)
{
	warn_of_span(&expiry->spans[EXPIRED_TO_SUMS], "kept only sums of the samples",
		     expiry->needs_samples
			     ? "and this answer lacks them, since it needs single samples"
			     : "which have no source lines, pid, tid or cpu, and no time finer "
			       "than an hour",
		     warnings);
	warn_of_span(&expiry->spans[EXPIRED_WHOLLY], "removed samples",
		     "and this answer lacks them", warnings);
}
