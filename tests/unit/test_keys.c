/* Every row of the table of keys works in a selector, in by, as a label's name and in OpenAPI. */
#include "collector/api/openapi.h"
#include "collector/query/results/labels.h"
#include "collector/query/results/report.h"
#include "shared/chunk/envelope.h"
#include "tests/unit/query_rig.h"
#include "tests/unit/unit.h"

#define CONTAINER "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"
#define POD "11111111-2222-3333-4444-555555555555"
#define POD_SLICE "/kubepods-pod11111111_2222_3333_4444_555555555555.slice"
#define SCOPE "crio-" CONTAINER ".scope"

enum {
	WANTED_PERIOD = 8
};

/* The values of the sample with WANTED_PERIOD. A new key needs one here. */
static const char *const wanted[SAMPLE_KEY_COUNT] = {
	[SAMPLE_KEY_HOST] = "web",
	[SAMPLE_KEY_COMM] = "nginx",
	[SAMPLE_KEY_PID] = "10",
	[SAMPLE_KEY_TID] = "11",
	[SAMPLE_KEY_CPU] = "2",
	[SAMPLE_KEY_CGROUP] = (POD_SLICE "/" SCOPE),
	[SAMPLE_KEY_CONTAINER] = CONTAINER,
	[SAMPLE_KEY_UNIT] = (SCOPE),
	[SAMPLE_KEY_POD] = POD,
	[SAMPLE_KEY_SERVICE] = "nginx",
	[SAMPLE_KEY_NAMESPACE] = "", /* the rig lists no pods */
	[SAMPLE_KEY_WORKLOAD] = "",
	[SAMPLE_KEY_POD_NAME] = "",
	[SAMPLE_KEY_CONTAINER_NAME] = "",
	[SAMPLE_KEY_WAIT] = "", /* the rig has no waits */
	[SAMPLE_KEY_WAKER] = "",
	[SAMPLE_KEY_STREAM_ID] = "00000000000000000000000000000001",
	[SAMPLE_KEY_DSO] = "lib.so",
	[SAMPLE_KEY_SYMBOL] = "C",
	[SAMPLE_KEY_SRCFILE] = UNKNOWN_NAME, /* the rig has no DWARF */
	[SAMPLE_KEY_SRCLINE] = UNKNOWN_NAME,
	[SAMPLE_KEY_LANGUAGE] = "native",
};

static int record_two_samples(void **state)
{
	QueryRig *rig = query_rig_new();

	query_rig_add_symbols(rig, "app");
	query_rig_add_symbols(rig, "lib.so");
	QUERY_RIG_RECORD(rig, "web", "east",
			 { 100, "C", WANTED_PERIOD, "nginx", 10, 11, 2, POD_SLICE "/" SCOPE });
	QUERY_RIG_RECORD(rig, "db", "west", { 100, "a", 1 });
	*state = rig;
	return 0;
}

static int free_rig(void **state)
{
	query_rig_free(*state);
	return 0;
}

static uint64_t period_where(QueryRig *rig, enum sample_key key, const char *operation)
{
	g_autofree char *match =
		g_strdup_printf("%s%s'%s'", sample_keys[key].name, operation, wanted[key]);
	g_autoptr(Query) query = query_rig_open(rig, (struct rig_selection){ .match = match });

	assert_ok(query_sum(query, &(struct query_options){ 0 }));
	return query_total(query).taken.period;
}

static void a_selector_knows_all_keys_but_those_of_frames(void **state)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		bool known = sample_keys[key].scope != KEY_OF_FRAME;

		assert_non_null(wanted[key]);
		if (!*wanted[key])
			continue;
		if (key == SAMPLE_KEY_LANGUAGE) { /* both samples have it */
			assert_int_equal(period_where(*state, key, "="), 1 + WANTED_PERIOD);
			assert_int_equal(period_where(*state, key, "!="), 0);
			continue;
		}
		assert_int_equal(period_where(*state, key, "="), known ? WANTED_PERIOD : 0);
		assert_int_equal(period_where(*state, key, "!="), known ? 1 : 1 + WANTED_PERIOD);
		assert_null(key_value_why_impossible(key, wanted[key]));
	}
}

static void by_knows_every_key_in_any_case(void **state)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		g_autofree char *by = g_ascii_strup(sample_keys[key].name, -1);
		g_autoptr(Report) report = NULL;

		assert_ok(report_make(query_rig_open(*state, (struct rig_selection){ 0 }), by, 0,
				      &report));
		assert_string_equal(report->keys[0], sample_keys[key].name);
		assert_string_equal(report_value(report, report_row_at(report, 0), 0), wanted[key]);
		assert_fails(report_make(query_rig_open(*state, (struct rig_selection){ 0 }),
					 "qqqqqqqq", 0, &report),
			     ERROR_USAGE, sample_keys[key].name);
	}
}

static void labels_lists_the_keys_of_a_selector_and_their_values(void **state)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		g_autoptr(Query) query = query_rig_open(*state, (struct rig_selection){ 0 });
		g_autoptr(GPtrArray) names = NULL;
		g_autoptr(GPtrArray) values = NULL;
		bool known = sample_keys[key].scope != KEY_OF_FRAME || key == SAMPLE_KEY_LANGUAGE;

		assert_ok(labels_list_names(query, &names));
		assert_ok(labels_list_values(query, sample_keys[key].name, &values));
		assert_int_equal(g_ptr_array_find_with_equal_func(names, sample_keys[key].name,
								  g_str_equal, NULL),
				 known);
		assert_int_equal(
			g_ptr_array_find_with_equal_func(values, wanted[key], g_str_equal, NULL),
			known && *wanted[key]);
	}
}

/* Reserving another name would refuse the chunks of hosts that have such a label. */
static void only_the_first_keys_are_reserved_as_label_names(void **state)
{
	static const char *const reserved[] = { "host",   "comm",      "pid",     "tid", "cpu",
						"cgroup", "container", "unit",    "pod", "dso",
						"symbol", "srcfile",   "srcline", NULL };

	for (const char *const *name = reserved; *name; name++)
		assert_fails(label_check(*name, "x"), ERROR_INVALID, "its own meaning");
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (!g_strv_contains(reserved, sample_keys[key].name))
			assert_ok(label_check(sample_keys[key].name, "x"));
	}
}

static void a_label_overrides_a_key_that_is_not_reserved(void **state)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		const struct sample_key_info *info = &sample_keys[key];
		if (info->scope == KEY_OF_FRAME)
			continue;

		g_autoptr(json_t) labels = json_pack("{ss}", info->name, "label");
		struct stream_fields stream = { "web", "id", labels };
		struct task_fields task = { .comm = "sh", .cgroup = "/", .labels = labels };
		g_autofree char *value =
			info->scope == KEY_OF_TASK
				? key_value_of_task(&task, key)
				: g_strdup(key_value_of_stream(&stream, info->name));

		assert_int_equal(g_str_equal(value, "label"), !(info->flags & KEY_RESERVED));
	}
}

static void openapi_names_each_key_where_it_is_taken(void **state)
{
	g_autoptr(json_t) document = openapi_document((const struct route[]){ { 0 } });
	const char *match = NULL;
	const char *by = NULL;
	json_t *choices = NULL;

	assert_int_equal(json_unpack(document, "{s{s{s{ss} s{ss}}} s{s{s{s[{s{so}}]}}}}",
				     "components", "parameters", "match", "description", &match,
				     "by", "description", &by, "paths", "/api/v1/tree", "get",
				     "parameters", "schema", "anyOf", &choices),
			 0);

	g_autofree char *of_tree = json_dumps(choices, 0);
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		const struct sample_key_info *info = &sample_keys[key];
		g_autofree char *as_code = g_strdup_printf("`%s`", info->name);
		g_autofree char *as_string = g_strdup_printf("\"%s\"", info->name);

		assert_int_equal(strstr(match, as_code) != NULL,
				 info->scope != KEY_OF_FRAME || key == SAMPLE_KEY_LANGUAGE);
		assert_int_equal(strstr(by, as_code) != NULL, info->scope == KEY_OF_FRAME);
		assert_int_equal(strstr(of_tree, as_string) != NULL, *info->title != '\0');
	}
}

static void values_that_come_from_a_cgroup(void **state)
{
	static const struct {
		enum sample_key key;
		const char *cgroup, *value;
	} cases[] = {
		{ SAMPLE_KEY_CONTAINER, "/docker/" CONTAINER, CONTAINER },
		{ SAMPLE_KEY_CONTAINER, "/libpod-conmon-" CONTAINER ".scope", "" },
		{ SAMPLE_KEY_CONTAINER, "/" CONTAINER "0", "" },
		{ SAMPLE_KEY_UNIT, "/a.slice/user@1.service/b.scope/leaf", "b.scope" },
		{ SAMPLE_KEY_UNIT, "/a.slice/_cpu.service", "cpu.service" },
		{ SAMPLE_KEY_UNIT, "/a\xff.service", "a\uFFFD.service" },
		{ SAMPLE_KEY_UNIT, "/a.slice", "" },
		{ SAMPLE_KEY_POD, "/kubepods/pod" POD, POD },
		{ SAMPLE_KEY_POD, "/tripod" POD, "" },
		{ SAMPLE_KEY_SERVICE, "/system.slice/nginx.service/worker", "nginx.service" },
		{ SAMPLE_KEY_SERVICE, "/machine.slice/machine-qemu.scope", "machine-qemu.scope" },
		{ SAMPLE_KEY_SERVICE, "/user.slice/user@1.service/a.service", "a.service" },
		{ SAMPLE_KEY_SERVICE, "/docker-" CONTAINER ".scope/a.service", "a.service" },
		{ SAMPLE_KEY_SERVICE, "/system.slice/docker-" CONTAINER ".scope", "sh" },
		{ SAMPLE_KEY_SERVICE,
		  "/containerd.service/kubepods-pod" POD ".slice:cri:" CONTAINER, "sh" },
		{ SAMPLE_KEY_SERVICE, POD_SLICE "/crio-conmon-" CONTAINER ".scope", "sh" },
		{ SAMPLE_KEY_SERVICE, "/user.slice/user-0.slice/session-7.scope", "sh" },
		{ SAMPLE_KEY_SERVICE, "/user.slice/user@1.service/vte-spawn-12.scope", "sh" },
		{ SAMPLE_KEY_SERVICE, "/system.slice/run-u12.service", "sh" },
		{ SAMPLE_KEY_SERVICE, "/init.scope", "sh" },
		{ SAMPLE_KEY_SERVICE, "/", "sh" },
		{ SAMPLE_KEY_CGROUP, "/\xff", "/\uFFFD" },
	};

	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *value = key_value_of_task(
			&(struct task_fields){ .comm = "sh", .cgroup = cases[i].cgroup },
			cases[i].key);

		assert_string_equal(value, cases[i].value);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_selector_knows_all_keys_but_those_of_frames),
		cmocka_unit_test(by_knows_every_key_in_any_case),
		cmocka_unit_test(labels_lists_the_keys_of_a_selector_and_their_values),
		cmocka_unit_test(only_the_first_keys_are_reserved_as_label_names),
		cmocka_unit_test(a_label_overrides_a_key_that_is_not_reserved),
		cmocka_unit_test(openapi_names_each_key_where_it_is_taken),
		cmocka_unit_test(values_that_come_from_a_cgroup),
	};
	return cmocka_run_group_tests(tests, record_two_samples, free_rig);
}
