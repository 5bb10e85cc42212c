/* `perfleet burst` orders a burst, follows it to its end, and prints what it has recorded. */
#include <time.h>

#include "client/burst_progress.h"
#include "client/burst_report.h"
#include "client/burst_spec.h"
#include "client/burst_text.h"
#include "client/commands.h"
#include "client/interrupt.h"
#include "client/text_lines.h"
#include "shared/log.h"

#define POLL_MIN_NS (250 * NS_PER_MS)
#define POLL_NS_PER_HOST (NS_PER_MS / 2) /* each answer lists them all */

struct follower {
	const struct flags *flags;
	Connection *connection;
	const char *uri;
	json_t *burst; /* the latest answer */
	BurstProgress *progress;
	bool has_cancelled;
	int64_t failing_since_us; /* or 0 */
};

static struct error *ask(struct follower *follower, const char *method)
{
	g_autoptr(json_t) answer = NULL;

	TRY(connection_ask(follower->connection, method, follower->uri, "counts", &answer));
	json_decref(follower->burst);
	follower->burst = g_steal_pointer(&answer);
	return NULL;
}

/* A signal ends the pause. */
static void pause_between_polls(json_t *burst)
{
	int64_t hosts = (int64_t)json_array_size(json_object_get(burst, "hosts"));
	int64_t ns = POLL_MIN_NS + hosts * POLL_NS_PER_HOST;

	nanosleep(&(struct timespec){ ns / NS_PER_SECOND, ns % NS_PER_SECOND }, NULL);
}

/* The burst goes on while a collector restarts, so the client asks again until --timeout. */
static struct error *refresh(struct follower *follower)
{
	g_autoptr(Error) err = ask(follower, "GET");
	int64_t now_us = g_get_monotonic_time(), timeout_ns = follower->flags->timeout_ns;

	if (!err) {
		follower->failing_since_us = 0;
		return NULL;
	}
	if (err->code != ERROR_UNAVAILABLE || follower->has_cancelled ||
	    (follower->failing_since_us && timeout_ns &&
	     now_us - follower->failing_since_us > timeout_ns / 1000))
		return g_steal_pointer(&err);
	if (!follower->failing_since_us) {
		follower->failing_since_us = now_us;
		burst_progress_wipe(follower->progress);
		log_warning("%s; trying again", err->message);
	}
	return NULL;
}

/* It prints only afterwards: Ctrl-C may also have ended the reader of a pipe. */
static struct error *cancel_for_signal(struct follower *follower)
{
	follower->has_cancelled = true;
	TRY(error_wrap(ask(follower, "DELETE"), "it could not be cancelled"));
	burst_progress_wipe(follower->progress);
	log_info("cancelled; waiting for the last samples (Ctrl-C again to leave)");
	return NULL;
}

static bool is_standing(json_t *burst)
{
	return !*text_of(burst, "end");
}

/* A standing rule is followed only until each host has answered. */
static bool needs_following(json_t *burst)
{
	if (burst_count(burst, ORDER_WAITING))
		return true;
	if (is_standing(burst))
		return false;
	return burst_count(burst, ORDER_RUNNING) ||
	       (burst_count_hosts_that_ran(burst) &&
		g_str_equal(text_of(burst, "state"), "running"));
}

static struct error *follow(struct follower *follower)
{
	for (;;) {
		if (interrupted() && !follower->has_cancelled)
			TRY(cancel_for_signal(follower));
		if (!follower->failing_since_us)
			burst_progress_show(follower->progress, follower->burst);
		if (!needs_following(follower->burst))
			return NULL;
		pause_between_polls(follower->burst);
		if (!interrupted() || follower->has_cancelled)
			TRY(refresh(follower));
	}
}

static struct error *end_standing_rule(json_t *burst)
{
	log_info("the rule stands, also for hosts that match later, until: perfleet cancel %s",
		 text_of(burst, "id"));
	if (json_array_size(json_object_get(burst, "hosts")) && !burst_count_hosts_that_ran(burst))
		return error_new(ERROR_FAILED, "no host runs the rule");
	return NULL;
}

static struct error *end_burst(struct follower *follower)
{
	if (!burst_count_hosts_that_ran(follower->burst)) {
		/* Or else a host that comes later would start a burst that nobody waits for. */
		if (g_str_equal(text_of(follower->burst, "state"), "running"))
			log_as_warning(ask(follower, "DELETE"));
		return error_new(ERROR_FAILED, "no host ran the burst");
	}
	if (!follower->has_cancelled && *text_of(follower->burst, "cancelled_at")) {
		g_autofree char *who = burst_actor_text(follower->burst, "cancelled");

		log_warning("the burst was cancelled by %s", who);
	}

	g_autofree char *link = burst_link(follower->connection, follower->burst);
	struct error *err =
		burst_print_reports(follower->flags, follower->connection, follower->burst);
	log_info("on the page: %s", link);
	return err;
}

static void announce(json_t *burst)
{
	g_autofree char *groups = burst_groups_text(json_object_get(burst, "groups"));
	g_autofree char *length = burst_length_text(burst);
	size_t hosts = json_array_size(json_object_get(burst, "hosts"));

	log_info("burst %s on %zu host%s: %s; %s", text_of(burst, "id"), hosts,
		 hosts == 1 ? "" : "s", groups, length);
}

static struct error *print_id(json_t *burst)
{
	g_autoptr(GString) text = g_string_new(NULL);
	struct output out = { text };

	output_line(&out, NULL, "%s", text_of(burst, "id"));
	return output_print(&out);
}

static struct error *see_through(const struct flags *flags, Connection *connection, json_t *ordered)
{
	g_auto(BurstProgress) progress = burst_progress_start();
	g_autofree char *uri = g_strconcat("bursts/", text_of(ordered, "id"), NULL);
	struct follower follower = { flags, connection, uri, json_incref(ordered), &progress };
	struct error *err = error_wrap(follow(&follower), "burst %s", text_of(ordered, "id"));

	burst_progress_wipe(&progress);
	if (!err)
		err = is_standing(follower.burst) ? end_standing_rule(follower.burst)
						  : end_burst(&follower);
	json_decref(follower.burst);
	return err;
}

struct error *command_burst(const struct flags *flags, Connection *connection)
{
	g_autoptr(BurstSpec) spec = NULL;
	g_autoptr(json_t) ordered = NULL;

	TRY(burst_spec_from_flags(flags, &spec));

	/* An order that is on its way must be answered, or there is no id to cancel. */
	interrupt_defer();
	connection_outlast_interrupt(connection);

	g_autoptr(json_t) body = burst_spec_to_json(spec);
	TRY(connection_post(connection, "bursts", body, "id", &ordered));
	TRY(burst_id_check(text_of(ordered, "id")));
	announce(ordered);
	if (flags->burst.detach || flags->burst.standing)
		TRY(print_id(ordered));
	return flags->burst.detach && !interrupted() ? NULL
						     : see_through(flags, connection, ordered);
}
