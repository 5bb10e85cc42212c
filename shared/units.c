#include "shared/units.h"

#include <inttypes.h>
#include <string.h>
#include <time.h>

#define MAX_FRACTION_SCALE UINT64_C(1000000000000000000)

/* Wide enough that no sum or product below overflows before its range is checked. */
typedef __int128 wide;

struct unit {
	const char *names; /* each between two bars */
	uint64_t scale;
};

static const struct unit size_units[] = {
	{ "||b|byte|bytes|", 1 },
	{ "|k|kb|ki|kib|", UINT64_C(1) << 10 },
	{ "|m|mb|mi|mib|", UINT64_C(1) << 20 },
	{ "|g|gb|gi|gib|", UINT64_C(1) << 30 },
	{ "|t|tb|ti|tib|", UINT64_C(1) << 40 },
	{ "|p|pb|pi|pib|", UINT64_C(1) << 50 },
	{ NULL, 0 },
};

static const struct unit duration_units[] = {
	{ "|ns|", 1 },
	{ "|us|\u00b5s|\u03bcs|", 1000 },
	{ "|ms|msec|", NS_PER_MS },
	{ "|s|sec|secs|second|seconds|", NS_PER_SECOND },
	{ "|m|min|mins|minute|minutes|", NS_PER_MINUTE },
	{ "|h|hr|hrs|hour|hours|", NS_PER_HOUR },
	{ "|d|day|days|", NS_PER_DAY },
	{ "|w|week|weeks|", 7 * NS_PER_DAY },
	{ "|y|year|years|", 365 * NS_PER_DAY },
	{ NULL, 0 },
};

/* whole + fraction / fraction_scale */
struct decimal {
	uint64_t whole;
	uint64_t fraction;
	uint64_t fraction_scale;
};

static char *normalize(const char *text)
{
	return g_strstrip(g_ascii_strdown(text, -1));
}

static const char *skip_spaces(const char *at)
{
	return at + strspn(at, " \t");
}

/* A whole part too large for 64 bits saturates, and so fails every caller's range check. */
static bool take_decimal(const char **text, struct decimal *number)
{
	const char *at = *text;
	if (!g_ascii_isdigit(at[*at == '.']))
		return false;
	*number = (struct decimal){ .fraction_scale = 1 };
	for (; g_ascii_isdigit(*at); at++)
		number->whole = MIN((wide)number->whole * 10 + (*at - '0'), (wide)UINT64_MAX);
	if (*at == '.') {
		for (at++; g_ascii_isdigit(*at); at++) {
			if (number->fraction_scale == MAX_FRACTION_SCALE)
				continue;
			number->fraction = number->fraction * 10 + (*at - '0');
			number->fraction_scale *= 10;
		}
	}
	*text = at;
	return true;
}

static wide decimal_times(struct decimal number, uint64_t scale)
{
	return (wide)number.whole * scale + (wide)number.fraction * scale / number.fraction_scale;
}

/* Takes a number, its unit and the spaces after them. */
static bool take_quantity(const char **text, const struct unit *units, wide *value)
{
	struct decimal number;
	if (!take_decimal(text, &number))
		return false;
	const char *name = skip_spaces(*text);
	size_t length = strcspn(name, "0123456789. \t|");
	g_autofree char *key = g_strdup_printf("|%.*s|", (int)length, name);
	for (; units->names; units++) {
		if (strstr(units->names, key)) {
			*value = decimal_times(number, units->scale);
			*text = skip_spaces(name + length);
			return true;
		}
	}
	return false;
}

struct error *parse_count(const char *text, uint64_t min, uint64_t max, uint64_t *count)
{
	g_autofree char *clean = normalize(text);
	if (g_ascii_string_to_unsigned(clean + (*clean == '+'), 10, min, max, count, NULL))
		return NULL;
	if (max >= INT64_MAX && strlen(clean) < strlen("9223372036854775807"))
		return error_new(ERROR_USAGE, "'%s' is not a whole number of %" PRIu64 " or more",
				 text, min);
	return error_new(ERROR_USAGE, "'%s' is not a whole number from %" PRIu64 " to %" PRIu64,
			 text, min, max);
}

struct error *parse_bool(const char *text, bool *value)
{
	static const char *const yes[] = { "true", "yes", "on", "1", NULL };
	static const char *const no[] = { "false", "no", "off", "0", NULL };
	g_autofree char *clean = normalize(text);
	if (!g_strv_contains(yes, clean) && !g_strv_contains(no, clean))
		return error_new(ERROR_USAGE, "'%s' is neither true nor false", text);
	*value = g_strv_contains(yes, clean);
	return NULL;
}

struct error *parse_size(const char *text, uint64_t *bytes)
{
	g_autofree char *clean = normalize(text);
	const char *at = clean;
	wide value;
	if (!take_quantity(&at, size_units, &value) || *at)
		return error_new(ERROR_USAGE, "'%s' is not a size such as 4096, 64K or 1.5G", text);
	if (value > INT64_MAX)
		return error_new(ERROR_USAGE, "the size '%s' is too large: stay below 8192P", text);
	*bytes = value;
	return NULL;
}

static bool read_seconds(const char *text, wide *ns)
{
	struct decimal number;
	if (!take_decimal(&text, &number) || *text)
		return false;
	*ns = decimal_times(number, NS_PER_SECOND);
	return true;
}

static bool read_duration(const char *text, wide *ns)
{
	if (read_seconds(text, ns))
		return true;
	*ns = 0;
	do {
		wide part;
		if (!take_quantity(&text, duration_units, &part))
			return false;
		*ns = MIN(*ns + part, (wide)UINT64_MAX);
	} while (*text);
	return true;
}

struct error *parse_duration(const char *text, int64_t *ns)
{
	g_autofree char *clean = normalize(text);
	wide value;
	if (!read_duration(clean, &value))
		return error_new(ERROR_USAGE,
				 "'%s' is not a duration such as 10, 0.5, 250ms, 1h30m or 30d",
				 text);
	if (value > INT64_MAX)
		return error_new(ERROR_USAGE, "the duration '%s' is too long: stay below 292y",
				 text);
	*ns = (int64_t)value;
	return NULL;
}

/* What follows "now": nothing, or a signed duration. */
static bool read_relative(const char *text, wide *offset_ns)
{
	*offset_ns = 0;
	if (!*text)
		return true;
	const char *at = skip_spaces(text);
	bool back = *at == '-';
	if (back || *at == '+')
		at = skip_spaces(at + 1);
	else if (at == text)
		return false;
	if (!read_duration(at, offset_ns))
		return false;
	if (back)
		*offset_ns = -*offset_ns;
	return true;
}

enum calendar_part {
	DATE = 1,
	HOUR_MINUTE,
	SECOND,
	FRACTION,
	ZONE
};

static const GRegex *calendar_pattern(void)
{
	static GRegex *pattern;
	if (g_once_init_enter(&pattern))
		g_once_init_leave(
			&pattern,
			g_regex_new("^(\\d{4}-\\d\\d-\\d\\d)"
				    "(?:(?:t| +)(\\d\\d:\\d\\d)(?::(\\d\\d)(?:[.,](\\d+))?)?"
				    " *?(z|utc|gmt|[-+ ]\\d\\d(?::?\\d\\d)?)?)?$",
				    G_REGEX_RAW, 0, NULL));
	return pattern;
}

static char *part_or(const GMatchInfo *match, enum calendar_part part, const char *absent)
{
	g_autofree char *text = g_match_info_fetch(match, part);
	return g_strdup(text && *text ? text : absent);
}

/* GLib checks the calendar. It keeps only microseconds, so the fraction is added here. */
static struct error *read_calendar(const GMatchInfo *match, const char *text, wide *unix_ns)
{
	g_autofree char *date = part_or(match, DATE, NULL);
	g_autofree char *hour_minute = part_or(match, HOUR_MINUTE, NULL);
	g_autofree char *second = part_or(match, SECOND, "00");
	g_autofree char *digits = part_or(match, FRACTION, "0");
	g_autofree char *zone = part_or(match, ZONE, hour_minute ? NULL : "z");
	if (!zone)
		return error_new(
			ERROR_USAGE,
			"the time '%s' is ambiguous without a zone: add Z for UTC, or an offset such as +02:00",
			text);

	g_autofree char *iso =
		g_strdup_printf("%sT%s:%s%s", date, hour_minute ? hour_minute : "00:00", second,
				g_ascii_isalpha(*zone) ? "Z" : g_strdelimit(zone, " ", '+'));
	g_autoptr(GDateTime) moment = g_date_time_new_from_iso8601(iso, NULL);
	g_autofree char *fraction = g_strconcat(".", digits, NULL);
	if (!moment || !read_seconds(fraction, unix_ns))
		return error_new(
			ERROR_USAGE,
			"there is no such date or time as '%s': the order is 2026-01-31T14:05:00Z",
			text);
	*unix_ns += (wide)g_date_time_to_unix(moment) * NS_PER_SECOND;
	return NULL;
}

struct error *parse_time(const char *text, int64_t now_ns, int64_t *unix_ns)
{
	g_autofree char *clean = normalize(text);
	g_autoptr(GMatchInfo) match = NULL;
	const char *hint = "";
	wide value = 0;

	if (g_str_has_prefix(clean, "now") && read_relative(clean + strlen("now"), &value))
		value += now_ns;
	else if (read_seconds(clean, &value))
		hint = " (a number counts Unix seconds, not milliseconds or nanoseconds)";
	else if (g_regex_match(calendar_pattern(), clean, 0, &match))
		TRY(read_calendar(match, text, &value));
	else
		return error_new(
			ERROR_USAGE,
			"'%s' is not a time such as 2026-01-31T14:05:00Z, 1769868300.5, now or now-15m",
			text);

	if (value < INT64_MIN || value > INT64_MAX)
		return error_new(ERROR_USAGE, "the time '%s' is outside the years 1678 to 2262%s",
				 text, hint);
	*unix_ns = (int64_t)value;
	return NULL;
}

char *format_time(int64_t unix_ns)
{
	time_t seconds = unix_ns / NS_PER_SECOND;
	int64_t fraction = unix_ns % NS_PER_SECOND;
	if (fraction < 0) {
		seconds--;
		fraction += NS_PER_SECOND;
	}
	struct tm parts;
	char date[sizeof("2026-01-02T03:04:05")];
	strftime(date, sizeof(date), "%Y-%m-%dT%H:%M:%S", gmtime_r(&seconds, &parts));
	return g_strdup_printf("%s.%09" PRId64 "Z", date, fraction);
}

char *format_duration(uint64_t ns)
{
	static const char *const units[] = { "ns", "us", "ms", "s" };
	double value = (double)ns;
	size_t unit = 0;

	for (; value >= 999.5 && unit + 1 < G_N_ELEMENTS(units); unit++)
		value /= 1000;

	int decimals = unit ? (value < 9.995) + (value < 99.95) : 0;
	return g_strdup_printf("%.*f%s", decimals, value, units[unit]);
}
