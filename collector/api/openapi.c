#include "collector/api/openapi.h"

#include "collector/api/handlers.h"
#include "collector/api/openapi_text.h"
#include "collector/api/routes.h"
#include "shared/sample_keys.h"

/* Whether a route's path and a template are the same, but for the names of their wildcards. */
static bool path_fits(const char *path, const char *template)
{
	while (*path) {
		if (*path == '*' && *template == '{') {
			path += strspn(path, "*");
			template = strchr(template, '}') + 1;
		} else if (*path++ != *template ++) {
			return false;
		}
	}
	return !*template;
}

/* Returns the route's path template from openapi.json, or makes one with numbered wildcards. */
static char *template_of(json_t *paths, const struct route *route)
{
	const char *template;
	json_t *item;

	json_object_foreach(paths, template, item) {
		if (path_fits(route->path, template))
			return g_strdup(template);
	}

	g_auto(GStrv) segments = g_strsplit(route->path, "/", -1);
	for (unsigned i = 0; segments[i]; i++) {
		if (*segments[i] != '*')
			continue;
		g_free(segments[i]);
		segments[i] = g_strdup_printf("{part%u}", i);
	}
	return g_strjoinv("/", segments);
}

/* Returns the member. Takes absent, which becomes the member if there is none. */
static json_t *member_or(json_t *object, const char *key, json_t *absent)
{
	if (!json_object_get(object, key))
		json_object_set(object, key, absent);
	json_decref(absent);
	return json_object_get(object, key);
}

/* An operation's own description of a parameter overrides the common one. */
static void add_parameter(json_t *list, json_t *common, const char *name, bool in_path,
			  bool repeats)
{
	size_t index;
	json_t *own;

	json_array_foreach(list, index, own) {
		if (g_strcmp0(json_string_value(json_object_get(own, "name")), name) == 0)
			return;
	}
	if (json_object_get(common, name)) {
		json_array_append_new(list,
				      json_pack("{ss+}", "$ref", "#/components/parameters/", name));
		return;
	}

	json_t *schema = json_pack("{ss}", "type", "string");
	if (repeats)
		schema = json_pack("{ss so}", "type", "array", "items", schema);
	json_array_append_new(list, json_pack("{ss ss sb so}", "name", name, "in",
					      in_path ? "path" : "query", "required", in_path,
					      "schema", schema));
}

static void add_parameters(json_t *list, json_t *common, const char *template,
			   const struct route *route)
{
	for (const char *at = template; (at = strchr(at, '{')); at++) {
		g_autofree char *name = g_strndup(at + 1, strcspn(at + 1, "}"));
		add_parameter(list, common, name, true, false);
	}

	g_auto(GStrv) declared = route_parameters(route);
	for (char **word = declared; *word; word++) {
		g_autofree char *name = route_parameter_name(*word);
		add_parameter(list, common, name, false, !g_str_equal(name, *word));
	}
}

static void add_security(json_t *operation, const struct route *route)
{
	if (!route_needs_token(route)) {
		json_object_set_new(operation, "security", json_array());
		return;
	}
	/* The empty requirement stands for a collector without tokens. */
	json_object_update_new(operation,
			       json_pack("{s[{s[]} {}] ss ss}", "security", "token", "x-role",
					 role_name(route_role(route)), "x-scope",
					 route->scoping == SCOPE_APPLIED ? "applied" : "refused"));
}

/* The page's files are no part of the API. */
static bool serves_page(route_handler *handler)
{
	return handler == route_page || handler == route_page_script ||
	       handler == route_page_style || handler == route_page_icon;
}

static void fill_in(GString *text, const char *placeholder, const struct sample_key_list *keys,
		    const char *separator)
{
	g_autofree char *names = sample_key_list_join(keys, separator);

	g_string_replace(text, placeholder, names, 0);
}

/* Parses openapi.json, with the names of a sample's keys in place of its placeholders. */
static json_t *load_description(void)
{
	g_autoptr(GString) text = g_string_new(OPENAPI_TEXT);
	struct sample_key_list of_tree = sample_key_list_for_tree();
	struct sample_key_list of_frames = { 0 };
	struct sample_key_list of_selector = { 0 };

	sample_key_list_add_scopes(&of_frames, KEY_OF_FRAME);
	sample_key_list_add_scopes(&of_selector, KEY_OF_STREAM);
	sample_key_list_add_scopes(&of_selector, KEY_OF_TASK);
	sample_key_list_add(&of_selector, SAMPLE_KEY_LANGUAGE);
	g_string_replace(text, "@LAST_SELECTOR_KEY@", of_selector.names[--of_selector.count], 0);
	of_selector.names[of_selector.count] = NULL;
	fill_in(text, "@SELECTOR_KEYS@", &of_selector, "`, `");
	fill_in(text, "@FRAME_KEYS@", &of_frames, "`, `");
	fill_in(text, "@TREE_KEYS@", &of_tree, "\", \"");
	return json_loads(text->str, JSON_REJECT_DUPLICATES, NULL);
}

json_t *openapi_document(const struct route *routes)
{
	json_t *document = load_description();
	json_t *paths = json_object_get(document, "paths");
	json_t *common = json_object_get(json_object_get(document, "components"), "parameters");

	g_assert(paths);
	json_object_set_new(json_object_get(document, "info"), "version",
			    json_string(PERFLEET_VERSION));
	for (const struct route *route = routes; route->method; route++) {
		if (serves_page(route->handler))
			continue;

		g_autofree char *template = template_of(paths, route);
		g_autofree char *method = g_ascii_strdown(route->method, -1);
		json_t *operation =
			member_or(member_or(paths, template, json_object()), method, json_object());

		add_parameters(member_or(operation, "parameters", json_array()), common, template,
			       route);
		add_security(operation, route);
		member_or(member_or(operation, "responses", json_object()), "default",
			  json_pack("{ss}", "$ref", "#/components/responses/Error"));
	}
	return document;
}

struct error *route_openapi(struct service *service, Request *request)
{
	request_reply_json(request, 200, openapi_document(collector_api.routes));
	return NULL;
}
