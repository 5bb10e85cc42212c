/* Draws a flame graph as SVG. It has no scripts or links, so it is safe to show anywhere. */
#include <inttypes.h>

#include "collector/export/export.h"
#include "collector/query/results/call_tree.h"
#include "collector/query/results/summary.h"
#include "shared/printable.h"

/* In pixels. */
enum {
	WIDTH = 1200,
	MARGIN = 10,
	ROW_HEIGHT = 16,
	TEXT_INDENT = 3,
	BASELINE = 11,
};
#define CHARACTER_WIDTH 6.7 /* of an 11px monospace font */
#define NARROWEST_BOX 0.1
#define NARROWEST_OUTLINED 4 /* an outline separates neighbours of one colour */

enum {
	BOXES_MAX = 100000,
	NAME_LENGTH_MAX = 1000,
	PIECE_SIZE = 256 << 10,
};

typedef struct flame_graph {
	struct call_tree *tree;
	struct sum *totals; /* for each node, with all below it */
	struct sum all;
	double pixels_per_period;
	uint64_t least_period; /* of a box that is drawn */
	unsigned root_y;

	size_t next;
	uint64_t period_before; /* of the nodes before it */
	bool ended;
	GString *text, *scratch;
} FlameGraph;

static void release(void *context)
{
	struct flame_graph *graph = context;

	call_tree_free(graph->tree);
	g_free(graph->totals);
	g_string_free(graph->text, true);
	g_string_free(graph->scratch, true);
	g_free(graph);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FlameGraph, release)

static const struct tree_node *node_at(const struct flame_graph *graph, size_t index)
{
	return &g_array_index(graph->tree->nodes, struct tree_node, index);
}

static void sum_totals(struct flame_graph *graph)
{
	g_autoptr(GArray) of_depth = g_array_new(false, true, sizeof(struct sum));

	graph->totals = g_new(struct sum, graph->tree->nodes->len);
	for (size_t i = graph->tree->nodes->len; i-- > 0;) {
		const struct tree_node *node = node_at(graph, i);
		struct sum *siblings = &g_array_index(
			g_array_set_size(of_depth, MAX(of_depth->len, node->depth + 2)), struct sum,
			node->depth);

		graph->totals[i] = node->self;
		sum_add(&graph->totals[i], siblings[1].samples, siblings[1].period);
		siblings[1] = (struct sum){ 0 };
		sum_add(siblings, graph->totals[i].samples, graph->totals[i].period);
	}
}

/* Leaves out what is too narrow to see, and more if a browser could not cope. Returns the rows. */
static unsigned choose_boxes(struct flame_graph *graph)
{
	graph->pixels_per_period = (WIDTH - 2 * MARGIN) / (double)MAX(graph->all.period, 1);
	graph->least_period = MAX((uint64_t)(NARROWEST_BOX / graph->pixels_per_period), 1);
	for (;; graph->least_period *= 2) {
		size_t boxes = 0;
		unsigned rows = 1;

		for (size_t i = 0; i < graph->tree->nodes->len; i++) {
			if (graph->totals[i].period < graph->least_period)
				continue;
			boxes++;
			rows = MAX(rows, node_at(graph, i)->depth + 2);
		}
		if (boxes <= BOXES_MAX || graph->least_period > UINT64_MAX / 2)
			return rows;
	}
}

/* XML has no way to write control characters, U+FFFE or U+FFFF. */
static void add_text(GString *svg, const char *text, size_t length_max)
{
	g_autoptr(GString) shown = g_string_new(NULL);

	printable_append(shown, text);
	g_string_replace(shown, "\uFFFE", "?", 0);
	g_string_replace(shown, "\uFFFF", "?", 0);
	if ((size_t)g_utf8_strlen(shown->str, -1) > length_max) {
		const char *end = g_utf8_offset_to_pointer(shown->str, (long)length_max - 1);
		g_string_append(g_string_truncate(shown, end - shown->str), "…");
	}

	g_autofree char *escaped = g_markup_escape_text(shown->str, -1);
	g_string_append(svg, escaped);
}

enum box_kind {
	BOX_GROUP,
	BOX_USER,
	BOX_KERNEL,
	BOX_MANAGED,
};

/* A name has the same colour in every graph. */
static unsigned colour_of(const char *name, enum box_kind kind)
{
	unsigned hash = g_str_hash(name) * 2654435761U;
	unsigned much = (hash >> 24) * 110 / 256;
	unsigned little = (hash >> 16 & 0xff) * 30 / 256;

	if (kind == BOX_GROUP)
		return 0xd4d4d4;
	if (kind == BOX_KERNEL)
		return (120 + much / 2) << 16 | (180 + little) << 8 | 235;
	if (kind == BOX_MANAGED)
		return (110 + much / 2) << 16 | (195 + little) << 8 | 110;
	return (225 + little) << 16 | (115 + much) << 8 | 80;
}

static void add_box(struct flame_graph *graph, const char *name, enum box_kind kind, unsigned row,
		    struct sum total)
{
	GString *svg = graph->text;
	double x = MARGIN + (double)graph->period_before * graph->pixels_per_period;
	double width = row ? (double)total.period * graph->pixels_per_period : WIDTH - 2 * MARGIN;
	double length = (width - 2 * TEXT_INDENT) / CHARACTER_WIDTH;
	unsigned y = graph->root_y - row * ROW_HEIGHT;

	g_string_append(svg, "<g><title>");
	add_text(svg, name, NAME_LENGTH_MAX);
	g_string_append_printf(svg, " (%" PRIu64 " samples, ", total.samples);
	add_text(svg, graph->tree->query->selection->weight ?: "period", NAME_LENGTH_MAX);
	g_string_append_printf(
		svg,
		" %" PRIu64 ", %.2f%%)</title>"
		"<rect x=\"%.2f\" y=\"%u\" width=\"%.2f\" height=\"%d\" fill=\"#%06x\"%s/>",
		total.period, 100 * width / (WIDTH - 2 * MARGIN), x, y, width, ROW_HEIGHT,
		colour_of(name, kind), width >= NARROWEST_OUTLINED ? " stroke=\"#fff\"" : "");
	if (length >= 3) {
		g_string_append_printf(svg, "<text x=\"%.2f\" y=\"%u\">", x + TEXT_INDENT,
				       y + BASELINE);
		add_text(svg, name, (size_t)length);
		g_string_append(svg, "</text>");
	}
	g_string_append(svg, "</g>\n");
}

static void add_node(struct flame_graph *graph, size_t index)
{
	const struct query *query = graph->tree->query;
	const struct tree_node *node = node_at(graph, index);

	if (node->depth == 0) {
		add_box(graph, group_value(query->groups, node->location, 0), BOX_GROUP, 1,
			graph->totals[index]);
		return;
	}

	const struct location *location = location_at(query->symbolizer, node->location);
	enum box_kind kind = source_module_path(location->language) ? BOX_MANAGED : BOX_USER;

	add_box(graph, location_symbol(location, graph->scratch),
		location->in_kernel ? BOX_KERNEL : kind, node->depth + 1, graph->totals[index]);
}

static void add_head(struct flame_graph *graph)
{
	g_auto(GStrv) summary = summary_lines(graph->tree->query);
	unsigned rows = g_strv_length(summary) + 1 + choose_boxes(graph);
	unsigned height = 2 * MARGIN + rows * ROW_HEIGHT;

	graph->root_y = height - MARGIN - ROW_HEIGHT;
	g_string_append_printf(
		graph->text,
		"<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n"
		"<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%u\""
		" viewBox=\"0 0 %d %u\" font-family=\"monospace\" font-size=\"11\">\n"
		"<title>Flame graph</title>\n<rect width=\"100%%\" height=\"100%%\" fill=\"#fff\"/>\n",
		WIDTH, height, WIDTH, height);
	for (unsigned i = 0; summary[i]; i++) {
		g_string_append_printf(graph->text, "<text x=\"%d\" y=\"%u\">", MARGIN,
				       MARGIN + i * ROW_HEIGHT + BASELINE);
		add_text(graph->text, summary[i], NAME_LENGTH_MAX);
		g_string_append(graph->text, "</text>\n");
	}
	add_box(graph, "all", BOX_GROUP, 0, graph->all);
}

static struct error *next_piece(void *context, GByteArray *out)
{
	struct flame_graph *graph = context;
	size_t count = graph->tree->nodes->len;

	for (; graph->next < count && graph->text->len < PIECE_SIZE; graph->next++) {
		if (graph->totals[graph->next].period >= graph->least_period)
			add_node(graph, graph->next);
		graph->period_before += node_at(graph, graph->next)->self.period;
	}
	if (graph->next == count && !graph->ended) {
		g_string_append(graph->text, "</svg>\n");
		graph->ended = true;
	}
	put_bytes(out, graph->text->str, graph->text->len);
	g_string_truncate(graph->text, 0);
	return NULL;
}

struct error *export_flame_graph(struct query *query, struct export_result *result)
{
	static const char *const keys[] = { "comm", NULL };
	g_autoptr(FlameGraph) graph = g_new0(struct flame_graph, 1);

	graph->text = g_string_new(NULL);
	graph->scratch = g_string_new(NULL);
	TRY(call_tree_make(query, keys, LOCATION_DSO | LOCATION_SYMBOL, STACKS_TRIMMED,
			   &graph->tree));
	graph->all = query_total(query).taken;
	sum_totals(graph);
	add_head(graph);
	result->warnings = query_warnings(query);
	result->stream = (struct byte_stream){ "image/svg+xml", NULL, next_piece, release,
					       g_steal_pointer(&graph) };
	return NULL;
}
