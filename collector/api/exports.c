/* Handles GET export/...: reads the parameters, and streams what export/ makes of them. */
#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"
#include "collector/catalog/catalog.h"
#include "collector/export/export.h"

static struct error *reply_with_export(Request *request, const struct export_result *result)
{
	reply_warnings_add_headers(request, result->warnings);
	request_reply_stream(request, &result->stream);
	return NULL;
}

/* A field's sums are written as they are. */
static struct error *read_folded_weight(const Request *request, struct selection *selection,
					unsigned *weight)
{
	/* In the order of enum folded_weight. */
	static const char *const weights[] = { "scaled", "samples", "period", NULL };
	g_autoptr(Error) no_choice = parameters_read_choice(request, "weight", weights, weight);
	if (!no_choice)
		return NULL;

	g_autoptr(Error) no_field = parameters_read_weight(request, selection);
	*weight = FOLDED_PERIOD;
	return no_field ? error_new(ERROR_USAGE, "%s, field_NAME", no_choice->message) : NULL;
}

struct error *route_folded(struct service *service, Request *request)
{
	g_autoptr(Selection) selection = NULL;
	struct query *query = NULL;
	struct export_result result;
	unsigned weight = 0;

	TRY(parameters_read_selection(request, catalog_now(service->catalog, NULL), &selection));
	TRY(read_folded_weight(request, selection, &weight));
	TRY(query_open(service_query_context(service, request), g_steal_pointer(&selection),
		       &query));
	TRY(export_folded(query, weight, &result));
	return reply_with_export(request, &result);
}

struct error *route_pprof(struct service *service, Request *request)
{
	struct query *query = NULL;
	struct export_result result;

	TRY(parameters_open_query(service, request, &query));
	query->selection->inlines |= !request_parameter(request, "inline");
	TRY(export_pprof(query, request_parameter(request, "by") ?: "comm", &result));
	return reply_with_export(request, &result);
}

struct error *route_flame_graph(struct service *service, Request *request)
{
	struct query *query = NULL;
	struct export_result result;

	TRY(parameters_open_query(service, request, &query));
	TRY(export_flame_graph(query, &result));
	request_add_reply_header(request, "Content-Security-Policy", "default-src 'none'; sandbox");
	return reply_with_export(request, &result);
}

struct error *route_firefox(struct service *service, Request *request)
{
	struct query *query = NULL;
	struct export_result result;

	TRY(parameters_open_query(service, request, &query));
	TRY(export_firefox(query, &result));
	return reply_with_export(request, &result);
}

/* Reads a parameter that is either absent or one of two words. */
static struct error *read_either(const Request *request, const char *name, const char *usual,
				 const char *other, bool *is_other)
{
	const char *given = request_parameter(request, name) ?: "";
	g_autofree char *value = g_strstrip(g_ascii_strdown(given, -1));

	*is_other = g_str_equal(value, other);
	if (*is_other || !value[0] || g_str_equal(value, usual))
		return NULL;
	return error_new(ERROR_USAGE, "%s is '%.64s', and must be %s or %s", name, given, other,
			 usual);
}

/* Reads what perf.data and symbols.tar have in common. */
static struct error *read_download(struct service *service, const Request *request,
				   struct perf_data_options *options, struct selection **selection)
{
	TRY(parameters_read_flag(request, "stacks", true, &options->stacks));
	TRY(parameters_read_flag(request, "cgroups", false, &options->cgroups));
	return parameters_read_selection(request, catalog_now(service->catalog, NULL), selection);
}

struct error *route_perf_data(struct service *service, Request *request)
{
	struct perf_data_options options = { 0 };
	struct selection *selection = NULL;
	struct export_result result;

	TRY(read_either(request, "tag", "none", "host", &options.tag_hosts));
	TRY(read_either(request, "mode", "file", "pipe", &options.pipe));
	TRY(read_download(service, request, &options, &selection));
	TRY(export_perf_data(service_query_context(service, request), selection, &options,
			     &result));
	return reply_with_export(request, &result);
}

struct error *route_symbols_tar(struct service *service, Request *request)
{
	struct perf_data_options options = { 0 };
	struct selection *selection = NULL;
	struct export_result result;

	TRY(parameters_read_flag(request, "dwarf", true, &options.dwarf));
	TRY(read_download(service, request, &options, &selection));
	TRY(export_symbols_tar(service_query_context(service, request), selection, &options,
			       &result));
	return reply_with_export(request, &result);
}
