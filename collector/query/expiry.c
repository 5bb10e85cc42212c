#include "collector/query/expiry.h"

#include "collector/query/plan.h"
#include "shared/units.h"

#define IN_TIME " WHERE end_ns >= $1 AND start_ns < $2"
#define RANGES "SELECT host, labels, start_ns, end_ns, '' FROM expired_ranges" IN_TIME

/* A range names no stream. It may be of any that has its host and labels, and has lost chunks. */
#define RANGES_OF_STREAMS                                                                          \
	"SELECT r.host, r.labels, start_ns, end_ns, streams.name FROM expired_ranges AS r"         \
	" JOIN hosts ON hosts.name = r.host JOIN streams ON streams.host = hosts.id"               \
	" AND streams.labels = r.labels AND expired_sequence >= 0" IN_TIME

struct search {
	const struct selection *selection;
	char *labels_text; /* of the latest row: rows mostly repeat theirs */
	json_t *labels;
	char *first_host, *latest_host;
	unsigned hosts;
	bool nameless; /* a range that may be of any host */
	int64_t start_ns, end_ns;
};

static struct error *take_range(void *context, const struct sql_value *row)
{
	struct search *search = context;
	const char *host = row[0].text;

	if (g_strcmp0(search->labels_text, row[1].text) != 0) {
		g_free(search->labels_text);
		json_decref(search->labels);
		search->labels_text = g_strdup(row[1].text);
		search->labels = json_loads(row[1].text, 0, NULL);
	}

	g_autoptr(json_t) matched =
		stream_labels_for(search->selection, search->labels, row[4].text);
	if (*host && !selection_takes_stream(search->selection, host, matched))
		return NULL;
	search->start_ns = MIN(search->start_ns, row[2].integer);
	search->end_ns = MAX(search->end_ns, row[3].integer);
	search->nameless |= !*host;
	if (*host && g_strcmp0(search->latest_host, host) != 0) {
		g_free(search->latest_host);
		search->latest_host = g_strdup(host);
		search->first_host = search->first_host ?: g_strdup(host);
		search->hosts++;
	}
	return NULL;
}

static char *describe(const struct search *search)
{
	g_autofree char *start = format_time(search->start_ns);
	g_autofree char *end = format_time(search->end_ns);
	GString *text = g_string_new(search->hosts ? "retention has removed samples"
						   : "retention may have removed samples");

	if (search->nameless)
		g_string_append_printf(text, " up to %s", end);
	else
		g_string_append_printf(text, " from %s to %s", start, end);
	g_string_append(text, " (--retain or --max-disk), and this answer lacks them");
	if (search->hosts)
		g_string_append_printf(text, ": of host '%s'", search->first_host);
	if (search->hosts > 1)
		g_string_append_printf(text, " and %u more", search->hosts - 1);
	if (search->hosts && search->nameless)
		g_string_append(text, ", at least");
	return g_string_free(text, false);
}

struct error *expiry_describe(Transaction *transaction, const struct selection *selection,
			      char **warning)
{
	struct search search = { selection, .start_ns = INT64_MAX, .end_ns = INT64_MIN };
	struct error *err =
		transaction_run(transaction,
				selection_asks_stream_id(selection) ? RANGES
					" UNION ALL " RANGES_OF_STREAMS " ORDER BY 1"
								    : RANGES " ORDER BY 1",
				SQL_ARGS(SQL_INT(selection->from_ns), SQL_INT(selection->to_ns)),
				take_range, &search);

	if (!err && (search.hosts || search.nameless))
		*warning = describe(&search);
	g_free(search.labels_text);
	json_decref(search.labels);
	g_free(search.first_host);
	g_free(search.latest_host);
	return err;
}
