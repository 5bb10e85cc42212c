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

static void test_names_and_scopes(void **state)
{
	static const char *const scopes[][2] = {
		{ "one", "{ unit = \"a \\\" #.service\", env='x' }" },
		{ "two", "env=~`a{2}`" },
		{ "three", "host=~`web-.*|db\\.1`" },
		{ "four", "{host=~`web`,env!=\"x\"}" },
		{ "0123456789abcdef0123456789abcdef", NULL },
	};
	g_autoptr(Tokens) tokens = NULL;
	assert_ok(parse("shop: read one { unit = \"a \\\" #.service\", env='x' } # shop's\r\n"
			"read,control two env=~`a{2}`\n"
			"control three web-*, db.1 # {\n"
			"read four web {env!=\"x\"}",
			&tokens));
	for (size_t i = 0; scopes[i][1]; i++)
		assert_string_equal(tokens_find(tokens, scopes[i][0])->scope, scopes[i][1]);
	assert_string_equal(tokens_find(tokens, "one")->name, "shop");
	assert_string_equal(tokens_find(tokens, "two")->name, "token-on-line-2");

	g_autoptr(Tokens) unnamed = NULL;
	assert_ok(parse("read 0123456789abcdef0123456789abcdef # it's {env=\"x\"}", &unnamed));
	assert_null(tokens_find(unnamed, scopes[4][0])->scope);
	assert_string_equal(tokens_find(unnamed, scopes[4][0])->name, "token-3eb1bd");
}

static void test_faults_name_the_line_and_never_the_token(void **state)
{
	static const char *const cases[][2] = {
		{ "# nothing\n", "no token" },
		{ "\r\nsecret read", "line 2: no role" },
		{ "owner secret", "line 1: no role" },
		{ "read", "line 1: no token" },
		{ "read \"secret\"", "without quotes" },
		{ "ingest,read secret host", "cannot be tied" },
		{ "admin,read secret {env=\"a\"}", "cannot be tied" },
		{ "ingest secret {env=\"a\"}", "no selector" },
		{ ": read secret", "a name is" },
		{ "read shop secret env=\"a\"", "expected one of" },
		{ "read shop 0123456789abcdef0123456789abcdef", "a token seems" },
		{ "read secret env=a", "a value in quotes" },
		{ "read secret {env=\"a\"} {env=\"b\"}", "expected the end" },
		{ "read secret {}", "empty" },
		{ "read secret web {env=\"a\"", "a comma or }" },
		{ "read secret env=~\"(\"", "line 1" },
		{ "read secret comm=\"a\"", "comm does not say whose" },
		{ "read secret service=\"a\"", "service does not say whose" },
		{ "read secret service_name=\"a\"", "service_name does not say whose" },
		{ "read secret field_a=\"a\"", "field_a does not say whose" },
		{ "read secret namespce!=\"a\"", "add namespce!=\"\"" },
		{ "read secret web {unit!=\"a.service\"}", "add unit!=\"\"" },
		{ "read secret cgroup=~\"/k.*\",namespace!=\"a\"", "add namespace!=\"\"" },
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
		cmocka_unit_test(test_names_and_scopes),
		cmocka_unit_test(test_faults_name_the_line_and_never_the_token),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
