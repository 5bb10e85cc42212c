#include "client/burst_progress.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/burst_text.h"
#include "client/text_lines.h"
#include "shared/log.h"

enum {
	NAMES_IN_LINE = 5,
	REASON_LINES_MAX = 30,
};

BurstProgress burst_progress_start(void)
{
	return (BurstProgress){
		.on_terminal = terminal_is_capable(STDERR_FILENO),
		.told = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.ordered_us = g_get_monotonic_time(),
	};
}

void burst_progress_wipe(BurstProgress *progress)
{
	if (progress->line_is_open)
		(void)fputs(WIPE_LINE, stderr);
	progress->line_is_open = false;
}

void burst_progress_clear(BurstProgress *progress)
{
	burst_progress_wipe(progress);
	g_free(progress->counts);
	g_hash_table_unref(progress->told);
}

/* What follows a host's name, or NULL if it does as it was told. */
static char *remark_on(json_t *host)
{
	const char *state = text_of(host, "state"), *reason = text_of(host, "reason");

	if (g_str_equal(state, order_state_name(ORDER_REFUSED)) ||
	    g_str_equal(state, order_state_name(ORDER_UNREACHABLE)))
		return g_strdup_printf(" %s%s%s", state, *reason ? ": " : "", reason);
	return *reason ? g_strconcat(": ", reason, NULL) : NULL;
}

static void free_names(void *names)
{
	g_ptr_array_unref(names);
}

/* An agent adjusts a lowered speed again and again, so other figures alone are no news. */
static bool is_news(BurstProgress *progress, const char *name, const char *remark)
{
	GString *key = g_string_new(name);

	for (; *remark; remark++) {
		if (!g_ascii_isdigit(*remark))
			g_string_append_c(key, *remark);
	}
	return g_hash_table_add(progress->told, g_string_free(key, false));
}

/* Fills in remarks, in order of their first host, and for each the hosts not yet told of. */
static void gather_news(BurstProgress *progress, json_t *hosts, GPtrArray *remarks,
			GHashTable *names_by_remark)
{
	size_t index;
	json_t *host;

	json_array_foreach(hosts, index, host) {
		g_autofree char *remark = remark_on(host);
		const char *name = text_of(host, "host");

		if (!remark || !is_news(progress, name, remark))
			continue;

		GPtrArray *names = g_hash_table_lookup(names_by_remark, remark);
		if (!names) {
			names = g_ptr_array_new();
			g_ptr_array_add(remarks, remark);
			g_hash_table_insert(names_by_remark, g_steal_pointer(&remark), names);
		}
		g_ptr_array_add(names, (char *)name);
	}
}

static void log_remark(const GPtrArray *names, const char *remark)
{
	g_autoptr(GString) who = g_string_new(NULL);

	for (unsigned i = 0; i < MIN(names->len, NAMES_IN_LINE); i++)
		g_string_append_printf(who, "%s%s", i ? ", " : "", (const char *)names->pdata[i]);
	if (names->len > NAMES_IN_LINE)
		g_string_append_printf(who, " and %u more", names->len - NAMES_IN_LINE);
	log_warning("%s%s", who->str, remark);
}

static void log_reasons(BurstProgress *progress, json_t *burst)
{
	g_autoptr(GPtrArray) remarks = g_ptr_array_new();
	g_autoptr(GHashTable) names =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, free_names);

	if (progress->reason_lines > REASON_LINES_MAX)
		return;
	gather_news(progress, json_object_get(burst, "hosts"), remarks, names);
	for (unsigned i = 0; i < remarks->len && progress->reason_lines <= REASON_LINES_MAX; i++) {
		burst_progress_wipe(progress);
		if (progress->reason_lines++ < REASON_LINES_MAX)
			log_remark(g_hash_table_lookup(names, remarks->pdata[i]),
				   remarks->pdata[i]);
		else
			log_warning("more hosts give reasons; `perfleet bursts %s` lists them all",
				    text_of(burst, "id"));
	}
}

/* It takes only differences from the collector, so this machine's clock does not matter. */
static char *time_left_text(const BurstProgress *progress, json_t *burst)
{
	int64_t ordered_ns = 0, start_ns = 0, end_ns = 0;

	if (!read_time(burst, "ordered_at", &ordered_ns) || !read_time(burst, "start", &start_ns) ||
	    !read_time(burst, "end", &end_ns))
		return g_strdup("");

	int64_t left_ns =
		end_ns - ordered_ns - (g_get_monotonic_time() - progress->ordered_us) * 1000;
	if (left_ns <= 0)
		return g_strdup("; waiting for the last samples");
	return g_strdup_printf("; %" PRId64 "s left",
			       (MIN(left_ns, end_ns - start_ns) - 1) / NS_PER_SECOND + 1);
}

void burst_progress_show(BurstProgress *progress, json_t *burst)
{
	g_autofree char *counts = burst_counts_text(burst);
	bool goes_on = burst_count(burst, ORDER_WAITING) || burst_count(burst, ORDER_RUNNING);
	g_autofree char *left = goes_on ? time_left_text(progress, burst) : g_strdup("");

	log_reasons(progress, burst);
	if (progress->on_terminal && *left) {
		(void)fprintf(stderr, WIPE_LINE "%s%s", counts, left);
		progress->line_is_open = true;
	} else if (g_strcmp0(counts, progress->counts) != 0) {
		burst_progress_wipe(progress);
		log_info("%s%s", counts, left);
		g_free(progress->counts);
		progress->counts = g_steal_pointer(&counts);
	}
}
