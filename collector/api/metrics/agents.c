#include "collector/api/metrics/agents.h"

#include <math.h>

#include "collector/api/metrics/exposition.h"
#include "collector/catalog/hosts.h"
#include "collector/query/scope.h"
#include "collector/store/store.h"

#define AGENT "perfleet_agent_"

/* Where a metric gets its value. */
enum source {
	LABELS,
	STATUS,
	LAST_ARRIVAL,
	RECORDING,
	CUT_NS,
	SAMPLES,
	LOST_EVENTS,
	LOST_SAMPLES,
	DROPPED_SAMPLES,
	RECOVERED_SAMPLES,
	MISSING_CHUNKS,
	CLOCK_OFFSET,
	CLOCK_ERROR,
	UNSAMPLED,
};

static const struct family {
	const char *name, *help;
	enum source source; /* in nanoseconds if the name says seconds */
	const char *key;    /* in the status */
} families[] = {
	{ AGENT "info", "The agent's version and labels.", LABELS },
	{ AGENT "last_seen_timestamp_seconds", "When its latest chunk arrived.", LAST_ARRIVAL },
	{ AGENT "recording", "0 if its newest recording has ended in good order.", RECORDING },
	{ AGENT "chunk_interval_seconds", "The longest time between its cuts.", CUT_NS },
	{ AGENT "samples_total", "Samples that were delivered.", SAMPLES },
	{ AGENT "lost_events_total", "Events that a full ring dropped.", LOST_EVENTS },
	{ AGENT "lost_samples_total", "Samples that the hardware dropped.", LOST_SAMPLES },
	{ AGENT "dropped_samples_total", "Samples of chunks that were dropped or refused.",
	  DROPPED_SAMPLES },
	{ AGENT "recovered_samples_total", "Dropped samples that were delivered after all.",
	  RECOVERED_SAMPLES },
	{ AGENT "unsampled_seconds_total", "CPU time that no sample stands for.", UNSAMPLED },
	{ AGENT "missing_chunks", "Chunks of which nothing has arrived.", MISSING_CHUNKS },
	{ AGENT "clock_offset_seconds", "The host's wall clock minus fleet time.", CLOCK_OFFSET },
	{ AGENT "clock_error_seconds", "The bound on the error of its samples' times.",
	  CLOCK_ERROR },
	{ AGENT "cpu_seconds_total", "The agent's own CPU time.", STATUS, "cpu_seconds" },
	{ AGENT "resident_memory_bytes", "The agent's own memory.", STATUS, "rss_bytes" },
	{ AGENT "spool_bytes", "The size of its spool.", STATUS, "spool_bytes" },
	{ AGENT "spool_chunks", "Chunks that wait in its spool.", STATUS, "spool_chunks" },
	{ AGENT "refused_chunks_total", "Chunks that it has set aside.", STATUS, "refused_chunks" },
	{ AGENT "upload_failures_total", "Uploads that failed.", STATUS, "upload_failures" },
};

struct agent {
	const char *host, *info; /* as labels */
	double values[G_N_ELEMENTS(families)];
};

struct agent_metrics {
	const struct selection *selection; /* while it is read */
	GHashTable *shared_hosts;          /* likewise */
	Budget *budget;
	GArray *agents; /* struct agent */
	GStringChunk *texts;
	size_t written; /* the number of values written, in the order of the families */
};

void agent_metrics_free(AgentMetrics *metrics)
{
	if (!metrics)
		return;
	g_string_chunk_free(metrics->texts);
	g_array_unref(metrics->agents);
	budget_free(metrics->budget);
	g_free(metrics);
}

static double value_of(const struct family *family, const struct agent_summary *agent,
		       json_t *status)
{
	const struct host_summary *host = &agent->host;

	if (family->source == STATUS) {
		json_t *figure = json_object_get(status, family->key);
		return json_is_number(figure) ? json_number_value(figure) : NAN;
	}

	const double values[] = {
		[LABELS] = 1,
		[LAST_ARRIVAL] = (double)agent->last_arrival_ns,
		[RECORDING] = agent->is_recording,
		[CUT_NS] = (double)agent->cut_ns,
		[SAMPLES] = (double)agent->counters.samples,
		[LOST_EVENTS] = (double)agent->counters.lost_events,
		[LOST_SAMPLES] = (double)agent->counters.lost_samples,
		[DROPPED_SAMPLES] = (double)agent->counters.dropped_samples,
		[RECOVERED_SAMPLES] = (double)agent->counters.recovered_samples,
		[MISSING_CHUNKS] = (double)agent->missing_chunks,
		[CLOCK_OFFSET] = host->clock_offset_ns ? (double)*host->clock_offset_ns : NAN,
		[CLOCK_ERROR] = host->clock_error_ns ? (double)*host->clock_error_ns : NAN,
		[UNSAMPLED] = (double)agent->counters.unsampled_ns,
	};
	return values[family->source] / (strstr(family->name, "_seconds") ? 1e9 : 1);
}

/* The prefix keeps a user's label from posing as job, instance or version. */
static void add_info(GString *text, json_t *labels, json_t *status)
{
	const char *key;
	json_t *value;

	metric_label_add(text, "version",
			 json_string_value(json_object_get(status, "version")) ?: "");
	json_object_foreach(labels, key, value) {
		g_autofree char *name = g_strconcat("label_", key, NULL);
		metric_label_add(text, name, json_string_value(value) ?: "");
	}
}

static struct error *add_agent(void *context, const struct agent_summary *row)
{
	AgentMetrics *metrics = context;
	g_autoptr(json_t) labels = json_loads(row->labels, 0, NULL);

	if (!scope_has_whole_host(metrics->selection, metrics->shared_hosts, row->host.name) ||
	    !selection_takes_stream(metrics->selection,
				    &(struct stream_fields){ row->host.name, NULL, labels }))
		return NULL;

	g_autoptr(json_t) status = row->host.status ? json_loads(row->host.status, 0, NULL) : NULL;
	g_autoptr(GString) text = g_string_new(NULL);
	struct agent agent;

	metric_label_add(text, "host", row->host.name);
	agent.host = g_string_chunk_insert(metrics->texts, text->str);
	add_info(text, labels, status);
	agent.info = g_string_chunk_insert(metrics->texts, text->str);
	for (size_t i = 0; i < G_N_ELEMENTS(families); i++)
		agent.values[i] = value_of(&families[i], row, status);
	g_array_append_val(metrics->agents, agent);
	return budget_charge(metrics->budget, (int64_t)(2 * (sizeof(agent) + text->len)));
}

struct error *agent_metrics_read(struct service *service, const struct selection *selection,
				 AgentMetrics **out)
{
	g_autoptr(AgentMetrics) metrics = g_new(AgentMetrics, 1);
	g_autoptr(GHashTable) shared_hosts = NULL;
	g_autoptr(Transaction) transaction = NULL;

	*metrics = (AgentMetrics){
		.selection = selection,
		.budget = budget_new(store_query_memory(service->store)),
		.agents = g_array_new(false, false, sizeof(struct agent)),
		.texts = g_string_chunk_new(1 << 12),
	};
	TRY(scope_find_shared_hosts(service->catalog, selection, &shared_hosts));
	metrics->shared_hosts = shared_hosts;
	TRY(transaction_begin(service->catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_agents(transaction, add_agent, metrics));
	*out = g_steal_pointer(&metrics);
	return NULL;
}

void agent_metrics_put(AgentMetrics *metrics, GString *out, size_t size)
{
	size_t count = metrics->agents->len;

	for (; out->len < size && metrics->written < count * G_N_ELEMENTS(families);
	     metrics->written++) {
		size_t number = metrics->written / count;
		const struct family *family = &families[number];
		const struct agent *agent =
			&g_array_index(metrics->agents, struct agent, metrics->written % count);

		if (metrics->written % count == 0)
			metric_begin(out, family->name, family->help);
		metric_put(out, family->name, family->source == LABELS ? agent->info : agent->host,
			   agent->values[number]);
	}
}
