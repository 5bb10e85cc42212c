#include "collector/query/results/summary.h"

#include <inttypes.h>

#include "shared/printable.h"
#include "shared/units.h"

static void add_loss(GString *text, const struct loss *loss)
{
	if (loss->share > 0)
		g_string_append_printf(
			text,
			"# Lost: %.2f%% of the samples are missing: %" PRIu64
			" lost events in %" PRIu64 " LOST records, %" PRIu64
			" lost by the hardware, %" PRIu64 " dropped by a full spool\n",
			MAX(100 * loss->share, 0.01), loss->lost_events, loss->lost_records,
			loss->lost_samples, loss->dropped_samples);
	if (loss->unsampled_ns)
		g_string_append_printf(text, "# Unsampled: %.3f s of CPU time has no samples\n",
				       MAX((double)loss->unsampled_ns / NS_PER_SECOND, 0.001));
	if (loss->missing_chunks)
		g_string_append_printf(text, "# Missing chunks: %" PRIu64 " have not arrived\n",
				       loss->missing_chunks);
	if (loss->throttles)
		g_string_append_printf(
			text, "# Throttled: the kernel paused the event %" PRIu64 " times\n",
			loss->throttles);
}

void summary_append(GString *text, const struct query *query)
{
	struct loss loss = query_loss(query);
	g_autoptr(GPtrArray) warnings = query_warnings(query);

	g_string_append_printf(text, "# Samples: %" PRIu64, query_total(query).taken.samples);
	if (query_event_name(query)) {
		g_string_append(text, " of event '");
		printable_append(text, query_event_name(query));
		g_string_append_c(text, '\'');
	}
	g_string_append(text, query->selection->weight ? "\n# Sum of " : "\n# Event count");
	printable_append(text, query->selection->weight ?: "");
	g_string_append_printf(text, ": %" PRIu64 "\n", query_total(query).taken.period);
	add_loss(text, &loss);
	for (unsigned i = 0; i < warnings->len; i++) {
		g_string_append(text, "# Warning: ");
		printable_append(text, g_ptr_array_index(warnings, i));
		g_string_append_c(text, '\n');
	}
}

char **summary_lines(const struct query *query)
{
	g_autoptr(GString) text = g_string_new(NULL);

	summary_append(text, query);
	g_string_truncate(text, text->len - strlen("\n"));
	return g_strsplit(text->str + strlen("# "), "\n# ", -1);
}
