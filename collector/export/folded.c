/* Writes folded stacks: a line for each stack, as flame graph tools read it. */
#include <inttypes.h>
#include <math.h>

#include "collector/export/export.h"
#include "collector/query/results/call_tree.h"

enum {
	PIECE_SIZE = 256 << 10,
	/* Rounding moves at most one part in so many, so no share is off by 0.01%. */
	ROUNDING_PARTS = 20000,
};

/* The ratio of weight to period. */
struct scale {
	uint64_t weight, period;
};

struct folded_writer {
	struct call_tree *tree;
	enum folded_weight weight;
	struct scale scale;
	size_t next;
	GString *line, *scratch;
	GArray *ends; /* for each depth, where its name ends in line */
};

/* Never 0, or the stack would vanish. */
static uint64_t scale_period(struct scale scale, uint64_t period)
{
	uint64_t weight =
		((unsigned __int128)period * scale.weight + scale.period / 2) / scale.period;

	return MAX(weight, 1);
}

static bool keeps_shares(const GArray *nodes, struct scale scale)
{
	double factor = (double)scale.weight / (double)scale.period;
	double allowed = (double)scale.weight / ROUNDING_PARTS;

	for (size_t i = 0; i < nodes->len && allowed >= 0; i++) {
		struct sum self = g_array_index(nodes, struct tree_node, i).self;

		if (self.samples)
			allowed -= fabs((double)scale_period(scale, self.period) -
					(double)self.period * factor);
	}
	return allowed >= 0;
}

/*
 * The weights add up to the number of samples, so equal periods give the counts. Where rounding
 * would then change the shares, they get more digits, up to those of the periods themselves.
 */
static struct scale choose_scale(const struct call_tree *tree)
{
	struct sum total = query_total(tree->query).taken;

	for (uint64_t weight = total.samples; weight && weight < total.period; weight *= 10) {
		struct scale scale = { weight, total.period };

		if (keeps_shares(tree->nodes, scale))
			return scale;
		if (weight > UINT64_MAX / 10)
			break;
	}
	return (struct scale){ 1, 1 };
}

static uint64_t weight_of(const struct folded_writer *writer, struct sum sum)
{
	if (writer->weight == FOLDED_SCALED)
		return scale_period(writer->scale, sum.period);
	return writer->weight == FOLDED_PERIOD ? sum.period : sum.samples;
}

/* A name must not pass for two frames or two lines. */
static void add_name(GString *line, const char *name)
{
	size_t start = line->len;

	g_string_append(line, name);
	for (char *at = line->str + start; *at; at++) {
		if (*at == ';')
			*at = ':';
		else if ((unsigned char)*at < ' ' || *at == '\x7f')
			*at = '?';
	}
}

static void enter(struct folded_writer *writer, const struct tree_node *node)
{
	const struct query *query = writer->tree->query;

	if (node->depth == 0) {
		add_name(g_string_truncate(writer->line, 0),
			 group_value(query->groups, node->location, 0));
	} else {
		g_string_truncate(writer->line,
				  g_array_index(writer->ends, size_t, node->depth - 1));
		add_name(g_string_append_c(writer->line, ';'),
			 location_symbol(location_at(query->symbolizer, node->location),
					 writer->scratch));
	}
	g_array_index(g_array_set_size(writer->ends, node->depth + 1), size_t, node->depth) =
		writer->line->len;
}

static struct error *next_piece(void *context, GByteArray *out)
{
	struct folded_writer *writer = context;
	const GArray *nodes = writer->tree->nodes;

	while (writer->next < nodes->len && out->len < PIECE_SIZE) {
		const struct tree_node *node =
			&g_array_index(nodes, struct tree_node, writer->next++);
		char weight[sizeof(" 18446744073709551615\n")];

		enter(writer, node);
		if (node->self.samples == 0)
			continue;
		put_bytes(out, writer->line->str, writer->line->len);
		put_bytes(out, weight,
			  g_snprintf(weight, sizeof(weight), " %" PRIu64 "\n",
				     weight_of(writer, node->self)));
	}
	return NULL;
}

static void release(void *context)
{
	struct folded_writer *writer = context;

	call_tree_free(writer->tree);
	g_string_free(writer->line, true);
	g_string_free(writer->scratch, true);
	g_array_unref(writer->ends);
	g_free(writer);
}

struct error *export_folded(struct query *query, enum folded_weight weight,
			    struct export_result *result)
{
	static const char *const keys[] = { "comm", NULL };
	struct call_tree *tree = NULL;

	TRY(call_tree_make(query, keys, LOCATION_SYMBOL, STACKS_WHOLE, &tree));
	/* Periods of 0 are equal too. */
	if (weight == FOLDED_SCALED && query_total(query).taken.period == 0)
		weight = FOLDED_SAMPLES;

	struct folded_writer *writer = g_new(struct folded_writer, 1);
	*writer = (struct folded_writer){ tree,
					  weight,
					  weight == FOLDED_SCALED ? choose_scale(tree)
								  : (struct scale){ 0 },
					  0,
					  g_string_new(NULL),
					  g_string_new(NULL),
					  g_array_new(false, false, sizeof(size_t)) };
	result->warnings = query_warnings(query);
	result->stream = (struct byte_stream){ "text/plain; charset=utf-8", NULL, next_piece,
					       release, writer };
	return NULL;
}
