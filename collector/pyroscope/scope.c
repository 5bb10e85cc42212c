#include "collector/pyroscope/scope.h"

#include "collector/pyroscope/profile_type.h"
#include "collector/query/slips.h"
#include "shared/units.h"

#define TYPE_LABEL "__profile_type__"

static struct error *select_type(struct selection *selection, const char *type)
{
	g_autofree char *event = NULL;

	TRY(profile_type_event(type, &event));
	if (selection->event && !g_str_equal(selection->event, event))
		return error_new(ERROR_USAGE, "a query takes one profile type, and has two");
	g_free(selection->event);
	selection->event = g_steal_pointer(&event);
	return NULL;
}

/* Grafana shows no warnings, so a name that is meant as no host's label is an error. */
static struct error *check_name(const char *name)
{
	if (key_is_of_frames(name))
		return error_new(
			ERROR_USAGE,
			"a selector cannot take '%s', which belongs to frames: search the flame graph",
			name);
	if (g_str_has_prefix(name, "__") && g_str_has_suffix(name, "__"))
		return error_new(
			ERROR_USAGE,
			"perfleet does not know '%.100s': of Pyroscope's own labels it has only " TYPE_LABEL,
			name);
	return NULL;
}

/* Grafana's editor puts the type into the selector, an empty one until the user has chosen. */
static struct error *take_term(void *selection, const struct selector_term *term)
{
	if (!g_str_equal(term->name, TYPE_LABEL))
		return check_name(term->name) ?: selection_add_term(selection, term);
	if (term->negated || term->is_regex)
		return error_new(ERROR_USAGE, TYPE_LABEL " takes only the operator =");
	return *term->value ? select_type(selection, term->value) : NULL;
}

static int64_t bound_ns(int64_t ms, int64_t unbounded)
{
	return ms ? CLAMP(ms, INT64_MIN / NS_PER_MS, INT64_MAX / NS_PER_MS) * NS_PER_MS : unbounded;
}

struct error *scope_select(const struct call *call, const struct scope *scope,
			   struct selection **out)
{
	g_autoptr(Selection) selection = NULL;

	/* These routes take no parameters, so this is everything, under the request's veto. */
	TRY(selection_from_request(call->request, 0, &selection));
	selection->from_ns = bound_ns(scope->start_ms, INT64_MIN);
	selection->to_ns = bound_ns(scope->end_ms, INT64_MAX);
	if (selection->from_ns > selection->to_ns)
		return error_new(ERROR_USAGE, "the start is later than the end");
	if (scope->type)
		TRY(select_type(selection, scope->type));
	for (size_t i = 0; i < scope->selector_count; i++)
		TRY(selector_parse(scope->selectors[i], take_term, selection));
	*out = g_steal_pointer(&selection);
	return NULL;
}

struct error *scope_query(const struct call *call, const struct scope *scope, struct query **query)
{
	struct selection *selection = NULL;

	TRY(scope_select(call, scope, &selection));
	return query_open(call->service, selection, query);
}
