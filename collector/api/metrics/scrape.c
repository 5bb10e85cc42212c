/* Handles GET /metrics: the collector's metrics, and then the agents', which are streamed. */
#include "collector/api/handlers.h"

#include "collector/api/metrics/agents.h"
#include "collector/api/metrics/collector.h"
#include "collector/api/metrics/exposition.h"
#include "collector/api/parameters.h"

enum {
	PIECE_SIZE = 128 << 10
};

enum part {
	PART_ALL,
	PART_COLLECTOR,
	PART_AGENTS,
};

typedef struct scrape {
	GString *text;
	AgentMetrics *agents; /* or NULL */
} Scrape;

static void scrape_free(void *data)
{
	Scrape *scrape = data;

	agent_metrics_free(scrape->agents);
	g_string_free(scrape->text, true);
	g_free(scrape);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Scrape, scrape_free)

static struct error *next_piece(void *context, GByteArray *out)
{
	Scrape *scrape = context;

	if (scrape->agents)
		agent_metrics_put(scrape->agents, scrape->text, PIECE_SIZE);
	put_bytes(out, scrape->text->str, scrape->text->len);
	g_string_truncate(scrape->text, 0);
	return NULL;
}

struct error *route_metrics(struct service *service, Request *request)
{
	static const char *const parts[] = { "all", "collector", "agents", NULL };
	g_autoptr(Selection) selection = NULL;
	unsigned part = PART_ALL;

	TRY(parameters_read_choice(request, "part", parts, &part));
	TRY(parameters_read_selection(request, 0, &selection));
	if (selection->scopes_tasks)
		return error_new(
			ERROR_DENIED,
			"metrics count all of a host's tasks together, and this token is tied to some tasks");
	if (selection->is_scoped && part == PART_COLLECTOR)
		return error_new(
			ERROR_DENIED,
			"the collector's metrics count the whole fleet, and this token is tied to some hosts");
	part = selection->is_scoped ? PART_AGENTS : part;

	g_autoptr(Scrape) scrape = g_new0(Scrape, 1);
	scrape->text = g_string_new(NULL);

	bool has_catalog =
		part == PART_AGENTS || collector_metrics_put(service, request, scrape->text);
	if (has_catalog && part != PART_COLLECTOR)
		TRY(agent_metrics_read(service, selection, &scrape->agents));
	request_reply_stream(request,
			     &(struct byte_stream){ EXPOSITION_TYPE, NULL, next_piece, scrape_free,
						    g_steal_pointer(&scrape) });
	return NULL;
}
