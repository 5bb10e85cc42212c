#include "collector/api/parameters.h"

#include "collector/query/exec/query.h"
#include "collector/query/scope.h"
#include "shared/units.h"

struct error *parameters_read_choice(const Request *request, const char *name,
				     const char *const *choices, unsigned *index)
{
	g_autofree char *given = g_strstrip(g_strdup(request_parameter(request, name) ?: ""));

	for (*index = 0; choices[*index]; ++*index) {
		if (!*given || g_ascii_strcasecmp(given, choices[*index]) == 0)
			return NULL;
	}

	g_autofree char *all = g_strjoinv(", ", (char **)choices);
	return error_new(ERROR_USAGE, "%s: '%s' is none of %s", name, given, all);
}

struct error *parameters_read_flag(const Request *request, const char *name, bool if_absent,
				   bool *flag)
{
	static const char *const choices[] = { "0", "1", "false", "true", NULL };
	unsigned index = 0;

	TRY(parameters_read_choice(request, name, choices, &index));
	*flag = request_parameter(request, name) ? index % 2 : if_absent;
	return NULL;
}

struct error *parameters_read_count(const Request *request, const char *name, uint64_t least,
				    uint64_t most, uint64_t *count)
{
	const char *text = request_parameter(request, name);
	return text ? error_wrap(parse_count(text, least, most, count), "%s", name) : NULL;
}

static struct error *read_time(const Request *request, const char *name, int64_t now_ns,
			       int64_t *ns)
{
	const char *text = request_parameter(request, name);
	return text ? error_wrap(parse_time(text, now_ns, ns), "%s", name) : NULL;
}

/* A plain number is in the event's own unit, as periods are in answers. */
static struct error *read_period(const Request *request, const char *name, uint64_t *period)
{
	const char *text = request_parameter(request, name);
	int64_t ns = 0;

	if (!text || !text[strspn(text, G_CSET_DIGITS ". \t")])
		return parameters_read_count(request, name, 0, UINT64_MAX, period);
	TRY(error_wrap(parse_duration(text, &ns), "%s", name));
	*period = ns;
	return NULL;
}

static struct error *read_periods(const Request *request, struct selection *selection)
{
	TRY(read_period(request, "min_period", &selection->min_period));
	TRY(read_period(request, "max_period", &selection->max_period));
	if (selection->min_period >= selection->max_period)
		return error_new(
			ERROR_USAGE,
			"max_period must be above min_period, and above 0: a number without "
			"a unit is in nanoseconds, or in the event's own unit");
	return NULL;
}

static struct error *read_wait_options(const Request *request, struct selection *selection)
{
	bool takes_idle = true;

	TRY(parameters_read_flag(request, "idle", true, &takes_idle));
	TRY(parameters_read_flag(request, "leaf", false, &selection->self_at_leaf));
	/* For another event it would only make the query read stacks. */
	selection->hides_idle =
		!takes_idle && (!selection->event || event_has_waits(selection->event));
	return NULL;
}

/* Which of a request's parameters hold the selection. */
struct parameter_names {
	const char *from, *to, *host, *match, *event;
};

static struct error *read_selection(const Request *request, struct parameter_names names,
				    int64_t now_ns, struct selection **selection)
{
	g_autoptr(Selection) parsed = selection_new();
	deferred_error_unref(parsed->deferred_error);
	parsed->deferred_error = deferred_error_ref(request_deferred_error(request));
	if (request_scope(request))
		TRY(selection_add_scope(parsed, request_scope(request)));
	parsed->event = g_strdup(request_parameter(request, names.event));
	if (parsed->event)
		g_strstrip(parsed->event);

	TRY(read_time(request, names.from, now_ns, &parsed->from_ns));
	TRY(read_time(request, names.to, now_ns, &parsed->to_ns));
	if (parsed->from_ns > parsed->to_ns)
		return error_new(ERROR_USAGE, "%s (%s) is later than %s (%s)", names.from,
				 request_parameter(request, names.from), names.to,
				 request_parameter(request, names.to));

	TRY(read_periods(request, parsed));
	TRY(read_wait_options(request, parsed));

	g_autoptr(GPtrArray) hosts = request_parameters(request, names.host);
	for (unsigned i = 0; i < hosts->len; i++)
		g_ptr_array_add(parsed->hosts, g_strdup(hosts->pdata[i]));

	g_autoptr(GPtrArray) selectors = request_parameters(request, names.match);
	for (unsigned i = 0; i < selectors->len; i++)
		TRY(error_wrap(selection_add_match(parsed, selectors->pdata[i]), "%s",
			       names.match));

	const char *focus = request_parameter(request, "focus");
	if (focus)
		TRY(error_wrap(pattern_compile(focus, PATTERN_ANYWHERE, &parsed->focus), "focus"));
	TRY(parameters_read_flag(request, "inline", false, &parsed->inlines));

	bool shows_interpreter = true;
	TRY(parameters_read_flag(request, "interpreter", true, &shows_interpreter));
	parsed->hides_interpreter = !shows_interpreter;
	*selection = g_steal_pointer(&parsed);
	return NULL;
}

struct error *parameters_read_selection(const Request *request, int64_t now_ns,
					struct selection **selection)
{
	return read_selection(request,
			      (struct parameter_names){ "from", "to", "host", "match", "event" },
			      now_ns, selection);
}

struct error *parameters_read_base_selection(const Request *request, int64_t now_ns,
					     struct selection **selection)
{
	bool own_time =
		request_parameter(request, "base_from") || request_parameter(request, "base_to");
	bool own_host = request_parameter(request, "base_host");
	bool own_match = request_parameter(request, "base_match");
	bool own_event = request_parameter(request, "base_event");
	struct parameter_names names = {
		own_time ? "base_from" : "from",    own_time ? "base_to" : "to",
		own_host ? "base_host" : "host",    own_match ? "base_match" : "match",
		own_event ? "base_event" : "event",
	};

	if (!own_time && !own_host && !own_match && !own_event)
		return error_new(
			ERROR_USAGE,
			"say what to compare with: base_from, base_to, base_host, base_match or base_event");
	return read_selection(request, names, now_ns, selection);
}

struct error *parameters_read_step(const Request *request, int64_t *step_ns)
{
	const char *text = request_parameter(request, "step");

	TRY(error_wrap(parse_duration(text ?: "1s", step_ns), "step"));
	return *step_ns < NS_PER_MS ? error_new(ERROR_USAGE, "step: the smallest step is 1ms")
				    : NULL;
}

struct error *parameters_read_weight(const Request *request, struct selection *selection)
{
	g_autofree char *given = g_strstrip(g_strdup(request_parameter(request, "weight") ?: ""));

	if (key_field_name(given))
		selection->weight = g_steal_pointer(&given);
	else if (*given && g_ascii_strcasecmp(given, "period") != 0)
		return error_new(
			ERROR_USAGE,
			"weight: '%.100s' is neither period nor a field, as in field_bytes", given);
	return NULL;
}

struct error *parameters_open_query(struct service *service, const Request *request,
				    struct query **query)
{
	g_autoptr(Selection) selection = NULL;

	TRY(parameters_read_selection(request, catalog_now(service->catalog, NULL), &selection));
	TRY(parameters_read_weight(request, selection));
	return query_open(service_query_context(service, request), g_steal_pointer(&selection),
			  query);
}
