#include "agent/delivery/clock_sync.h"

#include "agent/host/host_clock.h"
#include "shared/units.h"

/* Probes come often at first, while the drift is unknown. */
#define FIRST_INTERVAL_NS (250 * NS_PER_MS)
#define LONGEST_INTERVAL_NS (64 * NS_PER_SECOND)

/*
 * A burst ends early with an exchange this quick, or when it has taken this long. One slow exchange
 * does not end it: that may be a passing stall, whose error would stay in the chunks for good.
 */
#define QUICK_DELAY_NS (NS_PER_MS / 4)
#define LONGEST_BURST_NS (250 * NS_PER_MS)

enum {
	BURST_PROBES = 6,
	UNTIMED_PROBES = 3,
	/* Every upload repeats these, as any may be the first that is stored for its host. */
	STATED_EXCHANGES = 6,
};

struct clock_sync {
	Spool *spool;
	struct clock_statement own;
	bool saved;
	int64_t next_probe, interval;
};

static bool load_saved(Spool *spool, const char *boot_id, struct clock_statement *statement)
{
	g_autofree char *name = spool_file_name(SPOOL_CLOCK, boot_id);
	g_autoptr(GBytes) content = NULL;
	g_autoptr(Error) err = spool_read(spool, name, &content);
	if (err)
		return false;
	g_autofree char *text =
		g_strndup(g_bytes_get_data(content, NULL), g_bytes_get_size(content));
	err = clock_statement_parse(text, statement);
	return !err && g_str_equal(statement->boot_id, boot_id);
}

struct error *clock_sync_new(Spool *spool, ClockSync **sync)
{
	g_autofree char *boot_id = NULL;
	TRY(host_boot_id(&boot_id));
	ClockSync *made = g_new(ClockSync, 1);
	*made = (ClockSync){ .spool = spool, .interval = FIRST_INTERVAL_NS };
	if (!load_saved(spool, boot_id, &made->own)) {
		made->own = (struct clock_statement){ 0 };
		g_strlcpy(made->own.boot_id, boot_id, sizeof(made->own.boot_id));
	}
	*sync = made;
	return NULL;
}

void clock_sync_free(ClockSync *sync)
{
	g_free(sync);
}

void clock_sync_add_reply(ClockSync *sync, const struct reply *reply)
{
	if (reply->timed)
		clock_history_add(&sync->own.history, &reply->exchange, STATED_EXCHANGES);
}

/* Whether an upload would meet the same answer. Otherwise a proxy may just not pass the probe. */
static bool also_fails_uploads(const struct reply *reply)
{
	return reply->status == 401 || reply->status == 403 || reply->status == 429 ||
	       (reply->status >= 500 && reply->status != 501);
}

static struct error *probe_burst(ClockSync *sync, Client *client)
{
	static const struct call probe = { .method = "GET", .path = "clock" };
	int64_t deadline = host_clock_boot() + LONGEST_BURST_NS;
	int untimed = 0;
	for (int timed = 0; timed < BURST_PROBES && untimed < UNTIMED_PROBES;) {
		g_auto(Reply) reply = { 0 };
		g_autoptr(Error) err = client_call(client, &probe, &reply);
		if (!err && also_fails_uploads(&reply))
			err = client_reject(client, &reply);
		if (err)
			return timed ? NULL : g_steal_pointer(&err);
		if (!reply.timed) {
			untimed++;
			continue;
		}
		timed++;
		clock_sync_add_reply(sync, &reply);
		if (clock_exchange_delay(&reply.exchange) < QUICK_DELAY_NS ||
		    (timed > 1 && reply.exchange.answered > deadline))
			break;
	}
	return NULL;
}

struct error *clock_sync_probe(ClockSync *sync, Client *client)
{
	if (host_clock_boot() < sync->next_probe)
		return NULL;
	TRY(probe_burst(sync, client));
	sync->next_probe = host_clock_boot() + sync->interval;
	sync->interval = MIN(2 * sync->interval, LONGEST_INTERVAL_NS);
	return NULL;
}

char *clock_sync_statement(ClockSync *sync, const struct envelope *envelope)
{
	if (envelope->imported)
		return NULL;
	struct clock_statement statement = sync->own;
	if (g_str_equal(envelope->boot_id, statement.boot_id)) {
		struct clock_anchor now = host_clock_anchor();
		statement.running = now.wall_ns >= 0 && now.wall_ns <= CLOCK_TIME_MAX;
		statement.boot_ns = (int64_t)now.boot_ns;
		statement.wall_ns = now.wall_ns;
	} else if (!load_saved(sync->spool, envelope->boot_id, &statement)) {
		return NULL;
	}
	return clock_statement_format(&statement);
}

void clock_sync_lose_contact(ClockSync *sync)
{
	sync->next_probe = 0;
	if (sync->saved || sync->own.history.count == 0)
		return;
	g_autofree char *text = clock_statement_format(&sync->own);
	struct payload content = payload_of_span((struct span){ (uint8_t *)text, strlen(text) });
	g_autoptr(Error) err =
		spool_add_file(sync->spool, SPOOL_CLOCK, sync->own.boot_id, &content);
	sync->saved = !err;
}

void clock_sync_forget_saved(ClockSync *sync)
{
	for (char *name; (name = spool_next(sync->spool, SPOOL_CLOCK, true)); g_free(name))
		spool_remove(sync->spool, name);
	sync->saved = false;
}
