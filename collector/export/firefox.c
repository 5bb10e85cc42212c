/*
 * Exports samples in the Firefox Profiler's processed format. Its tables are objects of equally
 * long arrays, which are written only while the client reads them.
 */
#include <inttypes.h>

#include "collector/export/export.h"
#include "collector/query/events.h"
#include "collector/query/results/summary.h"
#include "collector/query/results/tracks.h"
#include "shared/json_writer.h"
#include "shared/units.h"

enum {
	/* The first in which threads share their tables. The profiler upgrades older versions. */
	FORMAT_VERSION = 60,
	GECKO_VERSION = 32,
};

#define INTERVAL_PHASE "1"

enum category {
	CATEGORY_OTHER,
	CATEGORY_USER,
	CATEGORY_KERNEL,
	CATEGORY_WAIT,
};

struct thread {
	const struct track *track;
	const struct firefox *profile;
};

struct firefox {
	struct tracks *tracks;
	GArray *functions;              /* locations, in the order in which the stacks have them */
	uint32_t *function_of_location; /* + 1 */
	GPtrArray *files;
	GHashTable *file_numbers; /* + 1 */
	int64_t start_ns;         /* a whole millisecond */
	enum quantity quantity;
	bool weighted, many_hosts;
	struct thread *threads; /* one for each track */
	GString *scratch;
};

static void release(void *context)
{
	struct firefox *profile = context;

	tracks_free(profile->tracks);
	g_array_unref(profile->functions);
	g_free(profile->function_of_location);
	g_ptr_array_unref(profile->files);
	g_hash_table_unref(profile->file_numbers);
	g_free(profile->threads);
	g_string_free(profile->scratch, true);
	g_free(profile);
}

static const struct location *function_at(const struct firefox *profile, size_t index)
{
	return location_at(profile->tracks->query->symbolizer,
			   g_array_index(profile->functions, uint32_t, index));
}

/* The format has no entry for the empty stack. */
static const struct named_stack *stack_at(const struct firefox *profile, size_t index)
{
	return &g_array_index(profile->tracks->stacks, struct named_stack, index + 1);
}

static const struct track_sample *sample_at(const struct thread *thread, size_t index)
{
	return &thread->track->samples[index];
}

static void write_milliseconds(JsonWriter *out, uint64_t ns)
{
	char digits[sizeof("18446744073709.551615")];

	g_snprintf(digits, sizeof(digits), "%" PRIu64 ".%06" PRIu64, ns / NS_PER_MS,
		   ns % NS_PER_MS);
	json_writer_literal(out, NULL, digits);
}

static void write_stack(JsonWriter *out, uint32_t stack)
{
	if (stack)
		json_writer_unsigned(out, NULL, stack - 1);
	else
		json_writer_literal(out, NULL, "null");
}

static void write_constant(JsonWriter *out, const void *literal, size_t index)
{
	json_writer_literal(out, NULL, literal);
}

static void write_index(JsonWriter *out, const void *context, size_t index)
{
	json_writer_unsigned(out, NULL, index);
}

/* The strings are the files' names, the functions', and then the reasons of waits if there are any.
 */
static size_t first_reason_string(const struct firefox *profile)
{
	return profile->files->len + profile->functions->len;
}

static const char *string_at(const struct firefox *profile, size_t index)
{
	if (index < profile->files->len)
		return g_ptr_array_index(profile->files, index);
	if (index >= first_reason_string(profile))
		return wait_reason_name(index - first_reason_string(profile));
	return location_symbol(function_at(profile, index - profile->files->len), profile->scratch);
}

static void write_name(JsonWriter *out, const void *profile, size_t index)
{
	json_writer_value(out, NULL, json_text(string_at(profile, index)));
}

static void write_library(JsonWriter *out, const void *context, size_t index)
{
	const struct firefox *profile = context;
	const char *name = g_ptr_array_index(profile->files, index);

	json_writer_value(out, NULL,
			  json_pack("{ss ss ss ss ss ss sn}", "name", name, "path", name,
				    "debugName", name, "debugPath", name, "breakpadId", "", "arch",
				    "", "codeId"));
}

static void write_function_name(JsonWriter *out, const void *context, size_t index)
{
	const struct firefox *profile = context;

	json_writer_unsigned(out, NULL, profile->files->len + index);
}

static void write_function_file(JsonWriter *out, const void *context, size_t index)
{
	const struct firefox *profile = context;
	const char *dso = function_at(profile, index)->dso;

	json_writer_unsigned(out, NULL,
			     GPOINTER_TO_UINT(g_hash_table_lookup(profile->file_numbers, dso)) - 1);
}

static void write_category(JsonWriter *out, const void *profile, size_t index)
{
	json_writer_unsigned(out, NULL,
			     function_at(profile, index)->in_kernel ? CATEGORY_KERNEL
								    : CATEGORY_USER);
}

static void write_stack_frame(JsonWriter *out, const void *context, size_t index)
{
	const struct firefox *profile = context;

	json_writer_unsigned(out, NULL,
			     profile->function_of_location[stack_at(profile, index)->location] - 1);
}

static void write_stack_parent(JsonWriter *out, const void *profile, size_t index)
{
	write_stack(out, stack_at(profile, index)->parent);
}

static void write_sample_stack(JsonWriter *out, const void *thread, size_t index)
{
	write_stack(out, sample_at(thread, index)->stack);
}

static uint64_t since_start(const struct thread *thread, int64_t time_ns)
{
	return (uint64_t)time_ns - (uint64_t)thread->profile->start_ns;
}

static void write_sample_time(JsonWriter *out, const void *thread, size_t index)
{
	write_milliseconds(out, since_start(thread, sample_at(thread, index)->time_ns));
}

static void write_sample_period(JsonWriter *out, const void *thread, size_t index)
{
	json_writer_unsigned(out, NULL, sample_at(thread, index)->period);
}

static void write_sample_duration(JsonWriter *out, const void *thread, size_t index)
{
	write_milliseconds(out, sample_at(thread, index)->period);
}

static const struct track_wait *wait_at(const struct thread *thread, size_t index)
{
	return &thread->track->waits[index];
}

static void write_wait_name(JsonWriter *out, const void *context, size_t index)
{
	const struct thread *thread = context;

	json_writer_unsigned(out, NULL,
			     first_reason_string(thread->profile) + wait_at(thread, index)->reason);
}

static void write_wait_start(JsonWriter *out, const void *thread, size_t index)
{
	write_milliseconds(out, since_start(thread, wait_at(thread, index)->start_ns));
}

static void write_wait_end(JsonWriter *out, const void *thread, size_t index)
{
	write_milliseconds(out, since_start(thread, wait_at(thread, index)->end_ns));
}

static void write_wait_category(JsonWriter *out, const void *thread, size_t index)
{
	json_writer_unsigned(out, NULL,
			     wait_at(thread, index)->idle ? CATEGORY_OTHER : CATEGORY_WAIT);
}

static json_t *milliseconds_json(uint64_t ns)
{
	return json_real((double)ns / NS_PER_MS);
}

static void describe_waker(json_t *data, const struct wait_details *details)
{
	g_autofree char *waker =
		details->waker_tid ? g_strdup_printf("%s (%u)", details->waker, details->waker_tid)
				   : g_strdup(details->waker);

	if (*waker)
		json_object_set_new(data, "waker", json_text(waker));
}

static void write_wait_data(JsonWriter *out, const void *context, size_t index)
{
	const struct thread *thread = context;
	const struct firefox *profile = thread->profile;
	const struct track_wait *wait = wait_at(thread, index);
	json_t *data = json_pack(
		"{ss so}", "type", wait->summed ? "ShortWaits" : "Wait", "length",
		milliseconds_json(wait->summed ? wait->period : wait->details.elapsed_ns));

	if (wait->summed)
		json_object_set_new(data, "count", json_count(wait->details.count));
	if (wait->goes_on)
		json_object_set_new(data, "ended", json_string("not yet"));
	describe_waker(data, &wait->details);
	if (wait->stack) {
		const struct location *function =
			location_at(profile->tracks->query->symbolizer, wait->function);

		json_object_update_new(
			data,
			json_pack("{so s{so so}}", "function",
				  json_text(location_symbol(function, profile->scratch)), "cause",
				  "time", milliseconds_json(since_start(thread, wait->start_ns)),
				  "stack", json_count(wait->stack - 1)));
	}
	json_writer_value(out, NULL, data);
}

struct column {
	const char *name;
	json_item_writer *write_item;
	const char *constant; /* of a column without write_item; NULL means null */
};

#define COLUMNS(...) ((const struct column[]){ __VA_ARGS__, { 0 } })

static void write_table(JsonWriter *out, const void *context, const char *name, size_t count,
			const struct column *columns)
{
	json_writer_begin_object(out, name, NULL);
	for (const struct column *column = columns; column->name; column++) {
		if (column->write_item)
			json_writer_lazy_array(out, column->name, count, column->write_item,
					       context);
		else
			json_writer_lazy_array(out, column->name, count, write_constant,
					       column->constant ?: "null");
	}
	json_writer_unsigned(out, "length", count);
	json_writer_end_object(out);
}

/* A frame is a function, and has the same index. */
static void write_shared_tables(JsonWriter *out, const struct firefox *profile)
{
	size_t files = profile->files->len;
	size_t functions = profile->functions->len;

	json_writer_lazy_array(out, "libs", files, write_library, profile);
	json_writer_begin_object(out, "shared", NULL);
	json_writer_lazy_array(out, "stringArray",
			       files + functions + (profile->tracks->waits->len ? REASON_COUNT : 0),
			       write_name, profile);
	write_table(out, profile, "stackTable", profile->tracks->stacks->len - 1,
		    COLUMNS({ "frame", write_stack_frame }, { "prefix", write_stack_parent }));
	write_table(out, profile, "frameTable", functions,
		    COLUMNS({ "func", write_index }, { "category", write_category },
			    { "subcategory", .constant = "0" }, { "address", .constant = "-1" },
			    { "inlineDepth", .constant = "0" },
			    { "innerWindowID", .constant = "0" }, { "nativeSymbol" }, { "line" },
			    { "column" }));
	write_table(out, profile, "funcTable", functions,
		    COLUMNS({ "name", write_function_name }, { "resource", write_function_file },
			    { "isJS", .constant = "false" },
			    { "relevantForJS", .constant = "false" }, { "source" },
			    { "lineNumber" }, { "columnNumber" }));
	write_table(out, profile, "resourceTable", files,
		    COLUMNS({ "name", write_index }, { "lib", write_index },
			    { "type", .constant = "1" }, { "host" }));
	write_table(out, profile, "nativeSymbols", 0,
		    COLUMNS({ "libIndex" }, { "address" }, { "name" }, { "functionSize" }));
	write_table(out, profile, "sources", 0, COLUMNS({ "uuid" }, { "filename" }));
	json_writer_end_object(out);
}

/* Hosts have pids in common, and the profiler tells processes and threads apart by nothing else. */
static json_t *qualified(const struct firefox *profile, const char *text, const struct track *track)
{
	g_autofree char *with_host = g_strdup_printf("%s@%s", text, track->host);

	return json_text(profile->many_hosts ? with_host : text);
}

static bool measures_cpu(const struct firefox *profile)
{
	return profile->quantity == QUANTITY_CPU_NS || profile->quantity == QUANTITY_CYCLES;
}

static void write_thread(JsonWriter *out, const struct firefox *profile,
			 const struct thread *thread, const struct track *first)
{
	const struct track *track = thread->track;
	bool in_ms = profile->weighted && quantity_is_time(profile->quantity);
	g_autofree char *pid = g_strdup_printf("%d", track->pid);
	g_autofree char *tid = g_strdup_printf("%d", track->tid);

	json_writer_begin_object(out, NULL,
				 json_pack("{so so so so sb ss si sn si sn s[]}", "name",
					   qualified(profile, track->comm, track), "processName",
					   qualified(profile, first->comm, track), "pid",
					   qualified(profile, pid, track), "tid",
					   profile->many_hosts ? qualified(profile, tid, track)
							       : json_integer(track->tid),
					   "isMainThread", track->pid == track->tid, "processType",
					   "default", "processStartupTime", 0,
					   "processShutdownTime", "registerTime", 0,
					   "unregisterTime", "pausedRanges"));
	if (track->wait_count)
		json_writer_literal(out, "showMarkersInTimeline", "true");
	write_table(out, thread, "markers", track->wait_count,
		    COLUMNS({ "data", write_wait_data }, { "name", write_wait_name },
			    { "startTime", write_wait_start }, { "endTime", write_wait_end },
			    { "phase", .constant = INTERVAL_PHASE },
			    { "category", write_wait_category }));
	json_writer_begin_object(out, "samples", NULL);
	json_writer_unsigned(out, "length", track->count);
	json_writer_value(out, "weightType",
			  json_string(in_ms                                 ? "tracing-ms"
				      : profile->quantity == QUANTITY_BYTES ? "bytes"
									    : "samples"));
	json_writer_lazy_array(out, "stack", track->count, write_sample_stack, thread);
	json_writer_lazy_array(out, "time", track->count, write_sample_time, thread);
	if (profile->weighted)
		json_writer_lazy_array(out, "weight", track->count,
				       in_ms ? write_sample_duration : write_sample_period, thread);
	else
		json_writer_literal(out, "weight", "null");
	/* Without it, a track would look busy while its thread sleeps. */
	if (measures_cpu(profile))
		json_writer_lazy_array(out, "threadCPUDelta", track->count, write_sample_period,
				       thread);
	json_writer_end_object(out);
	json_writer_end_object(out);
}

static void write_threads(JsonWriter *out, struct firefox *profile)
{
	const GArray *tracks = profile->tracks->tracks;
	const struct track *first = NULL; /* of the process */

	profile->threads = g_new(struct thread, tracks->len);
	json_writer_begin_array(out, "threads");
	for (unsigned i = 0; i < tracks->len; i++) {
		const struct track *track = &g_array_index(tracks, struct track, i);

		if (!first || first->pid != track->pid || first->host != track->host)
			first = track;
		profile->threads[i] = (struct thread){ track, profile };
		write_thread(out, profile, &profile->threads[i], first);
	}
	json_writer_end_array(out);
}

static double interval_ms(const struct firefox *profile)
{
	const struct query *query = profile->tracks->query;
	struct sum total = query_total(query).taken;

	if (!total.samples || !total.period)
		return 1;
	if (profile->quantity == QUANTITY_CPU_NS ||
	    (quantity_is_time(profile->quantity) && !profile->weighted))
		return (double)total.period / (double)total.samples / NS_PER_MS;

	const struct plan_event *event = plan_event_at(query->plan, query->event);
	return event->by_frequency && event->speed ? 1000.0 / (double)event->speed : 1;
}

static json_t *category_json(const char *name, const char *colour)
{
	return json_pack("{ss ss s[s]}", "name", name, "color", colour, "subcategories", "Other");
}

static json_t *field_json(const char *key, const char *label, const char *format)
{
	return json_pack("{ss ss ss}", "key", key, "label", label, "format", format);
}

/* Takes the two fields that only this type has. */
static json_t *schema_json(const char *type, const char *label, json_t *display, json_t *length,
			   json_t *other)
{
	return json_pack("{ss ss ss ss so s[oooo]}", "name", type, "chartLabel", label,
			 "tableLabel", label, "tooltipLabel", label, "display", display, "fields",
			 field_json("function", "Function", "string"),
			 field_json("waker", "Waker", "string"), length, other);
}

/* Short waits fill only a part of their marker, so the timeline does not show them as a block. */
static json_t *marker_schemas_json(void)
{
	return json_pack(
		"[oo]",
		schema_json("Wait", "{marker.name} in {marker.data.function}",
			    json_pack("[sss]", "marker-chart", "marker-table", "timeline-overview"),
			    field_json("length", "Whole wait", "duration"),
			    field_json("ended", "Ended", "string")),
		schema_json(
			"ShortWaits",
			"{marker.data.count} short waits ({marker.name}) in {marker.data.function}",
			json_pack("[ss]", "marker-chart", "marker-table"),
			field_json("length", "Time waited", "duration"),
			field_json("count", "Waits", "integer")));
}

static char *dropped_waits_text(const struct tracks *tracks)
{
	g_autofree char *length = format_duration(tracks->shortest_wait_ns);

	return g_strdup_printf(
		"there are over %d waits, so those under %s have no markers; select less time or fewer threads",
		TRACK_WAITS_MAX, length);
}

static json_t *meta_json(const struct firefox *profile)
{
	g_auto(GStrv) summary = summary_lines(profile->tracks->query);
	json_t *entries = json_array();

	for (char **line = summary; *line; line++) {
		g_auto(GStrv) halves = g_strsplit(*line, ": ", 2);
		json_array_append_new(entries, json_pack("{ss ss ss}", "label", halves[0], "format",
							 "string", "value", halves[1] ?: ""));
	}
	return json_pack("{si si ss ss sf sI si si sb sb sb sb so s[oooo] s{ss ss ss} s[{ss so}]}",
			 "preprocessedProfileVersion", FORMAT_VERSION, "version", GECKO_VERSION,
			 "product", "perfleet", "importedFrom", "perfleet", "interval",
			 interval_ms(profile), "startTime",
			 (json_int_t)(profile->start_ns / NS_PER_MS), "processType", 0, "stackwalk",
			 1, "symbolicated", true, "symbolicationNotSupported", true,
			 "usesOnlyOneStackType", true, "sourceCodeIsNotOnSearchfox", true,
			 "markerSchema", marker_schemas_json(), "categories",
			 category_json("Other", "grey"), category_json("User", "yellow"),
			 category_json("Kernel", "orange"), category_json("Wait", "blue"),
			 "sampleUnits", "time", "ms", "eventDelay", "ms", "threadCPUDelta",
			 profile->quantity == QUANTITY_CYCLES ? "variable CPU cycles" : "ns",
			 "extra", "label", "Selection", "entries", entries);
}

static void number_functions(struct firefox *profile)
{
	const Symbolizer *symbolizer = profile->tracks->query->symbolizer;

	profile->function_of_location = g_new0(uint32_t, symbolizer_count(symbolizer));
	for (size_t i = 0; i + 1 < profile->tracks->stacks->len; i++) {
		uint32_t location = stack_at(profile, i)->location;
		char *dso = (char *)location_at(symbolizer, location)->dso;

		if (profile->function_of_location[location])
			continue;
		profile->function_of_location[location] =
			g_array_append_val(profile->functions, location)->len;
		if (!g_hash_table_contains(profile->file_numbers, dso)) {
			g_ptr_array_add(profile->files, dso);
			g_hash_table_insert(profile->file_numbers, dso,
					    GUINT_TO_POINTER(profile->files->len));
		}
	}
}

static void measure_samples(struct firefox *profile)
{
	const GArray *tracks = profile->tracks->tracks;
	const GArray *samples = profile->tracks->samples;
	const struct track_sample *all = &g_array_index(samples, struct track_sample, 0);

	if (tracks->len == 0)
		return;
	profile->start_ns = INT64_MAX;
	for (unsigned i = 0; i < samples->len; i++) {
		profile->start_ns = MIN(profile->start_ns, all[i].time_ns);
		profile->weighted |= all[i].period != all[0].period;
	}
	for (unsigned i = 0; i < tracks->len; i++) {
		const struct track *track = &g_array_index(tracks, struct track, i);

		if (track->wait_count)
			profile->start_ns = MIN(profile->start_ns, track->waits[0].start_ns);
	}
	profile->start_ns -= (profile->start_ns % NS_PER_MS + NS_PER_MS) % NS_PER_MS;
	profile->many_hosts = g_array_index(tracks, struct track, 0).host !=
			      g_array_index(tracks, struct track, tracks->len - 1).host;
}

struct error *export_firefox(struct query *query, struct export_result *result)
{
	struct tracks *tracks = NULL;

	TRY(tracks_make(query, LOCATION_DSO | LOCATION_SYMBOL, &tracks));

	struct firefox *profile = g_new(struct firefox, 1);
	*profile = (struct firefox){
		.tracks = tracks,
		.functions = g_array_new(false, false, sizeof(uint32_t)),
		.files = g_ptr_array_new(),
		.file_numbers = g_hash_table_new(g_str_hash, g_str_equal),
		.quantity = query_quantity(query),
		.weighted = query->selection->weight != NULL,
		.scratch = g_string_new(NULL),
	};
	number_functions(profile);
	measure_samples(profile);

	JsonWriter *out = json_writer_new(profile, release);
	json_writer_begin_object(out, NULL, NULL);
	json_writer_value(out, "meta", meta_json(profile));
	write_shared_tables(out, profile);
	write_threads(out, profile);
	json_writer_end_object(out);
	result->warnings = query_warnings(query);
	if (tracks->shortest_wait_ns)
		g_ptr_array_add(result->warnings, dropped_waits_text(tracks));
	result->stream = json_writer_to_stream(out, "firefox.json");
	return NULL;
}
