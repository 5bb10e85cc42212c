/* Selectors, regular expressions and globs are parsed and matched as documented. */
#include "tests/unit/unit.h"

#include <fnmatch.h>

#include "collector/query/selection.h"

static struct selection *selection_of(const char *selector)
{
	struct selection *selection = selection_new();
	assert_ok(selection_add_match(selection, selector));
	return selection;
}

static void test_operators_and_quoting(void **state)
{
	static const struct {
		const char *selector, *comm;
		bool taken;
	} cases[] = {
		{ "", "x", true },
		{ " { } ", "x", true },
		{ "comm=\"a\"", "a", true },
		{ "comm=\"a\"", "A", false },
		{ "comm=\".\"", "a", false },
		{ "{ comm != 'a' , }", "a", false },
		{ "{\"comm\"!=`a`}", "b", true },
		{ "comm=~\"a|bc\"", "bc", true },
		{ "comm=~\"a|bc\"", "ab", false },
		{ "comm=~\"a|bc\"", "abc", false },
		{ "comm=~\"a|ab\"", "ab", true },
		{ "comm=~\"a.*?\"", "abc", true },
		{ "comm=~\"a\"", "a\n", false },
		{ "comm=~\"a.b\"", "a\nb", true },
		{ "comm=~\"\"", "a", false },
		{ "comm!~\"a.*\"", "ab", false },
		{ "comm!~\"a.*\"", "ba", true },
		{ "comm=~\"(?i)É.\"", "éß", true },
		{ "comm=~\"a.\",comm!=\"ab\"", "ab", false },
		{ "comm=~\"\\\\d\\d\\.\"", "12.", true },
		{ "comm=\"\\x41\\102\\u00e9\\t\\\"\"", "ABé\t\"", true },
		{ "comm=`\\t`", "\\t", true },
		{ "comm=\"a,}b\"", "a,}b", true },
		/* The kernel cuts a name at 15 bytes, in mid-character too. */
		{ "comm=~\"caf.\"", "caf\xc3", true },
		{ "comm=\"caf\\ufffd\"", "caf\xc3", true },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(Selection) selection = selection_of(cases[i].selector);
		if (selection_takes(selection, SAMPLE_KEY_COMM, cases[i].comm) != cases[i].taken)
			fail_msg("%s is wrong about '%s'", cases[i].selector, cases[i].comm);
	}
}

static void test_faults_of_syntax(void **state)
{
	static const char *const cases[][2] = {
		{ "{", "a comma or } at offset 1" },
		{ "}", "the end at offset 0" },
		{ "{,}", "a name at offset 1" },
		{ "a", "one of =" },
		{ "cpu{a=\"b\"}", "one of =" },
		{ "a==\"b\"", "a value in quotes at offset 2" },
		{ "a=\"b", "the closing quote" },
		{ "a=\"b\\", "the closing quote" },
		{ "a=\"b\" c=\"d\"", "a comma or the end at offset 6" },
		{ "{a=\"b\"}x", "the end at offset 7" },
		{ "a=\"\\x4\"", "another digit" },
		{ "a=\"\\000\"", "the code of a character" },
		{ "a=~\"a)(b\"", "not a valid regular expression" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(Selection) selection = selection_new();
		assert_fails(selection_add_match(selection, cases[i][0]), ERROR_USAGE, cases[i][1]);
	}
}

static void test_names_go_to_the_stream_or_to_the_sample(void **state)
{
	g_autoptr(Selection) selection = selection_of("host=~'w.*',env='prod',zone='',pid='7'");
	g_autoptr(json_t) labels = json_pack("{ss}", "env", "prod");
	assert_true(
		selection_takes_stream(selection, &(struct stream_fields){ "web", NULL, labels }));
	assert_false(
		selection_takes_stream(selection, &(struct stream_fields){ "db", NULL, labels }));
	assert_false(
		selection_takes_stream(selection, &(struct stream_fields){ "web", NULL, NULL }));
	assert_true(selection_uses(selection, SAMPLE_KEY_PID));
	assert_false(selection_uses(selection, SAMPLE_KEY_TID));
	assert_false(selection_takes(selection, SAMPLE_KEY_PID, "77"));
	assert_true(selection_takes(selection, SAMPLE_KEY_TID, "77"));
}

static void test_a_runaway_pattern_fails_the_query(void **state)
{
	g_autoptr(Selection) selection = selection_of("comm!~'(a+)+'");
	g_autofree char *run = g_strnfill(100, 'a');
	g_autofree char *name = g_strconcat(run, "!", NULL);
	assert_false(selection_takes(selection, SAMPLE_KEY_COMM, run));
	assert_ok(deferred_error_check(selection->deferred_error));
	selection_takes(selection, SAMPLE_KEY_COMM, name);
	assert_fails(deferred_error_check(selection->deferred_error), ERROR_LIMIT, "(a+)+");
}

static void test_focus_copes_with_a_long_name(void **state)
{
	g_autoptr(Selection) selection = selection_new();
	assert_ok(pattern_compile("(a|b)*::run", PATTERN_ANYWHERE, &selection->focus));
	g_autofree char *scope = g_strnfill(16000, 'a');
	g_autofree char *name = g_strconcat("x", scope, "::run<int>", NULL);
	assert_true(selection_focuses_on(selection, name));
	assert_false(selection_focuses_on(selection, "a::ru"));
	assert_ok(deferred_error_check(selection->deferred_error));
}

static char *random_text(GRand *random, const char *alphabet)
{
	char *text = g_strnfill((size_t)g_rand_int_range(random, 0, 8), ' ');
	for (char *c = text; *c; c++)
		*c = alphabet[g_rand_int_range(random, 0, (int)strlen(alphabet))];
	return text;
}

static void test_globs_agree_with_fnmatch(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (int i = 0; i < 100000; i++) {
		g_autofree char *glob = random_text(random, "ab*");
		g_autofree char *text = random_text(random, "ab");
		if (glob_matches(glob, text) != (fnmatch(glob, text, 0) == 0))
			fail_msg("'%s' is wrong about '%s'", glob, text);
	}
	assert_false(glob_matches("a?[b]", "axb"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_operators_and_quoting),
		cmocka_unit_test(test_faults_of_syntax),
		cmocka_unit_test(test_names_go_to_the_stream_or_to_the_sample),
		cmocka_unit_test(test_a_runaway_pattern_fails_the_query),
		cmocka_unit_test(test_focus_copes_with_a_long_name),
		cmocka_unit_test(test_globs_agree_with_fnmatch),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
