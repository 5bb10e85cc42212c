#include "shared/clock_exchange.h"

#include <inttypes.h>

#include "shared/units.h"

/* Exchanges younger than this are all of about the same worth. */
#define RECENT_NS (10 * NS_PER_SECOND)

/* Of the two neighbours that are closest for their age, the slower. Never the newest. */
static unsigned least_useful(const struct clock_history *history)
{
	const struct clock_exchange *all = history->exchanges;
	unsigned newest = history->count - 1;
	unsigned pair = 0;
	double closest = G_MAXDOUBLE;
	for (unsigned i = 0; i + 1 < newest; i++) {
		double age = (double)(all[newest].sent - all[i + 1].sent + RECENT_NS);
		double gap = (double)(all[i + 1].sent - all[i].sent) / age;
		if (gap < closest) {
			closest = gap;
			pair = i;
		}
	}
	bool first_is_slower =
		clock_exchange_delay(&all[pair]) >= clock_exchange_delay(&all[pair + 1]);
	return first_is_slower ? pair : pair + 1;
}

void clock_history_add(struct clock_history *history, const struct clock_exchange *exchange,
		       unsigned limit)
{
	/* A delay below zero means that the collector's clock stepped during the request. */
	if (exchange->answered < exchange->sent || clock_exchange_delay(exchange) < 0)
		return;
	struct clock_exchange *all = history->exchanges;
	unsigned at = history->count;
	while (at > 0 && all[at - 1].sent > exchange->sent)
		at--;
	if (at > 0 && all[at - 1].sent == exchange->sent)
		return;
	memmove(&all[at + 1], &all[at], (history->count - at) * sizeof(*all));
	all[at] = *exchange;
	history->count++;
	while (history->count > limit) {
		at = least_useful(history);
		history->count--;
		memmove(&all[at], &all[at + 1], (history->count - at) * sizeof(*all));
	}
}

char *clock_statement_format(const struct clock_statement *statement)
{
	GString *text = g_string_new("boot=");
	g_string_append(text, statement->boot_id);
	if (statement->running)
		g_string_append_printf(text, " now=%" PRId64 ",%" PRId64, statement->boot_ns,
				       statement->wall_ns);
	for (unsigned i = 0; i < statement->history.count; i++) {
		const struct clock_exchange *exchange = &statement->history.exchanges[i];
		g_string_append_printf(
			text, " exchange=%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64,
			exchange->sent, exchange->arrived, exchange->departed, exchange->answered);
	}
	return g_string_free(text, FALSE);
}

/* Exactly count times, with commas between them. */
static bool parse_times(const char *text, int64_t *times, unsigned count)
{
	g_auto(GStrv) parts = g_strsplit(text, ",", (int)count + 1);
	if (g_strv_length(parts) != count)
		return false;
	for (unsigned i = 0; i < count; i++) {
		if (!g_ascii_string_to_signed(g_strstrip(parts[i]), 10, 0, CLOCK_TIME_MAX,
					      &times[i], NULL))
			return false;
	}
	return true;
}

static bool parse_field(const char *key, const char *value, struct clock_statement *statement)
{
	int64_t times[4];
	if (g_str_equal(key, "boot"))
		return g_strlcpy(statement->boot_id, value, sizeof(statement->boot_id)) <=
		       BOOT_ID_MAX;
	if (g_str_equal(key, "now")) {
		if (!parse_times(value, times, 2))
			return false;
		statement->running = true;
		statement->boot_ns = times[0];
		statement->wall_ns = times[1];
	} else if (g_str_equal(key, "exchange")) {
		if (!parse_times(value, times, 4))
			return false;
		struct clock_exchange exchange = { times[0], times[1], times[2], times[3] };
		clock_history_add(&statement->history, &exchange, CLOCK_HISTORY_MAX);
	}
	return true;
}

struct error *clock_statement_parse(const char *text, struct clock_statement *statement)
{
	*statement = (struct clock_statement){ 0 };
	if (strlen(text) > CLOCK_STATEMENT_MAX_SIZE)
		return error_new(ERROR_LIMIT, "longer than %d bytes", CLOCK_STATEMENT_MAX_SIZE);
	if (!g_str_is_ascii(text))
		return error_new(ERROR_INVALID, "not ASCII");
	g_auto(GStrv) fields = g_strsplit_set(text, " \t\r\n", -1);
	for (char **field = fields; *field; field++) {
		char *equals = strchr(*field, '=');
		if (!equals)
			continue;
		*equals = '\0';
		if (!parse_field(*field, equals + 1, statement))
			return error_new(ERROR_INVALID, "bad value of '%s'", *field);
	}
	if (!statement->boot_id[0])
		return error_new(ERROR_INVALID, "no 'boot' field");
	return NULL;
}

char *clock_reply_format(int64_t arrived, int64_t departed)
{
	return g_strdup_printf("%" PRId64 ",%" PRId64, arrived, departed);
}

bool clock_reply_parse(const char *text, struct clock_exchange *exchange)
{
	int64_t times[2];
	if (!parse_times(text, times, 2))
		return false;
	exchange->arrived = times[0];
	exchange->departed = times[1];
	return true;
}
