#include "client/lanes.h"

#include <inttypes.h>
#include <sys/ioctl.h>

#include "shared/printable.h"
#include "shared/units.h"

enum {
	USUAL_WIDTH = 120,
	COLUMNS_MIN = 20,
	COLUMNS_MAX = 200,
	SUMMARY_WIDTH = 34,
};

static const struct state {
	const char *name;
	char letter;
} states[] = {
	{ "running", '#' }, { "runqueue", 'R' }, { "throttled", 'T' }, { "lock", 'L' },
	{ "disk", 'D' },    { "network", 'N' },  { "pipe", 'P' },      { "timer", 'S' },
	{ "poll", 'E' },    { "child", 'C' },    { "memory", 'M' },    { "waiting for work", '.' },
	{ "other", 'O' },
};

enum {
	STATE_COUNT = G_N_ELEMENTS(states),
	STATE_IDLE = STATE_COUNT - 2,
};

struct drawing {
	unsigned columns;
	double column_ns;
	double times[COLUMNS_MAX][STATE_COUNT]; /* of the thread being drawn */
	bool drawn[STATE_COUNT];
};

static unsigned state_named(const char *name)
{
	unsigned state = 0;

	while (state < STATE_COUNT - 1 && !g_str_equal(states[state].name, name))
		state++;
	return state;
}

/* The key with the largest value, apart from except. */
static const char *largest_of(json_t *times, const char *except)
{
	const char *largest = NULL;
	const char *name;
	json_t *time;

	json_object_foreach(times, name, time) {
		if (name != except &&
		    (!largest || count_of(times, name) > count_of(times, largest)))
			largest = name;
	}
	return largest;
}

static uint64_t idle_share(json_t *span, const char *state)
{
	return count_of(json_object_get(span, "idle_shares"), state);
}

const char *span_main_state(json_t *span, uint64_t *time_ns)
{
	json_t *shares = json_object_get(span, "shares");
	const char *largest = NULL;
	const char *name;
	json_t *time;

	*time_ns = 0;
	json_object_foreach(shares, name, time) {
		uint64_t busy_ns = json_integer_value(time) - idle_share(span, name);

		largest = busy_ns > *time_ns ? name : largest;
		*time_ns = MAX(*time_ns, busy_ns);
	}
	if (largest)
		return largest;
	*time_ns = count_of(span, "length_ns");
	return largest_of(shares, NULL) ?: text_of(span, "state");
}

static void spread(struct drawing *drawing, json_t *span, unsigned state, uint64_t time_ns)
{
	double length_ns = MAX((double)count_of(span, "length_ns"), 1);
	double start = (double)count_of(span, "start_ns") / drawing->column_ns;
	double end = start + length_ns / drawing->column_ns;

	for (unsigned at = (unsigned)MIN(start, drawing->columns);
	     at < drawing->columns && at < end; at++)
		drawing->times[at][state] +=
			(MIN(end, at + 1) - MAX(start, at)) * (double)time_ns / length_ns;
}

static void add_span(struct drawing *drawing, json_t *span)
{
	json_t *shares = json_object_get(span, "shares");
	const char *name;
	json_t *time;

	json_object_foreach(shares, name, time) {
		spread(drawing, span, STATE_IDLE, idle_share(span, name));
		spread(drawing, span, state_named(name),
		       json_integer_value(time) - idle_share(span, name));
	}
	if (!shares)
		spread(drawing, span,
		       flag_of(json_object_get(span, "wait"), "idle")
			       ? STATE_IDLE
			       : state_named(text_of(span, "state")),
		       count_of(span, "length_ns"));
}

/* Each column shows the state with the most time in it. */
static void append_letters(GString *line, struct drawing *drawing, json_t *thread)
{
	size_t index;
	json_t *span;

	memset(drawing->times, 0, sizeof(drawing->times));
	json_array_foreach(json_object_get(thread, "spans"), index, span)
		add_span(drawing, span);
	for (unsigned at = 0; at < drawing->columns; at++) {
		const double *times = drawing->times[at];
		unsigned best = 0;

		for (unsigned state = 1; state < STATE_COUNT; state++)
			best = times[state] > times[best] ? state : best;

		bool is_known = times[best] > 1e-6;
		drawing->drawn[best] |= is_known;
		g_string_append_c(line, is_known ? states[best].letter : ' ');
	}
}

static void append_totals(GString *line, json_t *thread)
{
	json_t *totals = json_object_get(thread, "totals");
	const char *first = largest_of(totals, NULL);
	const char *names[] = { first, largest_of(totals, first) };

	for (size_t i = 0; i < G_N_ELEMENTS(names) && names[i]; i++) {
		g_autofree char *time = format_duration(count_of(totals, names[i]));

		g_string_append_printf(line, "%s %s %s", i ? "," : "", names[i], time);
	}
}

static char *label_of(json_t *thread, bool with_host)
{
	g_autofree char *label = g_strdup_printf(
		"%s%s%s (%" PRIu64 ")", with_host ? text_of(thread, "host") : "",
		with_host ? " " : "", text_of(thread, "comm"), count_of(thread, "tid"));

	return printable_text(label, -1, '?');
}

static unsigned columns_beside(size_t label_width)
{
	struct winsize size = { 0 };

	ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);

	int64_t left = (size.ws_col ?: USUAL_WIDTH) - (int64_t)label_width - SUMMARY_WIDTH - 3;
	return CLAMP(left / 10 * 10, COLUMNS_MIN, COLUMNS_MAX);
}

static void add_legend(struct output *out, const struct drawing *drawing)
{
	g_autoptr(GString) line = g_string_new(NULL);
	g_autofree char *column = format_duration((uint64_t)MIN(drawing->column_ns, 0x1p63));

	for (unsigned state = 0; state < STATE_COUNT; state++) {
		if (drawing->drawn[state])
			g_string_append_printf(line, "%c %s   ", states[state].letter,
					       states[state].name);
	}
	output_line(out, STYLE_DIM, "%s(a column is %s, and blank if not known)", line->str,
		    column);
}

void lanes_draw(struct output *out, json_t *answer, uint64_t length_ns)
{
	json_t *threads = json_object_get(answer, "threads");
	bool with_host = json_array_size(json_object_get(answer, "hosts")) > 1;
	g_autoptr(GPtrArray) labels = g_ptr_array_new_with_free_func(g_free);
	g_autofree struct drawing *drawing = g_new0(struct drawing, 1);
	size_t width = 0;
	size_t index;
	json_t *thread;

	json_array_foreach(threads, index, thread) {
		g_ptr_array_add(labels, label_of(thread, with_host));
		width = MAX(width, terminal_width_of(labels->pdata[index]));
	}
	drawing->columns = columns_beside(width);
	drawing->column_ns = (double)MAX(length_ns, 1) / drawing->columns;
	json_array_foreach(threads, index, thread) {
		g_autoptr(GString) line = g_string_new(labels->pdata[index]);

		g_string_append_printf(line, "%*s |", (int)(width - terminal_width_of(line->str)),
				       "");
		append_letters(line, drawing, thread);
		g_string_append_c(line, '|');
		append_totals(line, thread);
		output_line(out, flag_of(thread, "idle") ? STYLE_DIM : NULL, "%s", line->str);
	}
	add_legend(out, drawing);
}
