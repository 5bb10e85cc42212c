#include "client/burst_report.h"

#include "client/report.h"
#include "client/text_lines.h"
#include "shared/bursts/burst.h"
#include "shared/files.h"
#include "shared/log.h"

#define DEFAULT_ROWS "20"
#define KEYS_OF_WAITS "comm,wait,symbol"

enum {
	/* Below the collector's limit of a regular expression, and escaped below that of a URL. */
	NAMES_MAX_SIZE = 4000,
};

static bool has_run(json_t *host)
{
	return *text_of(host, "started");
}

size_t burst_count_hosts_that_ran(json_t *burst)
{
	size_t index, count = 0;
	json_t *host;

	json_array_foreach(json_object_get(burst, "hosts"), index, host)
		count += has_run(host);
	return count;
}

/* A regular expression that takes exactly the hosts that ran or are about to, or the others. */
static GString *names_pattern(json_t *burst, bool that_ran)
{
	GString *pattern = g_string_new(NULL);
	size_t index;
	json_t *host;

	json_array_foreach(json_object_get(burst, "hosts"), index, host) {
		g_autofree char *name = g_regex_escape_string(text_of(host, "host"), -1);

		if ((has_run(host) || g_str_equal(text_of(host, "state"), "waiting")) == that_ran)
			g_string_append_printf(pattern, "%s%s", pattern->len ? "|" : "", name);
	}
	return pattern;
}

/* JSON's escapes are all among those of a selector. */
static void add_host_matcher(GString *uri, const char *relation, const GString *pattern)
{
	g_autoptr(json_t) string = json_text(pattern->str);
	g_autofree char *quoted = json_dumps(string, JSON_ENCODE_ANY);
	g_autofree char *matcher = g_strconcat("host", relation, quoted, NULL);

	uri_add_parameter(uri, "match", matcher);
}

/* The patterns of an order, as one matcher: a URL has room for few parameters. */
static GString *order_pattern(json_t *burst)
{
	GString *pattern = g_string_new(NULL);
	size_t index;
	json_t *glob;

	json_array_foreach(json_object_get(burst, "host"), index, glob) {
		g_auto(GStrv) parts = g_strsplit(json_string_value(glob) ?: "", "*", -1);

		g_string_append(pattern, index ? "|" : "");
		for (char **part = parts; *part; part++) {
			g_autofree char *text = g_regex_escape_string(*part, -1);

			g_string_append_printf(pattern, "%s%s", part == parts ? "" : ".*", text);
		}
	}
	return pattern;
}

/* Too many hosts to name are selected as they were ordered. False if that takes others too. */
static bool add_hosts(GString *uri, json_t *burst)
{
	g_autoptr(GString) ran = names_pattern(burst, true);
	g_autoptr(GString) others = names_pattern(burst, false);
	g_autoptr(GString) ordered = order_pattern(burst);

	if (ran->len && ran->len <= NAMES_MAX_SIZE && *text_of(burst, "end")) {
		add_host_matcher(uri, "=~", ran);
		return true;
	}
	if (ordered->len && ordered->len <= NAMES_MAX_SIZE)
		add_host_matcher(uri, "=~", ordered);
	if (*text_of(burst, "match"))
		uri_add_parameter(uri, "match", text_of(burst, "match"));
	if (ran->len && others->len && others->len <= NAMES_MAX_SIZE)
		add_host_matcher(uri, "!~", others);
	return ordered->len <= NAMES_MAX_SIZE && others->len <= NAMES_MAX_SIZE;
}

static bool add_selection(GString *uri, json_t *burst)
{
	uri_add_parameter(uri, "from", text_of(burst, "start"));
	if (*text_of(burst, "end"))
		uri_add_parameter(uri, "to", text_of(burst, "end"));
	return add_hosts(uri, burst);
}

char *burst_link(const Connection *connection, json_t *burst)
{
	g_autoptr(GString) query = g_string_new(NULL);

	uri_add_parameter(query, "burst", text_of(burst, "id"));
	add_selection(query, burst);
	g_string_replace(query, "%3A", ":", 0);
	return g_strconcat(connection_address(connection), "/", query->str, NULL);
}

static bool orders_waits(json_t *burst)
{
	g_autofree char *groups = json_dumps(json_object_get(burst, "groups"), 0);

	return groups && strstr(groups, BURST_OFFCPU_EVENT);
}

static struct error *print_report(const struct flags *flags, Connection *connection, json_t *burst,
				  const char *event)
{
	g_autoptr(GString) uri =
		flags_make_uri(flags, "report", (const char *const[]){ "host", "match", NULL });
	bool of_waits = g_str_has_prefix(event, BURST_OFFCPU_EVENT);

	add_selection(uri, burst);
	uri_add_parameter(uri, "event", event);
	if (!flags_parameter(flags, "limit"))
		uri_add_parameter(uri, "limit", DEFAULT_ROWS);
	if (of_waits)
		uri_add_parameter(uri, "idle", "0");
	if (of_waits && !flags_parameter(flags, "by"))
		uri_add_parameter(uri, "by", KEYS_OF_WAITS);
	return report_print(flags, connection, uri, report_line_style);
}

struct error *burst_print_reports(const struct flags *flags, Connection *connection, json_t *burst)
{
	g_autoptr(GString) uri = g_string_new("stats?names=0");
	g_autoptr(json_t) stats = NULL;
	size_t index, printed = 0;
	json_t *event;

	if (!add_selection(uri, burst))
		log_warning("the hosts are too many to name, so the report also has some that did "
			    "not run the burst");
	TRY(connection_ask(connection, "GET", uri->str, "events", &stats));
	json_array_foreach(json_object_get(stats, "events"), index, event) {
		const char *name = text_of(event, "unique_name");

		if (g_str_has_prefix(name, BURST_OFFCPU_EVENT) ? !orders_waits(burst)
							       : !count_of(event, "samples"))
			continue;
		if (printed++)
			TRY(fd_write_all(STDOUT_FILENO, (struct span){ (const uint8_t *)"\n", 1 },
					 "standard output"));
		TRY(print_report(flags, connection, burst, name));
	}
	if (!printed)
		log_info("the hosts took no samples in the burst's time");
	return NULL;
}
