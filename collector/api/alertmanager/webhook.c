/*
 * Handles POST alertmanager, which starts a burst on the hosts of firing alerts. Alertmanager
 * repeats a request at once only after a 5xx, so that is for what may pass.
 */
#include <inttypes.h>

#include "collector/api/alertmanager/alert_bursts.h"
#include "collector/api/alertmanager/host_names.h"
#include "collector/api/alertmanager/notification.h"
#include "collector/api/alertmanager/pod_hosts.h"
#include "collector/api/bursts.h"
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/bursts/target.h"
#include "shared/log.h"

enum {
	EXAMPLE_MAX_CHARACTERS = 400,
};

/* instance comes last, since it may be an exporter that only reports on the host. */
static const char *const usual_labels[] = {
	"node", "nodename", "kubernetes_node", "hostname", "host", "pod", "instance", NULL,
};

static struct error *read_length(const Request *request, int64_t *duration_ns)
{
	const char *text = request_parameter(request, "seconds");

	*duration_ns = BURST_DEFAULT_DURATION_NS;
	if (text)
		TRY(error_wrap(parse_duration(text, duration_ns), "seconds"));
	if (*duration_ns < BURST_DURATION_MIN_NS || *duration_ns > BURST_DURATION_MAX_NS)
		return error_new(ERROR_USAGE, "seconds: an alert's burst lasts from 100ms to 24h");
	/* As it will be stored, so that it equals the length of earlier bursts. */
	*duration_ns -= *duration_ns % NS_PER_MS;
	return NULL;
}

static struct error *read_groups(const Request *request, GArray *groups)
{
	g_autoptr(GPtrArray) events = request_parameters(request, "event");
	uint64_t frequency = 0, period = 0;
	bool offcpu, has_events = events->len > 0;

	TRY(parameters_read_count(request, "frequency", 1, BURST_FREQUENCY_MAX, &frequency));
	TRY(parameters_read_count(request, "period", 1, BURST_PERIOD_MAX, &period));
	TRY(parameters_read_flag(request, "offcpu", true, &offcpu));
	if (frequency && period)
		return error_new(ERROR_USAGE, "give frequency or period, not both");
	if (!has_events && !frequency && !period)
		frequency = BURST_DEFAULT_FREQUENCY;
	g_ptr_array_add(events, NULL);
	burst_groups_add(groups, has_events ? (const char *const *)events->pdata : NULL, frequency,
			 period);
	if (offcpu && !g_strv_contains((const char *const *)events->pdata, BURST_OFFCPU_EVENT))
		burst_groups_add(groups, (const char *const[]){ BURST_OFFCPU_EVENT, NULL }, 0, 0);
	return NULL;
}

/* The burst that an alert on every host would get. */
static struct error *read_settings(const Request *request, BurstSpec *settings)
{
	g_ptr_array_add(settings->hosts, g_strdup("*"));
	TRY(read_length(request, &settings->duration_ns));
	TRY(read_groups(request, settings->groups));
	return burst_spec_check(settings);
}

struct mapping {
	const char *const *labels;
	struct pod_hosts_search search;
	const HostNames *names;
	PodHosts *pods; /* NULL until an alert needs them */
	AlertBursts *bursts;
	int64_t firing, unmatched;
	GString *example; /* the labels of the first alert without a host */
};

static struct error *find_host_of_pod(struct mapping *mapping, const struct alert *alert,
				      const char **host)
{
	if (!mapping->pods)
		TRY(pod_hosts_read(&mapping->search, &mapping->pods));
	*host = pod_hosts_find(mapping->pods, alert);
	return NULL;
}

static struct error *find_host(struct mapping *mapping, const struct alert *alert,
			       const char **host)
{
	for (const char *const *label = mapping->labels; *label && !*host; label++) {
		const char *value = alert_label(alert, *label);

		if (value && g_str_equal(*label, "pod"))
			TRY(find_host_of_pod(mapping, alert, host));
		else if (value)
			*host = host_names_find(mapping->names, value);
	}
	return NULL;
}

static struct error *map_alert(void *context, const struct alert *alert)
{
	struct mapping *mapping = context;
	const char *host = NULL;

	mapping->firing++;
	TRY(find_host(mapping, alert, &host));
	/* Prometheus's clock may be ahead of fleet time. */
	if (host)
		return alert_bursts_add(mapping->bursts,
					alert_label(alert, "alertname") ?: "without a name", host,
					MIN(alert->starts_ns, mapping->search.now_ns));
	if (!mapping->unmatched++) {
		g_autofree char *labels =
			json_dumps(alert->labels, JSON_COMPACT | JSON_ENSURE_ASCII);

		g_string_printf(mapping->example, "%.*s", EXAMPLE_MAX_CHARACTERS, labels);
	}
	return NULL;
}

/* Those within the token's scope. */
static struct error *list_live_hosts(struct service *service, const Request *request,
				     const BurstSpec *settings, GHashTable *hosts)
{
	g_autoptr(GPtrArray) agents = order_book_list_agents(service->bursts->book);
	g_autoptr(Target) target = NULL;

	TRY(target_new(settings, request_scope(request) ?: "", &target));
	return target_choose_hosts(target, service->catalog, agents, hosts);
}

/* Takes text. Alertmanager does not read a good answer, so the log has it too. */
static void add_warning(json_t *warnings, char *text)
{
	log_warning("Alertmanager's webhook: %s", text);
	json_array_append_new(warnings, json_text(text));
	g_free(text);
}

static json_t *describe(const struct mapping *mapping, int64_t truncated)
{
	g_autofree char *labels = g_strjoinv(", ", (char **)mapping->labels);
	json_t *warnings = json_array();

	if (mapping->unmatched)
		add_warning(warnings,
			    g_strdup_printf(
				    "%" PRId64 " of %" PRId64 " firing alerts name no host that is"
				    " recording, or no single one, in %s; the parameter label names"
				    " another label. The first has %s",
				    mapping->unmatched, mapping->firing, labels,
				    mapping->example->str));
	if (truncated > 0)
		add_warning(warnings, g_strdup_printf("max_alerts has left out %" PRId64
						      " alerts, whose hosts get no burst",
						      truncated));
	return json_pack("{s[] sI sI so}", "bursts", "firing", (json_int_t)mapping->firing,
			 "unmatched", (json_int_t)mapping->unmatched, "warnings", warnings);
}

/* hosts keeps the names that bursts borrows. */
static struct error *map_alerts(struct service *service, const Request *request,
				const BurstSpec *settings, GHashTable *hosts, AlertBursts *bursts,
				json_t **answer)
{
	g_autoptr(GPtrArray) labels = request_parameters(request, "label");
	g_autoptr(GString) example = g_string_new(NULL);
	int64_t truncated = 0, now_ns = catalog_now(service->catalog, NULL);

	g_ptr_array_add(labels, NULL);
	TRY(list_live_hosts(service, request, settings, hosts));

	g_autoptr(HostNames) names = host_names_new(hosts);
	struct mapping mapping = {
		.labels = labels->pdata[0] ? (const char *const *)labels->pdata : usual_labels,
		.search = { service->catalog, request_body(request), hosts, request_scope(request),
			    now_ns },
		.names = names,
		.bursts = bursts,
		.example = example,
	};

	struct error *err = notification_read(mapping.search.body, map_alert, &mapping, &truncated);
	g_clear_pointer(&mapping.pods, pod_hosts_free);
	if (!err)
		*answer = describe(&mapping, truncated);
	return err;
}

struct error *route_alertmanager(struct service *service, Request *request)
{
	const struct burst_caller caller = burst_caller_of(request);
	g_autoptr(BurstSpec) settings = burst_spec_new();
	g_autoptr(GHashTable) hosts = host_set_new();
	g_autoptr(json_t) answer = NULL;

	TRY(read_settings(request, settings));

	g_autoptr(AlertBursts) bursts = alert_bursts_new(service->bursts, settings, &caller);
	TRY(map_alerts(service, request, settings, hosts, bursts, &answer));

	g_autoptr(Error) err = alert_bursts_order(bursts, json_object_get(answer, "bursts"));
	if (!err)
		request_reply_json(request, 200, g_steal_pointer(&answer));
	else if (err->code == ERROR_LIMIT) /* running bursts end, and make room */
		request_refuse(request, 503, "unavailable", "%s", err->message);
	else
		return g_steal_pointer(&err);
	return NULL;
}
