/* `perfleet threads` draws each thread's states, and lists its longest waits and who ended them. */
#include <inttypes.h>

#include "client/commands.h"
#include "client/lanes.h"
#include "shared/units.h"

#define DEFAULT_LIMIT "20"
#define DEFAULT_LONGEST "3"

enum {
	WAKERS_MAX = 10,   /* that are looked up, each with a request */
	MINOR_SHARE = 100, /* a wait this much shorter than its thread's first is not listed */
	HOSTS_NAMED_MAX = 5,
};

struct listing {
	struct output out;
	const struct flags *flags;
	Connection *connection;
	json_t *answer;
	bool spans_days;
	unsigned wakers_left;
};

static int64_t time_of(json_t *object, const char *key)
{
	int64_t time_ns = 0;

	error_free(parse_time(text_of(object, key), 0, &time_ns));
	return time_ns;
}

/* To the millisecond, without the zone. */
static char *short_time(const char *time, bool with_date)
{
	size_t date = strlen("2026-01-02T");

	if (strlen(time) < date)
		return g_strdup(time);
	return g_strndup(with_date ? time : time + date,
			 (with_date ? date : 0) + strlen("14:05:00.000"));
}

static void add_heading(struct listing *listing)
{
	json_t *answer = listing->answer;
	json_t *hosts = json_object_get(answer, "hosts");
	g_autofree char *from = short_time(text_of(answer, "from"), true);
	g_autofree char *to = short_time(text_of(answer, "to"), listing->spans_days);
	bool one_host = json_array_size(hosts) == 1;

	output_line(&listing->out, STYLE_BOLD,
		    "%zu of %" PRIu64 " threads (%" PRIu64 " idle)%s%s, from %s to %s UTC",
		    json_array_size(json_object_get(answer, "threads")),
		    count_of(answer, "thread_count"), count_of(answer, "idle_count"),
		    one_host ? " on " : "",
		    one_host ? text_of(json_array_get(hosts, 0), "name") : "", from, to);
}

static void add_hosts_without_waits(struct output *out, json_t *answer)
{
	g_autoptr(GString) names = g_string_new(NULL);
	size_t count = 0;
	size_t index;
	json_t *host;

	json_array_foreach(json_object_get(answer, "hosts"), index, host) {
		if (!flag_of(host, "records_waits") && ++count <= HOSTS_NAMED_MAX)
			g_string_append_printf(names, "%s%s", names->len ? ", " : "",
					       text_of(host, "name"));
	}
	if (count > HOSTS_NAMED_MAX)
		g_string_append_printf(names, " and %zu more", count - HOSTS_NAMED_MAX);
	if (count)
		output_line(out, STYLE_YELLOW,
			    "No waits are recorded on %s, so only CPU samples show. Run the agent "
			    "with --trace-offcpu.",
			    names->str);
}

static void add_loss(struct output *out, json_t *loss)
{
	uint64_t lost = count_of(loss, "lost_events") + count_of(loss, "lost_samples") +
			count_of(loss, "dropped_samples");

	if (lost || count_of(loss, "missing_chunks"))
		output_line(out, STYLE_YELLOW,
			    "Waits may be missing: %" PRIu64 " samples were lost, and %" PRIu64
			    " chunks have not arrived.",
			    lost, count_of(loss, "missing_chunks"));
}

static void add_stack(struct listing *listing, json_t *answer, uint64_t stack)
{
	json_t *stacks = json_object_get(answer, "stacks");

	for (uint64_t callee = UINT64_MAX; stack && stack < callee;) {
		json_t *entry = json_array_get(stacks, stack);
		json_t *frame = json_array_get(json_object_get(answer, "frames"),
					       json_integer_value(json_array_get(entry, 1)));

		output_line(&listing->out, STYLE_DIM, "        %s (%s)", text_of(frame, "name"),
			    text_of(frame, "dso"));
		callee = stack;
		stack = json_integer_value(json_array_get(entry, 0));
	}
}

static char *activity_of(json_t *span, uint64_t *time_ns)
{
	const char *function = text_of(span, "function");

	return g_strconcat(span_main_state(span, time_ns), *function ? " in " : "", function, NULL);
}

/* A span of the state and function in which the thread spent the most time, or NULL. */
static json_t *main_activity(json_t *thread, uint64_t *most_ns)
{
	g_autoptr(json_t) times = json_object();
	json_t *best = NULL;
	size_t index;
	json_t *span;

	*most_ns = 0;
	json_array_foreach(json_object_get(thread, "spans"), index, span) {
		uint64_t time_ns = 0;
		g_autofree char *activity = activity_of(span, &time_ns);

		time_ns += count_of(times, activity);
		json_object_set_new(times, activity, json_count(time_ns));
		if (time_ns > *most_ns) {
			*most_ns = time_ns;
			best = span;
		}
	}
	return best;
}

static GString *waker_uri(const struct flags *flags, const char *host, json_t *wait)
{
	json_t *waker = json_object_get(wait, "waker");
	GString *uri = g_string_new("threads?longest=0");
	g_autofree char *to = format_time(
		(int64_t)((uint64_t)time_of(wait, "start") + count_of(wait, "length_ns")));
	g_autofree char *match = g_strdup_printf("pid=\"%" PRIu64 "\",tid=\"%" PRIu64 "\"",
						 count_of(waker, "pid"), count_of(waker, "tid"));

	uri_add_parameter(uri, "host", host);
	uri_add_parameter(uri, "from", text_of(wait, "start"));
	uri_add_parameter(uri, "to", to);
	uri_add_parameter(uri, "match", match);
	uri_add_parameter(uri, "inline", flags_parameter(flags, "inline") ?: "");
	uri_add_parameter(uri, "interpreter", flags_parameter(flags, "interpreter") ?: "");
	return uri;
}

/* Says what the waker did during the wait, if it was recorded. */
static struct error *add_waker(struct listing *listing, const char *host, json_t *wait)
{
	g_autoptr(GString) uri = waker_uri(listing->flags, host, wait);
	g_autoptr(json_t) answer = NULL;
	size_t index;
	json_t *thread;

	listing->wakers_left--;
	TRY(connection_ask(listing->connection, "GET", uri->str, "threads", &answer));
	json_array_foreach(json_object_get(answer, "threads"), index, thread) {
		uint64_t time_ns = 0;
		json_t *span = main_activity(thread, &time_ns);
		if (!span || !g_str_equal(text_of(thread, "host"), host))
			continue;

		g_autofree char *time = format_duration(time_ns);
		g_autofree char *activity = activity_of(span, &time_ns);
		output_line(&listing->out, NULL, "      meanwhile %s (%" PRIu64 "): %s for %s",
			    text_of(thread, "comm"), count_of(thread, "tid"), activity, time);
		if (flags_parameter(listing->flags, "stacks"))
			add_stack(listing, answer, count_of(span, "stack"));
	}
	return NULL;
}

static void add_wait(struct listing *listing, json_t *span)
{
	json_t *wait = json_object_get(span, "wait");
	json_t *waker = json_object_get(wait, "waker");
	uint64_t unused = 0;
	g_autofree char *start = short_time(text_of(wait, "start"), listing->spans_days);
	g_autofree char *length = format_duration(count_of(wait, "length_ns"));
	g_autofree char *activity = activity_of(span, &unused);
	g_autoptr(GString) notes = g_string_new(flag_of(wait, "idle") ? ", for work" : "");

	if (flag_of(wait, "goes_on"))
		g_string_append(notes, ", goes on");
	if (json_is_object(waker))
		g_string_append_printf(notes, ", woken by %s", text_of(waker, "comm"));
	if (count_of(waker, "tid"))
		g_string_append_printf(notes, " (%" PRIu64 ")", count_of(waker, "tid"));
	output_line(&listing->out, flag_of(wait, "idle") ? STYLE_DIM : NULL, "  %s %7s  %s%s",
		    start, length, activity, notes->str);
	if (flags_parameter(listing->flags, "stacks"))
		add_stack(listing, listing->answer, count_of(span, "stack"));
}

static uint64_t weight_of(json_t *wait)
{
	return count_of(wait, "length_ns") / (flag_of(wait, "idle") ? MINOR_SHARE : 1);
}

static bool is_minor(json_t *wait, json_t *first)
{
	return (flag_of(wait, "idle") && flag_of(first, "idle")) ||
	       weight_of(wait) < weight_of(first) / MINOR_SHARE;
}

static struct error *add_longest(struct listing *listing, json_t *thread)
{
	json_t *longest = json_object_get(thread, "longest");
	json_t *first = json_object_get(json_array_get(longest, 0), "wait");
	size_t index;
	json_t *span;

	if (!first)
		return NULL;
	g_string_append_c(listing->out.text, '\n');
	output_line(&listing->out, STYLE_BOLD, "%s (%" PRIu64 ") of process %" PRIu64 " on %s",
		    text_of(thread, "comm"), count_of(thread, "tid"), count_of(thread, "pid"),
		    text_of(thread, "host"));
	json_array_foreach(longest, index, span) {
		json_t *wait = json_object_get(span, "wait");

		if (index && !flags_parameter(listing->flags, "longest") && is_minor(wait, first))
			continue;
		add_wait(listing, span);
		if (!index && listing->wakers_left &&
		    count_of(json_object_get(wait, "waker"), "tid"))
			TRY(add_waker(listing, text_of(thread, "host"), wait));
	}
	return NULL;
}

static struct error *add_answer(struct listing *listing)
{
	json_t *answer = listing->answer;
	json_t *threads = json_object_get(answer, "threads");
	size_t index;
	json_t *thread;

	listing->spans_days =
		strncmp(text_of(answer, "from"), text_of(answer, "to"), strlen("2026-01-02")) != 0;
	if (json_array_size(threads))
		add_heading(listing);
	else
		output_line(&listing->out, NULL, "The selection has no waits and no CPU samples.");
	add_hosts_without_waits(&listing->out, answer);
	add_loss(&listing->out, json_object_get(answer, "loss"));
	output_warnings(&listing->out, answer);
	if (!json_array_size(threads))
		return NULL;
	g_string_append_c(listing->out.text, '\n');
	lanes_draw(&listing->out, answer,
		   (uint64_t)time_of(answer, "to") - (uint64_t)time_of(answer, "from"));
	json_array_foreach(threads, index, thread)
		TRY(add_longest(listing, thread));
	return NULL;
}

struct error *command_threads(const struct flags *flags, Connection *connection)
{
	g_autoptr(GString) uri =
		flags_make_uri(flags, "threads", (const char *const[]){ "stacks", NULL });
	g_autoptr(GString) text = g_string_new(NULL);
	g_autoptr(json_t) answer = NULL;

	if (!flags_parameter(flags, "limit"))
		uri_add_parameter(uri, "limit", DEFAULT_LIMIT);
	if (!flags_parameter(flags, "longest"))
		uri_add_parameter(uri, "longest", DEFAULT_LONGEST);
	TRY(connection_ask(connection, "GET", uri->str, "threads", &answer));

	struct listing listing = { { text, terminal_uses_colour(flags->colour) },
				   flags,
				   connection,
				   answer,
				   .wakers_left = WAKERS_MAX };
	if (flags->format == FORMAT_JSON)
		terminal_append_json(text, answer);
	else
		TRY(add_answer(&listing));
	return output_print(&listing.out);
}
