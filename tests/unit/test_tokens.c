/* A --tokens file is parsed as people write it, and its errors never quote a token. */
#include "tests/unit/unit.h"

#include "collector/http/tokens.h"

static struct error *parse(const char *text, Tokens **tokens)
{
	return tokens_parse((struct span){ (const uint8_t *)text, strlen(text) }, tokens);
}

static void test_a_file_as_people_save_it(void **state)
{
	g_autoptr(Tokens) tokens = NULL;
	assert_ok(parse("\xef\xbb\xbfREAD\tone#1\r\n\r\n  # ingest off\r"
			"ingest, read two== # both\n ingest three web-*, db ",
			&tokens));
	assert_int_equal(tokens_find(tokens, "one#1")->roles, ROLE_READ);
	assert_int_equal(tokens_find(tokens, "two==")->roles, ROLE_READ | ROLE_INGEST);
	assert_null(tokens_find(tokens, "two==")->hosts);

	const char *const hosts[] = { "web-*", "db", NULL };
	assert_true(g_strv_equal((const char *const *)tokens_find(tokens, "three")->hosts, hosts));
	assert_null(tokens_find(tokens, "off"));
	assert_null(tokens_find(tokens, "THREE"));
	assert_null(tokens_find(tokens, "thre"));
}

static void test_faults_name_the_line_and_never_the_token(void **state)
{
	static const char *const cases[][2] = {
		{ "# nothing\n", "no token" },
		{ "\r\nsecret read", "line 2: no role" },
		{ "owner secret", "line 1: no role" },
		{ "read", "line 1: no token" },
		{ "read \"secret\"", "without quotes" },
		{ "read secret host", "cannot be tied" },
		{ "read secret\ningest secret", "line 2: an earlier line" },
	};
	for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autoptr(Tokens) tokens = NULL;
		struct error *err = parse(cases[i][0], &tokens);
		assert_false(err && strstr(err->message, "secret"));
		assert_fails(err, ERROR_USAGE, cases[i][1]);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_a_file_as_people_save_it),
		cmocka_unit_test(test_faults_name_the_line_and_never_the_token),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
