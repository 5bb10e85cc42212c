/*
 * GET export/firefox.json: the Firefox Profiler's processed format, whose tables are objects of
 * equally long lists. The answer is laid out as text and lists in turn, and lists are written late.
 */
#include <inttypes.h>

#include "collector/export/quantity.h"
#include "collector/export/routes.h"
#include "collector/query/caveats.h"
#include "collector/query/report_text.h"
#include "collector/query/tracks.h"
#include "shared/units.h"

enum {
	/* The first in which threads share their tables. The profiler upgrades older versions. */
	FORMAT_VERSION = 60,
	GECKO_VERSION = 32,
	PIECE_SIZE = 256 << 10,
};

enum category {
	CATEGORY_OTHER,
	CATEGORY_USER,
	CATEGORY_KERNEL,
};

struct firefox;
struct part;
typedef void item_writer(struct firefox *profile, const struct part *part, size_t index);

struct part {
	char *text; /* before the list */
	size_t count;
	item_writer *item;
	const void *context;
};

struct firefox {
	struct tracks *tracks;
	GArray *functions;           /* places, in the order in which the stacks have them */
	uint32_t *function_of_place; /* + 1 */
	GPtrArray *files;
	GHashTable *file_numbers; /* + 1 */
	int64_t start_ns;         /* a whole millisecond */
	enum quantity quantity;
	bool weighted, many_hosts;

	GArray *parts;
	size_t next_part, next_item;
	GString *text, *scratch;
};

static void release(void *context)
{
	struct firefox *profile = context;

	for (unsigned i = 0; i < profile->parts->len; i++)
		g_free(g_array_index(profile->parts, struct part, i).text);
	g_array_unref(profile->parts);
	tracks_free(profile->tracks);
	g_array_unref(profile->functions);
	g_free(profile->function_of_place);
	g_ptr_array_unref(profile->files);
	g_hash_table_unref(profile->file_numbers);
	g_string_free(profile->text, true);
	g_string_free(profile->scratch, true);
	g_free(profile);
}

static const struct place *function_at(const struct firefox *profile, size_t index)
{
	return place_at(profile->tracks->query->places,
			g_array_index(profile->functions, uint32_t, index));
}

/* The format has no entry for the empty stack. */
static const struct track_stack *stack_at(const struct firefox *profile, size_t index)
{
	return &g_array_index(profile->tracks->stacks, struct track_stack, index + 1);
}

static const struct track_sample *sample_at(const struct part *part, size_t index)
{
	return &((const struct track *)part->context)->samples[index];
}

/* Takes value. */
static void add_json(GString *text, json_t *value)
{
	g_autofree char *dumped = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);

	g_string_append(text, dumped);
	json_decref(value);
}

/* Takes object, and leaves it open for more members. */
static void open_object(GString *text, json_t *object)
{
	add_json(text, object);
	text->str[text->len - 1] = ',';
}

static void add_number(struct firefox *profile, uint64_t number)
{
	char digits[sizeof("18446744073709551615")];

	g_string_append_len(profile->text, digits,
			    g_snprintf(digits, sizeof(digits), "%" PRIu64, number));
}

static void add_milliseconds(struct firefox *profile, uint64_t ns)
{
	char digits[sizeof("18446744073709.551615")];

	g_string_append_len(profile->text, digits,
			    g_snprintf(digits, sizeof(digits), "%" PRIu64 ".%06" PRIu64,
				       ns / NS_PER_MS, ns % NS_PER_MS));
}

static void add_stack(struct firefox *profile, uint32_t stack)
{
	if (stack)
		add_number(profile, stack - 1);
	else
		g_string_append(profile->text, "null");
}

static void put_constant(struct firefox *profile, const struct part *part, size_t index)
{
	g_string_append(profile->text, part->context);
}

static void put_index(struct firefox *profile, const struct part *part, size_t index)
{
	add_number(profile, index);
}

/* The strings are the files' names, and then the functions'. */
static void put_name(struct firefox *profile, const struct part *part, size_t index)
{
	size_t files = profile->files->len;

	add_json(profile->text,
		 json_text(index < files ? g_ptr_array_index(profile->files, index)
					 : place_symbol(function_at(profile, index - files),
							profile->scratch)));
}

static void put_library(struct firefox *profile, const struct part *part, size_t index)
{
	const char *name = g_ptr_array_index(profile->files, index);

	add_json(profile->text,
		 json_pack("{ss ss ss ss ss ss sn}", "name", name, "path", name, "debugName", name,
			   "debugPath", name, "breakpadId", "", "arch", "", "codeId"));
}

static void put_function_name(struct firefox *profile, const struct part *part, size_t index)
{
	add_number(profile, profile->files->len + index);
}

static void put_function_file(struct firefox *profile, const struct part *part, size_t index)
{
	const char *dso = function_at(profile, index)->dso;

	add_number(profile, GPOINTER_TO_UINT(g_hash_table_lookup(profile->file_numbers, dso)) - 1);
}

static void put_category(struct firefox *profile, const struct part *part, size_t index)
{
	add_number(profile,
		   function_at(profile, index)->in_kernel ? CATEGORY_KERNEL : CATEGORY_USER);
}

static void put_stack_frame(struct firefox *profile, const struct part *part, size_t index)
{
	add_number(profile, profile->function_of_place[stack_at(profile, index)->place] - 1);
}

static void put_stack_parent(struct firefox *profile, const struct part *part, size_t index)
{
	add_stack(profile, stack_at(profile, index)->parent);
}

static void put_sample_stack(struct firefox *profile, const struct part *part, size_t index)
{
	add_stack(profile, sample_at(part, index)->stack);
}

static void put_sample_time(struct firefox *profile, const struct part *part, size_t index)
{
	add_milliseconds(profile,
			 (uint64_t)sample_at(part, index)->time_ns - (uint64_t)profile->start_ns);
}

static void put_sample_period(struct firefox *profile, const struct part *part, size_t index)
{
	add_number(profile, sample_at(part, index)->period);
}

static void put_sample_duration(struct firefox *profile, const struct part *part, size_t index)
{
	add_milliseconds(profile, sample_at(part, index)->period);
}

/* Ends a part with the text so far. */
static void lay_part(struct firefox *profile, size_t count, item_writer *item, const void *context)
{
	struct part part = { g_strdup(profile->text->str), count, item, context };

	g_array_append_val(profile->parts, part);
	g_string_truncate(profile->text, 0);
}

static void lay_list(struct firefox *profile, const char *name, size_t count, item_writer *item,
		     const void *context)
{
	g_string_append_printf(profile->text, "\"%s\":[", name);
	lay_part(profile, count, item, context);
	g_string_append(profile->text, "],");
}

struct column {
	const char *name;
	item_writer *item;
	const void *context;
};

static void lay_table(struct firefox *profile, const char *name, size_t count,
		      const struct column *columns)
{
	g_string_append_printf(profile->text, "\"%s\":{", name);
	for (; columns->name; columns++)
		lay_list(profile, columns->name, count, columns->item ?: put_constant,
			 columns->context ?: "null");
	g_string_append_printf(profile->text, "\"length\":%zu},", count);
}
#define COLUMNS(...) ((const struct column[]){ __VA_ARGS__, { 0 } })

static void close_with(struct firefox *profile, const char *text)
{
	if (g_str_has_suffix(profile->text->str, ","))
		g_string_truncate(profile->text, profile->text->len - 1);
	g_string_append(profile->text, text);
}

/* A frame is a function, and has the same index. */
static void lay_shared_tables(struct firefox *profile)
{
	size_t files = profile->files->len;
	size_t functions = profile->functions->len;

	lay_list(profile, "libs", files, put_library, NULL);
	g_string_append(profile->text, "\"shared\":{");
	lay_list(profile, "stringArray", files + functions, put_name, NULL);
	lay_table(profile, "stackTable", profile->tracks->stacks->len - 1,
		  COLUMNS({ "frame", put_stack_frame }, { "prefix", put_stack_parent }));
	lay_table(profile, "frameTable", functions,
		  COLUMNS({ "func", put_index }, { "category", put_category },
			  { "subcategory", .context = "0" }, { "address", .context = "-1" },
			  { "inlineDepth", .context = "0" }, { "innerWindowID", .context = "0" },
			  { "nativeSymbol" }, { "line" }, { "column" }));
	lay_table(profile, "funcTable", functions,
		  COLUMNS({ "name", put_function_name }, { "resource", put_function_file },
			  { "isJS", .context = "false" }, { "relevantForJS", .context = "false" },
			  { "source" }, { "lineNumber" }, { "columnNumber" }));
	lay_table(profile, "resourceTable", files,
		  COLUMNS({ "name", put_index }, { "lib", put_index }, { "type", .context = "1" },
			  { "host" }));
	lay_table(profile, "nativeSymbols", 0,
		  COLUMNS({ "libIndex" }, { "address" }, { "name" }, { "functionSize" }));
	lay_table(profile, "sources", 0, COLUMNS({ "uuid" }, { "filename" }));
	close_with(profile, "},");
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

static void lay_thread(struct firefox *profile, const struct track *track,
		       const struct track *first)
{
	bool in_ms = profile->weighted && quantity_is_time(profile->quantity);
	g_autofree char *pid = g_strdup_printf("%d", track->pid);
	g_autofree char *tid = g_strdup_printf("%d", track->tid);

	open_object(profile->text,
		    json_pack("{so so so so sb ss si sn si sn s[]}", "name",
			      qualified(profile, track->comm, track), "processName",
			      qualified(profile, first->comm, track), "pid",
			      qualified(profile, pid, track), "tid",
			      profile->many_hosts ? qualified(profile, tid, track)
						  : json_integer(track->tid),
			      "isMainThread", track->pid == track->tid, "processType", "default",
			      "processStartupTime", 0, "processShutdownTime", "registerTime", 0,
			      "unregisterTime", "pausedRanges"));
	lay_table(profile, "markers", 0,
		  COLUMNS({ "data" }, { "name" }, { "startTime" }, { "endTime" }, { "phase" },
			  { "category" }));
	g_string_append_printf(profile->text, "\"samples\":{\"length\":%zu,\"weightType\":\"%s\",",
			       track->count, in_ms ? "tracing-ms" : "samples");
	lay_list(profile, "stack", track->count, put_sample_stack, track);
	lay_list(profile, "time", track->count, put_sample_time, track);
	if (profile->weighted)
		lay_list(profile, "weight", track->count,
			 in_ms ? put_sample_duration : put_sample_period, track);
	else
		g_string_append(profile->text, "\"weight\":null,");
	/* Without it, a track would look busy while its thread sleeps. */
	if (measures_cpu(profile))
		lay_list(profile, "threadCPUDelta", track->count, put_sample_period, track);
	close_with(profile, "}},");
}

static void lay_threads(struct firefox *profile)
{
	const GArray *tracks = profile->tracks->tracks;
	const struct track *first = NULL; /* of the process */

	g_string_append(profile->text, "\"threads\":[");
	for (unsigned i = 0; i < tracks->len; i++) {
		const struct track *track = &g_array_index(tracks, struct track, i);

		if (!first || first->pid != track->pid || first->host != track->host)
			first = track;
		lay_thread(profile, track, first);
	}
	close_with(profile, "]}\n");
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

static json_t *meta_json(const struct firefox *profile)
{
	g_auto(GStrv) summary = report_summary_lines(profile->tracks->query);
	json_t *entries = json_array();

	for (char **line = summary; *line; line++) {
		g_auto(GStrv) halves = g_strsplit(*line, ": ", 2);
		json_array_append_new(entries, json_pack("{ss ss ss}", "label", halves[0], "format",
							 "string", "value", halves[1] ?: ""));
	}
	return json_pack("{si si ss ss sf sI si si sb sb sb sb s[] s[ooo] s{ss ss ss} s[{ss so}]}",
			 "preprocessedProfileVersion", FORMAT_VERSION, "version", GECKO_VERSION,
			 "product", "perfleet", "importedFrom", "perfleet", "interval",
			 interval_ms(profile), "startTime",
			 (json_int_t)(profile->start_ns / NS_PER_MS), "processType", 0, "stackwalk",
			 1, "symbolicated", true, "symbolicationNotSupported", true,
			 "usesOnlyOneStackType", true, "sourceCodeIsNotOnSearchfox", true,
			 "markerSchema", "categories", category_json("Other", "grey"),
			 category_json("User", "yellow"), category_json("Kernel", "orange"),
			 "sampleUnits", "time", "ms", "eventDelay", "ms", "threadCPUDelta",
			 profile->quantity == QUANTITY_CYCLES ? "variable CPU cycles" : "ns",
			 "extra", "label", "Selection", "entries", entries);
}

static void number_functions(struct firefox *profile)
{
	const Places *places = profile->tracks->query->places;

	profile->function_of_place = g_new0(uint32_t, places_count(places));
	for (size_t i = 0; i + 1 < profile->tracks->stacks->len; i++) {
		uint32_t place = stack_at(profile, i)->place;
		char *dso = (char *)place_at(places, place)->dso;

		if (profile->function_of_place[place])
			continue;
		profile->function_of_place[place] =
			g_array_append_val(profile->functions, place)->len;
		if (!g_hash_table_contains(profile->file_numbers, dso)) {
			g_ptr_array_add(profile->files, dso);
			g_hash_table_insert(profile->file_numbers, dso,
					    GUINT_TO_POINTER(profile->files->len));
		}
	}
}

static void survey_samples(struct firefox *profile)
{
	const GArray *tracks = profile->tracks->tracks;
	const GArray *samples = profile->tracks->samples;
	const struct track_sample *all = &g_array_index(samples, struct track_sample, 0);

	if (samples->len == 0)
		return;
	profile->start_ns = INT64_MAX;
	for (unsigned i = 0; i < samples->len; i++) {
		profile->start_ns = MIN(profile->start_ns, all[i].time_ns);
		profile->weighted |= all[i].period != all[0].period;
	}
	profile->start_ns -= (profile->start_ns % NS_PER_MS + NS_PER_MS) % NS_PER_MS;
	profile->many_hosts = g_array_index(tracks, struct track, 0).host !=
			      g_array_index(tracks, struct track, tracks->len - 1).host;
}

static struct error *next_piece(void *context, GByteArray *out)
{
	struct firefox *profile = context;

	while (profile->next_part < profile->parts->len && profile->text->len < PIECE_SIZE) {
		const struct part *part =
			&g_array_index(profile->parts, struct part, profile->next_part);

		g_string_append(profile->text, profile->next_item ? "," : part->text);
		if (part->count)
			part->item(profile, part, profile->next_item);
		if (++profile->next_item >= part->count) {
			profile->next_item = 0;
			profile->next_part++;
		}
	}
	put_bytes(out, profile->text->str, profile->text->len);
	g_string_truncate(profile->text, 0);
	return NULL;
}

struct error *route_firefox(struct service *service, Request *request)
{
	struct query *query = NULL;
	struct tracks *tracks = NULL;

	TRY(query_from_request(service, request, &query));
	TRY(tracks_make(query, PLACE_DSO | PLACE_SYMBOL, &tracks));

	struct firefox *profile = g_new(struct firefox, 1);
	*profile = (struct firefox){
		.tracks = tracks,
		.functions = g_array_new(false, false, sizeof(uint32_t)),
		.files = g_ptr_array_new(),
		.file_numbers = g_hash_table_new(g_str_hash, g_str_equal),
		.quantity = quantity_of_event(query_event_name(query)),
		.parts = g_array_new(false, false, sizeof(struct part)),
		.text = g_string_new(NULL),
		.scratch = g_string_new(NULL),
	};
	number_functions(profile);
	survey_samples(profile);
	open_object(profile->text, json_pack("{so}", "meta", meta_json(profile)));
	lay_shared_tables(profile);
	lay_threads(profile);
	lay_part(profile, 0, NULL, NULL);
	caveats_add_to_headers(query, request);
	request_reply_stream(request, &(struct reply_stream){ "application/json", "firefox.json",
							      next_piece, release, profile });
	return NULL;
}
