/* The OpenAPI document lists every route of its table. */
#include "tests/unit/unit.h"

#include "collector/api/openapi.h"

static void a_route_without_a_description_is_listed(void **state)
{
	static const struct route routes[] = {
		{ "DELETE", "/new/*/**", NULL, ROUTE_INGEST, "host... colours... size" },
		{ 0 },
	};
	g_autoptr(json_t) document = openapi_document(routes);
	g_autoptr(json_t) text = json_pack("{ss}", "type", "string");
	g_autoptr(json_t) expected = json_pack(
		"[{ss ss sb sO} {ss ss sb sO} {ss} {ss ss sb s{ss sO}} {ss ss sb sO}]", "name",
		"part2", "in", "path", "required", true, "schema", text, "name", "part3", "in",
		"path", "required", true, "schema", text, "$ref", "#/components/parameters/host",
		"name", "colours", "in", "query", "required", false, "schema", "type", "array",
		"items", text, "name", "size", "in", "query", "required", false, "schema", text);
	json_t *parameters = NULL;
	const char *role = NULL;

	assert_int_equal(json_unpack(document, "{s{s{s{so ss}}}}", "paths", "/new/{part2}/{part3}",
				     "delete", "parameters", &parameters, "x-role", &role),
			 0);
	assert_true(json_equal(parameters, expected));
	assert_string_equal(role, "ingest");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_route_without_a_description_is_listed),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
