#include "collector/http/route.h"

#include "collector/http/request_private.h"
#include "shared/options.h"

#define REPEATABLE "..."

bool route_needs_token(const struct route *route)
{
	return route->kind != ROUTE_INSTANT && route->kind != ROUTE_PUBLIC;
}

enum role route_role(const struct route *route)
{
	if (route->kind == ROUTE_ADMIN)
		return ROLE_ADMIN;
	if (route->kind == ROUTE_CONTROL)
		return ROLE_CONTROL;
	return route->kind == ROUTE_INGEST || route->kind == ROUTE_UPLOAD ? ROLE_INGEST : ROLE_READ;
}

char **route_parameters(const struct route *route)
{
	g_autofree char *list = g_strstrip(g_strdup(route->parameters ?: ""));
	return g_strsplit(list, " ", -1);
}

char *route_parameter_name(const char *word)
{
	return g_strndup(
		word, strlen(word) - (g_str_has_suffix(word, REPEATABLE) ? strlen(REPEATABLE) : 0));
}

static bool path_matches(const char *pattern, const char *path, GPtrArray *parts)
{
	g_ptr_array_set_size(parts, 0);
	for (; *pattern; pattern++) {
		if (*pattern != '*') {
			if (*path++ != *pattern)
				return false;
			continue;
		}
		bool takes_rest = pattern[1] == '*';
		size_t size = takes_rest ? strlen(path) : strcspn(path, "/");
		if (size == 0)
			return false;
		g_ptr_array_add(parts, g_strndup(path, size));
		path += size;
		pattern += takes_rest;
	}
	return *path == '\0' || strcmp(path, "/") == 0;
}

static bool method_matches(const struct route *route, const char *method)
{
	return strcmp(route->method, strcmp(method, "HEAD") == 0 ? "GET" : method) == 0;
}

static void refuse_path(const struct route *routes, Request *request)
{
	g_autoptr(GPtrArray) paths = g_ptr_array_new();
	for (const struct route *route = routes; route->method; route++)
		g_ptr_array_add(paths, (char *)route->path);
	g_ptr_array_add(paths, NULL);
	const char *nearest = nearest_name(request->path, (const char *const *)paths->pdata);
	request_fail(request, error_new(ERROR_NOT_FOUND, "there is no route %.200s%s%s%s",
					request->path, nearest ? "; did you mean " : "",
					nearest ? nearest : "", nearest ? "?" : ""));
}

static void refuse_route(const struct route *routes, Request *request)
{
	g_autoptr(GString) allowed = g_string_new("");
	for (const struct route *route = routes; route->method; route++)
		if (path_matches(route->path, request->path, request->path_parts))
			g_string_append_printf(allowed, "%s%s%s", allowed->len ? ", " : "",
					       route->method,
					       method_matches(route, "HEAD") ? ", HEAD" : "");
	if (allowed->len == 0) {
		refuse_path(routes, request);
		return;
	}
	request_refuse(request, MHD_HTTP_METHOD_NOT_ALLOWED, "method_not_allowed",
		       "%s takes %s, not %s", request->path, allowed->str, request->method);
	request_add_reply_header(request, "Allow", allowed->str);
}

static struct error *unknown_parameter(const char *name, char **known)
{
	const char *nearest = nearest_name(name, (const char *const *)known);
	if (nearest)
		return error_new(ERROR_USAGE, "unknown parameter '%s'; did you mean '%s'?", name,
				 nearest);
	g_autofree char *list = g_strjoinv(", ", known);
	return error_new(ERROR_USAGE, "unknown parameter '%s'; this route takes %s", name,
			 *list ? list : "none");
}

static struct error *check_parameters(const Request *request)
{
	g_auto(GStrv) declared = route_parameters(request->route);
	g_auto(GStrv) known = g_new0(char *, g_strv_length(declared) + 1);
	for (unsigned i = 0; declared[i]; i++)
		known[i] = route_parameter_name(declared[i]);

	for (unsigned i = 0; i < request->parameters->len; i++) {
		struct parameter *parameter =
			&g_array_index(request->parameters, struct parameter, i);
		if (!g_strv_contains((const char *const *)known, parameter->name))
			return unknown_parameter(parameter->name, known);
		bool single = g_strv_contains((const char *const *)declared, parameter->name);
		if (single && *parameter->value &&
		    strcmp(parameter->value, request_parameter(request, parameter->name)) != 0)
			return error_new(ERROR_USAGE, "%s: given twice, but it takes one value",
					 parameter->name);
	}
	return NULL;
}

void route_resolve(const struct route *routes, Request *request)
{
	const struct route *route = routes;
	while (route->method && !(method_matches(route, request->method) &&
				  path_matches(route->path, request->path, request->path_parts)))
		route++;
	if (!route->method) {
		refuse_route(routes, request);
		return;
	}
	request->route = route;
	if (request->parameters->len == 0 || !route_needs_token(route))
		return;
	struct error *err = check_parameters(request);
	if (err)
		request_fail(request, err);
}
