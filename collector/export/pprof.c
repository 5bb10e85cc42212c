/*
 * Writes a pprof profile. Concatenated protocol buffers read as one, so each string, function,
 * location and sample is written as a profile of its own when the walk over the tree first meets
 * it.
 */
#include "collector/export/export.h"
#include "collector/export/pprof.pb-c.h"
#include "collector/query/events.h"
#include "collector/query/results/call_tree.h"
#include "collector/query/results/report.h"
#include "collector/query/results/summary.h"
#include "shared/gzip.h"

enum {
	PIECE_SIZE = 512 << 10,
	LOCATION_MEMORY = 128,
};

struct function_key {
	uint32_t name, file, start_line;
};

/* A pprof location is one machine frame: a chain of ours, from the compiled function inwards. */
struct location_key {
	uint32_t outer;     /* the id of the chain without its innermost link, or 0 */
	uint32_t innermost; /* see location_at() */
};

/* A node on the path to the current one. */
struct path_entry {
	uint32_t location;
	bool inlined; /* its location replaces the one before it */
};

typedef struct pprof {
	struct call_tree *tree;
	char **keys;
	size_t next;
	bool ended;
	Gzip *gzip;
	GByteArray *plain;
	GString *scratch;

	GHashTable *strings; /* their indices */
	struct interner mappings, functions, locations;
	GByteArray *location_written;
	GArray *path, *stack;
	Pprof__Label labels[GROUP_KEYS_MAX];
	Pprof__Label *label_list[GROUP_KEYS_MAX];
	size_t label_count;
} PprofWriter;

#define PROFILE(...)                                                                               \
	(&(Pprof__Profile){ PROTOBUF_C_MESSAGE_INIT(&pprof__profile__descriptor), __VA_ARGS__ })
#define MESSAGE(name) PROTOBUF_C_MESSAGE_INIT(&pprof__##name##__descriptor)

static void release(void *context)
{
	struct pprof *pprof = context;

	call_tree_free(pprof->tree);
	g_strfreev(pprof->keys);
	gzip_free(pprof->gzip);
	g_byte_array_unref(pprof->plain);
	g_string_free(pprof->scratch, true);
	g_hash_table_unref(pprof->strings);
	interner_clear(&pprof->mappings);
	interner_clear(&pprof->functions);
	interner_clear(&pprof->locations);
	g_byte_array_unref(pprof->location_written);
	g_array_unref(pprof->path);
	g_array_unref(pprof->stack);
	g_free(pprof);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PprofWriter, release)

static struct pprof *pprof_new(void)
{
	struct pprof *pprof = g_new(struct pprof, 1);

	*pprof = (struct pprof){
		.gzip = gzip_new(),
		.plain = g_byte_array_new(),
		.scratch = g_string_new(NULL),
		.strings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.mappings = interner_new(sizeof(uint32_t)),
		.functions = interner_new(sizeof(struct function_key)),
		.locations = interner_new(sizeof(struct location_key)),
		.location_written = g_byte_array_new(),
		.path = g_array_new(false, false, sizeof(struct path_entry)),
		.stack = g_array_new(false, false, sizeof(uint64_t)),
	};
	return pprof;
}

static void put_profile(struct pprof *pprof, const Pprof__Profile *part)
{
	pprof__profile__pack(part, put_space(pprof->plain, pprof__profile__get_packed_size(part)));
}

static uint32_t string_index(struct pprof *pprof, const char *text)
{
	void *index = NULL;

	if (!g_hash_table_lookup_extended(pprof->strings, text, NULL, &index)) {
		g_autofree char *valid = g_utf8_make_valid(text, -1);

		index = GUINT_TO_POINTER(g_hash_table_size(pprof->strings));
		g_hash_table_insert(pprof->strings, g_strdup(text), index);
		put_profile(pprof, PROFILE(.n_strings = 1, .strings = &valid));
	}
	return GPOINTER_TO_UINT(index);
}

static uint32_t mapping_id(struct pprof *pprof, const char *dso)
{
	uint32_t file = string_index(pprof, dso);
	uint32_t known = interner_count(&pprof->mappings);
	uint32_t id = interner_add(&pprof->mappings, &file) + 1;
	Pprof__Mapping *mapping =
		&(Pprof__Mapping){ MESSAGE(mapping), id, file, true, true, true, true };

	if (id > known)
		put_profile(pprof, PROFILE(.n_mappings = 1, .mappings = &mapping));
	return id;
}

static uint32_t function_id(struct pprof *pprof, const struct location *frame)
{
	struct function_key key = { .start_line = frame->start_line };

	key.name = string_index(pprof, location_symbol(frame, pprof->scratch));
	key.file = string_index(pprof, frame->file);

	uint32_t known = interner_count(&pprof->functions);
	uint32_t id = interner_add(&pprof->functions, &key) + 1;
	Pprof__Function *function =
		&(Pprof__Function){ MESSAGE(function), id, key.name, key.file, key.start_line };
	if (id > known)
		put_profile(pprof, PROFILE(.n_functions = 1, .functions = &function));
	return id;
}

static void put_location(struct pprof *pprof, uint32_t id)
{
	Pprof__Line lines[INLINE_DEPTH_MAX];
	Pprof__Line *list[INLINE_DEPTH_MAX];
	Pprof__Location *location = &(Pprof__Location){ MESSAGE(location), id, .lines = list };

	for (uint32_t at = id; at && location->n_lines < INLINE_DEPTH_MAX; location->n_lines++) {
		const struct location_key *key =
			interner_at(&pprof->locations, struct location_key, at - 1);
		const struct location *frame =
			location_at(pprof->tree->query->symbolizer, key->innermost);

		list[location->n_lines] = &lines[location->n_lines];
		lines[location->n_lines] =
			(Pprof__Line){ MESSAGE(line), function_id(pprof, frame), frame->line };
		location->mapping = mapping_id(pprof, frame->dso);
		at = key->outer;
	}
	put_profile(pprof, PROFILE(.n_locations = 1, .locations = &location));
}

static void put_sample(struct pprof *pprof, struct sum sum)
{
	int64_t values[] = { (int64_t)MIN(sum.samples, INT64_MAX),
			     (int64_t)MIN(sum.period, INT64_MAX) };
	bool covered = false;

	g_array_set_size(pprof->stack, 0);
	for (unsigned depth = pprof->path->len; depth > 0; depth--) {
		const struct path_entry *entry =
			&g_array_index(pprof->path, struct path_entry, depth - 1);
		uint64_t id = entry->location;

		if (!covered) {
			if (!pprof->location_written->data[id - 1])
				put_location(pprof, id);
			pprof->location_written->data[id - 1] = true;
			g_array_append_val(pprof->stack, id);
		}
		covered = entry->inlined;
	}

	Pprof__Sample *sample = &(Pprof__Sample){
		MESSAGE(sample),
		.n_locations = pprof->stack->len,
		.locations = &g_array_index(pprof->stack, uint64_t, 0),
		.n_values = G_N_ELEMENTS(values),
		.values = values,
		.n_labels = pprof->label_count,
		.labels = pprof->label_list,
	};
	put_profile(pprof, PROFILE(.n_samples = 1, .samples = &sample));
}

static void enter_group(struct pprof *pprof, uint32_t group)
{
	pprof->label_count = 0;
	for (unsigned key = 0; pprof->keys[key]; key++) {
		const char *value = group_value(pprof->tree->query->groups, group, key);
		Pprof__Label *label = &pprof->labels[pprof->label_count];

		if (!*value)
			continue;
		*label = (Pprof__Label){ MESSAGE(label), string_index(pprof, pprof->keys[key]) };
		label->value = string_index(pprof, value);
		pprof->label_list[pprof->label_count++] = label;
	}
}

static void enter_frame(struct pprof *pprof, uint32_t number)
{
	const GArray *path = pprof->path;
	struct path_entry entry = {
		.inlined = location_at(pprof->tree->query->symbolizer, number)->inlined && path->len
	};
	struct location_key key = {
		entry.inlined ? g_array_index(path, struct path_entry, path->len - 1).location : 0,
		number
	};

	entry.location = interner_add(&pprof->locations, &key) + 1;
	if (entry.location > pprof->location_written->len)
		put_u8(pprof->location_written, false);
	g_array_append_val(pprof->path, entry);
}

/* pprof takes the first mapping for the program: the file with the most weight. */
static void put_main_mapping(struct pprof *pprof)
{
	const GArray *nodes = pprof->tree->nodes;
	g_autoptr(GHashTable) hits = g_hash_table_new(NULL, NULL);
	const char *best = NULL;
	size_t most = 0;

	for (size_t i = 0; i < nodes->len; i++) {
		const struct tree_node *node = &g_array_index(nodes, struct tree_node, i);
		const struct location *frame =
			node->self.samples
				? location_at(pprof->tree->query->symbolizer, node->location)
				: NULL;

		if (!frame || frame->in_kernel)
			continue;

		size_t count =
			GPOINTER_TO_SIZE(g_hash_table_lookup(hits, frame->dso)) + node->self.period;
		g_hash_table_insert(hits, (char *)frame->dso, GSIZE_TO_POINTER(count));
		if (count > most) {
			most = count;
			best = frame->dso;
		}
	}
	if (best)
		mapping_id(pprof, best);
}

/* The measures have the names of Go's own CPU profile, which its compiler looks for. */
static const char *measure_name(const struct query *query)
{
	if (query_quantity(query) == QUANTITY_CPU_NS)
		return "cpu";
	return query->selection->weight ?: query_event_name(query) ?: "period";
}

static const char *measure_unit(const struct query *query)
{
	if (query_quantity(query) == QUANTITY_BYTES)
		return "bytes";
	return quantity_is_time(query_quantity(query)) ? "nanoseconds" : "count";
}

static void put_head(struct pprof *pprof)
{
	const struct query *query = pprof->tree->query;
	struct sum total = query_total(query).taken;
	g_auto(GStrv) summary = summary_lines(query);
	Pprof__Measure count = PPROF__MEASURE__INIT;
	Pprof__Measure period = PPROF__MEASURE__INIT;
	int64_t start_ns = 0;
	int64_t end_ns = 0;

	string_index(pprof, "");
	count.name = string_index(pprof, "samples");
	count.unit = string_index(pprof, "count");
	period.name = string_index(pprof, measure_name(query));
	period.unit = string_index(pprof, measure_unit(query));
	if (total.samples) {
		plan_span(query->plan, &start_ns, &end_ns);
		start_ns = MAX(start_ns, query->selection->from_ns);
		end_ns = MIN(end_ns, query->selection->to_ns);
	}
	put_profile(
		pprof,
		PROFILE(.n_measures = 2, .measures = (Pprof__Measure *[]){ &count, &period },
			.start_ns = start_ns,
			.duration_ns = (int64_t)((uint64_t)end_ns - (uint64_t)start_ns),
			.period_measure = &period,
			.period = (int64_t)MIN(total.period / MAX(total.samples, 1), INT64_MAX)));
	for (char **line = summary; *line; line++) {
		int64_t comment = string_index(pprof, *line);
		put_profile(pprof, PROFILE(.n_comments = 1, .comments = &comment));
	}
	put_main_mapping(pprof);
}

static struct error *next_piece(void *context, GByteArray *out)
{
	struct pprof *pprof = context;
	const GArray *nodes = pprof->tree->nodes;

	while (out->len == 0 && !pprof->ended) {
		while (pprof->next < nodes->len && pprof->plain->len < PIECE_SIZE) {
			const struct tree_node *node =
				&g_array_index(nodes, struct tree_node, pprof->next++);

			if (node->depth == 0) {
				enter_group(pprof, node->location);
				continue;
			}
			g_array_set_size(pprof->path, node->depth - 1);
			enter_frame(pprof, node->location);
			if (node->self.samples)
				put_sample(pprof, node->self);
		}
		pprof->ended = pprof->next == nodes->len;
		gzip_append(pprof->gzip, span_of_array(pprof->plain), pprof->ended, out);
		g_byte_array_set_size(pprof->plain, 0);
	}
	return NULL;
}

struct error *export_pprof(struct query *taken, const char *by, struct export_result *result)
{
	g_autoptr(PprofWriter) pprof = pprof_new();
	g_autoptr(Query) query = taken;

	TRY(report_read_group_keys(query, by, &pprof->keys));
	TRY(call_tree_make(g_steal_pointer(&query), (const char *const *)pprof->keys,
			   LOCATION_DSO | LOCATION_SYMBOL | LOCATION_LINE | LOCATION_FUNCTION,
			   STACKS_WHOLE, &pprof->tree));
	TRY(budget_charge(pprof->tree->query->plan->budget,
			  (int64_t)symbolizer_count(pprof->tree->query->symbolizer) *
				  LOCATION_MEMORY));
	put_head(pprof);
	result->warnings = query_warnings(pprof->tree->query);
	result->stream = (struct byte_stream){ "application/octet-stream", "profile.pb.gz",
					       next_piece, release, g_steal_pointer(&pprof) };
	return NULL;
}
