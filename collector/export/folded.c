/* GET export/folded: a line for each stack, as flame graph tools read it. */
#include <inttypes.h>

#include "collector/query/call_tree.h"
#include "collector/query/caveats.h"
#include "collector/query/choice.h"
#include "collector/query/routes.h"

enum {
	PIECE_SIZE = 256 << 10
};

struct folding {
	struct call_tree *tree;
	bool by_period;
	size_t next;
	GString *line, *scratch;
	GArray *ends; /* for each depth, where its name ends in line */
};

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
				     folding->by_period ? node->self.period : node->self.samples));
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
	static const char *const weights[] = { "samples", "period", NULL };
	static const char *const keys[] = { "comm", NULL };
	struct query *query = NULL;
	struct call_tree *tree = NULL;
	unsigned weight = 0;

	TRY(request_choice(request, "weight", weights, &weight));
	TRY(query_from_request(service, request, &query));
	TRY(call_tree_make(query, keys, PLACE_SYMBOL, &tree));

	struct folding *folding = g_new(struct folding, 1);
	*folding = (struct folding){ tree,
				     weight == 1,
				     0,
				     g_string_new(NULL),
				     g_string_new(NULL),
				     g_array_new(false, false, sizeof(size_t)) };
	caveats_add_to_headers(query, request);
	request_reply_stream(request, &(struct reply_stream){ "text/plain; charset=utf-8", NULL,
							      next_piece, release, folding });
	return NULL;
}
