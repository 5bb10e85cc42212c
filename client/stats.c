/* `perfleet stats` prints how good the samples are: loss, cut stacks, runtimes and names. */
#include <inttypes.h>

#include "client/commands.h"
#include "client/text_lines.h"

static double percent_of(json_t *object, const char *key)
{
	return 100 * json_number_value(json_object_get(object, key));
}

static void add_event(struct output *out, json_t *event)
{
	uint64_t lost = count_of(event, "lost_events") + count_of(event, "lost_samples") +
			count_of(event, "dropped_samples");

	output_line(out, lost ? STYLE_YELLOW : NULL,
		    "%s: %" PRIu64 " samples, %" PRIu64 " lost, %.1f%% of the stacks cut",
		    text_of(event, "unique_name"), count_of(event, "samples"), lost,
		    percent_of(event, "cut_share"));
}

static char *method_text(json_t *stacks)
{
	const char *method = text_of(stacks, "method");

	if (g_str_equal(method, "kernel"))
		return g_strdup("walked in the kernel");
	if (g_str_equal(method, "copies"))
		return g_strdup_printf("unwound from copies of %" PRIu64 " KiB",
				       count_of(stacks, "copy_bytes") >> 10);
	return g_strdup(g_str_equal(method, "frame_pointers") ? "by frame pointers" : method);
}

static void add_stacks(struct output *out, json_t *stacks)
{
	g_autofree char *method = method_text(stacks);
	size_t index;
	json_t *runtime;

	output_line(out, NULL, "  stacks: %s", method);
	if (*text_of(stacks, "missing"))
		output_line(out, STYLE_YELLOW,
			    "  no BPF, so no managed frames, and deep stacks are cut: %s",
			    text_of(stacks, "missing"));
	json_array_foreach(json_object_get(stacks, "runtimes"), index, runtime) {
		const char *problem = text_of(runtime, "problem");

		output_line(out, *problem ? STYLE_YELLOW : NULL, "  runtime: %s %s in %s%s%s",
			    text_of(runtime, "name"), text_of(runtime, "version"),
			    text_of(runtime, "path"), *problem ? ": " : "", problem);
	}
}

static void add_host(struct output *out, json_t *host)
{
	json_t *stacks = json_object_get(host, "stacks");
	size_t index;
	json_t *file;

	g_string_append_c(out->text, '\n');
	output_line(out, STYLE_BOLD, "%s", text_of(host, "name"));
	if (stacks)
		add_stacks(out, stacks);
	output_line(out, NULL, "  frames without a name: %.1f%%",
		    percent_of(host, "unnamed_share"));
	json_array_foreach(json_object_get(host, "unnamed_files"), index, file)
		output_line(out, NULL, "    %" PRIu64 " in %s: %s", count_of(file, "frames"),
			    text_of(file, "dso"), text_of(file, "advice"));
}

static void add_answer(struct output *out, json_t *answer)
{
	size_t index;
	json_t *item;

	if (!json_array_size(json_object_get(answer, "events")))
		output_line(out, NULL, "The selection has no recordings.");
	json_array_foreach(json_object_get(answer, "events"), index, item)
		add_event(out, item);
	output_warnings(out, answer);
	json_array_foreach(json_object_get(answer, "hosts"), index, item)
		add_host(out, item);
}

struct error *command_stats(const struct flags *flags, Connection *connection)
{
	g_autoptr(GString) uri = flags_make_uri(flags, "stats", NULL);
	g_autoptr(GString) body = g_string_new(NULL);
	g_autoptr(GString) text = g_string_new(NULL);

	TRY(connection_get_whole(connection, uri->str, NULL, body));

	g_autoptr(json_t) answer = json_loadb(body->str, body->len, 0, NULL);
	if (!json_is_array(json_object_get(answer, "events")))
		return error_new(ERROR_INVALID, "%s: not the answer of a perfleet collector",
				 connection_address(connection));

	struct output out = { text, terminal_uses_colour(flags->colour) };
	if (flags->format == FORMAT_JSON)
		terminal_append_json(text, answer);
	else
		add_answer(&out, answer);
	return output_print(&out);
}
