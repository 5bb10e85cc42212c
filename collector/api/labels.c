/*
 * Handles GET labels and labels/NAME/values: the names that a selector can use, and their values.
 */
#include "collector/query/results/labels.h"

#include "collector/api/handlers.h"
#include "collector/api/parameters.h"
#include "collector/api/reply_warnings.h"

enum {
	DEFAULT_LIMIT = 1000
};

static json_t *list_json(GPtrArray *texts, size_t count)
{
	json_t *list = json_array();

	for (size_t i = 0; i < count; i++)
		json_array_append_new(list, json_text(g_ptr_array_index(texts, i)));
	return list;
}

struct error *route_label_names(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;

	TRY(parameters_open_query(service, request, &query));

	g_autoptr(GPtrArray) names = NULL;
	TRY(labels_list_names(query, &names));
	reply_warnings_add_headers(request, query_warnings(query));
	request_reply_json(request, 200, json_pack("{so}", "labels", list_json(names, names->len)));
	return NULL;
}

struct error *route_label_values(struct service *service, Request *request)
{
	g_autoptr(Query) query = NULL;
	g_autoptr(GPtrArray) values = NULL;
	uint64_t limit = DEFAULT_LIMIT;

	TRY(parameters_read_count(request, "limit", 0, INT64_MAX, &limit));
	TRY(parameters_open_query(service, request, &query));
	TRY(labels_list_values(query, request_path_part(request, 0), &values));
	reply_warnings_add_headers(request, query_warnings(query));
	request_reply_json(request, 200,
			   json_pack("{so so}", "value_count", json_count(values->len), "values",
				     list_json(values, MIN(limit ?: UINT64_MAX, values->len))));
	return NULL;
}
