#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "shared/units.h"

#define S NS_PER_SECOND
#define NOW (1769868300 * S) /* 2026-01-31T14:05:00Z */

struct example {
	const char *text;
	int64_t value;
};

static void assert_parsed(struct error *err, struct example example, const int64_t *value)
{
	if (err)
		fail_msg("%s", err->message);
	else if (*value != example.value)
		fail_msg("'%s' gave %" G_GINT64_FORMAT, example.text, *value);
}

static void assert_refused(struct error *err, const char *text, const char *cause)
{
	if (!err || err->code != ERROR_USAGE || !strstr(err->message, text) ||
	    !strstr(err->message, cause))
		fail_msg("'%s' gave: %s", text, err ? err->message : "no error");
	error_free(err);
}

static void counts_stay_in_range(void **state)
{
	uint64_t count;
	assert_null(parse_count(" 010\r\n", 1, 10, &count));
	assert_int_equal(count, 10);
	assert_null(parse_count("18446744073709551615", 0, UINT64_MAX, &count));
	assert_int_equal(count, UINT64_MAX);
	const char *bad[] = { "", "0", "11", "-1", "1.5", "1x", "1 2", "18446744073709551617" };
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_refused(parse_count(bad[i], 1, 10, &count), bad[i], "from 1 to 10");
	assert_refused(parse_count("0", 1, UINT64_MAX, &count), "0", "1 or more");
}

static void booleans_have_several_spellings(void **state)
{
	bool value = false;
	assert_null(parse_bool(" Yes ", &value));
	assert_true(value);
	assert_null(parse_bool("OFF", &value));
	assert_false(value);
	assert_refused(parse_bool("maybe", &value), "maybe", "true");
}

static void sizes_are_powers_of_1024(void **state)
{
	const struct example good[] = {
		{ "0", 0 },          { "4096", 4096 },           { "64K", 65536 },
		{ " 64 kb", 65536 }, { ".5Mi", 512 << 10 },      { "1.5 GiB", 3 << 29 },
		{ "7 bytes", 7 },    { "2T", INT64_C(2) << 40 },
	};
	uint64_t bytes;
	for (size_t i = 0; i < G_N_ELEMENTS(good); i++)
		assert_parsed(parse_size(good[i].text, &bytes), good[i], (int64_t *)&bytes);
	const char *bad[] = { "", "K", "-1", "1,5G", "1G1", "1X", "1e3", "1.2.3", "1k|kb" };
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_refused(parse_size(bad[i], &bytes), bad[i], "64K");
	assert_refused(parse_size("8192P", &bytes), "8192P", "too large");
	assert_refused(parse_size("18446744073709551617", &bytes), "617", "too large");
}

static void durations_are_exact(void **state)
{
	const struct example good[] = {
		{ "10", 10 * S },
		{ "0.1", S / 10 },
		{ "250MS", S / 4 },
		{ "1h30m", 5400 * S },
		{ "1 h 30 min", 5400 * S },
		{ "30d", S * 30 * 86400 },
		{ "1.5 days", S * 129600 },
		{ "3\u00b5s", 3000 },
		{ "1.000000001", S + 1 },
		{ "0.99999999999999999999999", S - 1 },
		{ "9223372036854775807ns", INT64_MAX },
	};
	int64_t ns;
	for (size_t i = 0; i < G_N_ELEMENTS(good); i++)
		assert_parsed(parse_duration(good[i].text, &ns), good[i], &ns);
	const char *bad[] = { "", "s", "-1s", "1h30", "1,5s", "1mo", "nan", "." };
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_refused(parse_duration(bad[i], &ns), bad[i], "250ms");
	assert_refused(parse_duration("200y200y", &ns), "200y", "too long");
}

static void times_have_several_spellings(void **state)
{
	const struct example good[] = {
		{ "2026-01-31T14:05:00Z", NOW },
		{ " 2026-01-31t14:05:00z\n", NOW },
		{ "2026-01-31 14:05 UTC", NOW },
		{ "2026-01-31T16:05:00+02:00", NOW },
		{ "2026-01-31T16:05:00 02:00", NOW },
		{ "2026-01-31 16:05:00 +0200", NOW },
		{ "2026-01-31 16:05:00+02", NOW },
		{ "2026-01-31T08:35:00-05:30", NOW },
		{ "2026-01-31T14:05:00.123456789Z", NOW + 123456789 },
		{ "2026-01-31T14:05:00,5+00:00", NOW + S / 2 },
		{ "2026-01-31", NOW - 50700 * S },
		{ "1969-12-31T23:59:59.75Z", -S / 4 },
		{ "1769868300.000000001", NOW + 1 },
		{ "0", 0 },
		{ "NOW", NOW },
		{ "now-15m", NOW - 900 * S },
		{ "now - 1h30m", NOW - 5400 * S },
		{ "now+1s", NOW + S },
		{ "now 1s", NOW + S },
	};
	int64_t ns;
	for (size_t i = 0; i < G_N_ELEMENTS(good); i++)
		assert_parsed(parse_time(good[i].text, NOW, &ns), good[i], &ns);
}

static void bad_times_name_the_cause(void **state)
{
	const char *bad[][2] = {
		{ "2026-01-31T14:05:00", "without a zone" },
		{ "2026-01-31 14:05", "without a zone" },
		{ "2026-02-30", "no such date" },
		{ "2026-31-01T00:00:00Z", "no such date" },
		{ "2026-01-31T25:00:00Z", "no such date" },
		{ "2026-01-31T14:05:00+99:00", "no such date" },
		{ "9999-01-01", "2262" },
		{ "1769868300000", "milliseconds" },
		{ "01/02/2026", "now-15m" },
		{ "now15m", "now-15m" },
		{ "now-", "now-15m" },
		{ "", "now-15m" },
	};
	int64_t ns;
	for (size_t i = 0; i < G_N_ELEMENTS(bad); i++)
		assert_refused(parse_time(bad[i][0], NOW, &ns), bad[i][0], bad[i][1]);
}

static void formatted_times_parse_back(void **state)
{
	g_autofree char *known = format_time(NOW + 5);
	assert_string_equal(known, "2026-01-31T14:05:00.000000005Z");

	g_autoptr(GRand) random = g_rand_new_with_seed(1);
	for (int i = 0; i < 2000; i++) {
		uint64_t high = g_rand_int(random);
		int64_t time = (int64_t)(high << 32 | g_rand_int(random));
		if (i < 2)
			time = i ? INT64_MAX : INT64_MIN;
		g_autofree char *text = format_time(time);
		int64_t ns;
		assert_parsed(parse_time(text, 0, &ns), (struct example){ text, time }, &ns);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(counts_stay_in_range),
		cmocka_unit_test(booleans_have_several_spellings),
		cmocka_unit_test(sizes_are_powers_of_1024),
		cmocka_unit_test(durations_are_exact),
		cmocka_unit_test(times_have_several_spellings),
		cmocka_unit_test(bad_times_name_the_cause),
		cmocka_unit_test(formatted_times_parse_back),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
