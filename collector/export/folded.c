/* GET export/folded: a line for each stack, as flame graph tools read it. */
#include <inttypes.h>
#include <math.h>

#include "collector/query/call_tree.h"
#include "collector/query/caveats.h"
#include "collector/query/choice.h"
#include "collector/query/routes.h"

enum {
	PIECE_SIZE = 256 << 10,
	/* Rounding moves at most one part in so many, so no share is off by 0.01%. */
	ROUNDING_PARTS = 20000,
};

enum weight {
	WEIGHT_SCALED,
	WEIGHT_SAMPLES,
	WEIGHT_PERIOD,
};

/* So much weight stands for so much period. */
struct scale {
	uint64_t weight, period;
};

struct folding {
	struct call_tree *tree;
	enum weight weight;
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
		struct sum self = g_array_index(nodes, struct visit, i).self;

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

static uint64_t weight_of(const struct folding *folding, struct sum sum)
{
	if (folding->weight == WEIGHT_SCALED)
		return scale_period(folding->scale, sum.period);
	return folding->weight == WEIGHT_PERIOD ? sum.period : sum.samples;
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

static void enter(struct folding *folding, const struct visit *node)
{
	const struct query *query = folding->tree->query;

	if (node->depth == 0) {
		add_name(g_string_truncate(folding->line, 0),
			 group_value(query->groups, node->place, 0));
	} else {
		g_string_truncate(folding->line,
				  g_array_index(folding->ends, size_t, node->depth - 1));
		add_name(g_string_append_c(folding->line, ';'),
			 place_symbol(place_at(query->places, node->place), folding->scratch));
	}
	g_array_index(g_array_set_size(folding->ends, node->depth + 1), size_t, node->depth) =
		folding->line->len;
}

static struct error *next_piece(void *context, GByteArray *out)
{
	struct folding *folding = context;
	const GArray *nodes = folding->tree->nodes;

	while (folding->next < nodes->len && out->len < PIECE_SIZE) {
		const struct visit *node = &g_array_index(nodes, struct visit, folding->next++);
		char weight[sizeof(" 18446744073709551615\n")];

		enter(folding, node);
		if (node->self.samples == 0)
			continue;
		put_bytes(out, folding->line->str, folding->line->len);
		put_bytes(out, weight,
			  g_snprintf(weight, sizeof(weight), " %" PRIu64 "\n",
				     weight_of(folding, node->self)));
	}
	return NULL;
}

static void release(void *context)
{
	struct folding *folding = context;

	call_tree_free(folding->tree);
	g_string_free(folding->line, true);
	g_string_free(folding->scratch, true);
	g_array_unref(folding->ends);
	g_free(folding);
}

struct error *route_folded(struct service *service, Request *request)
{
	static const char *const weights[] = { "scaled", "samples", "period", NULL };
	static const char *const keys[] = { "comm", NULL };
	struct query *query = NULL;
	struct call_tree *tree = NULL;
	unsigned weight = 0;

	TRY(request_choice(request, "weight", weights, &weight));
	TRY(query_from_request(service, request, &query));
	TRY(call_tree_make(query, keys, PLACE_SYMBOL, &tree));
	/* Periods of 0 are equal too. */
	if (weight == WEIGHT_SCALED && query_total(query).taken.period == 0)
		weight = WEIGHT_SAMPLES;

	struct folding *folding = g_new(struct folding, 1);
	*folding = (struct folding){ tree,
				     weight,
				     weight == WEIGHT_SCALED ? choose_scale(tree)
							     : (struct scale){ 0 },
				     0,
				     g_string_new(NULL),
				     g_string_new(NULL),
				     g_array_new(false, false, sizeof(size_t)) };
	caveats_add_to_headers(query, request);
	request_reply_stream(request, &(struct reply_stream){ "text/plain; charset=utf-8", NULL,
							      next_piece, release, folding });
	return NULL;
}
