/*
 * Reports, call trees, frame counts and diffs of random stacks agree with a naive model: with and
 * without the stack index, and whether or not their rows fit in memory together.
 */
#include <inttypes.h>

#include "collector/query/results/call_tree.h"
#include "collector/query/results/diff.h"
#include "collector/query/results/unnamed_frames.h"
#include "tests/unit/query_rig.h"
#include "tests/unit/unit.h"

enum {
	HOSTS = 4,
	CURRENT_HOSTS = 0xe, /* of a diff, a bit for each */
	BASE_HOSTS = 0xd,
	DEPTH_MAX = 32, /* the rig's */
	SMALL_POOL = 4 << 20,
};

static const char functions[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

struct shape {
	uint32_t samples; /* of each host */
	uint32_t stacks, depth, functions, tids;
	uint32_t periods; /* how many there are */
};

struct model {
	struct shape shape;
	QueryRig *rig;
	char (*stacks)[DEPTH_MAX + 1];
	struct known_sample *samples[HOSTS];
};

static uint32_t below(GRand *random, uint32_t limit)
{
	return g_rand_int_range(random, 0, (int32_t)limit);
}

/* Each stack branches off an earlier one, or ends within it. '?' is a frame without a name. */
static void grow_stacks(struct model *model, GRand *random)
{
	for (uint32_t i = 0; i < model->shape.stacks; i++) {
		const char *earlier = model->stacks[below(random, i + 1)];
		uint32_t kept = below(random, strlen(earlier) + 1);
		uint32_t depth = model->shape.depth - below(random, model->shape.depth / 2);

		for (uint32_t at = 0; at < depth; at++) {
			uint32_t function = below(random, model->shape.functions + 1);

			model->stacks[i][at] = (char)(at < kept  ? earlier[at]
						      : function ? functions[function - 1]
								 : '?');
		}
	}
}

/* The first hosts lie in segments of their own, and the last in packs. */
static struct model *model_new(struct shape shape, uint32_t seed)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(seed);
	struct model *model = g_new(struct model, 1);

	*model = (struct model){ shape, query_rig_new(), g_malloc0_n(shape.stacks, DEPTH_MAX + 1) };
	grow_stacks(model, random);
	query_rig_add_symbols(model->rig, "app");
	query_rig_add_symbols(model->rig, "lib.so");
	for (unsigned host = 0; host < HOSTS; host++) {
		model->samples[host] = g_new(struct known_sample, shape.samples);
		for (uint32_t i = 0; i < shape.samples; i++)
			model->samples[host][i] = (struct known_sample){
				2 * (int64_t)i, model->stacks[below(random, shape.stacks)],
				((uint64_t)below(random, shape.periods) << 17) + 1001,
				.tid = 1 + below(random, shape.tids)
			};
		query_rig_record(model->rig, (char[]){ (char)('0' + host), 0 }, "z",
				 model->samples[host], shape.samples);
		if (host < HOSTS - 1)
			query_rig_compact(model->rig);
	}
	return model;
}

typedef struct model Model;

static void model_free(struct model *model)
{
	for (unsigned host = 0; host < HOSTS; host++)
		g_free(model->samples[host]);
	query_rig_free(model->rig);
	g_free(model->stacks);
	g_free(model);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Model, model_free)

/* The rig has no DWARF, so inlines change nothing, except that they rule the stack index out. */
static struct query *ask(const struct model *model, bool with_index)
{
	struct query *query = query_rig_open(model->rig, (struct rig_selection){ 0 });

	query->selection->inlines = !with_index;
	return query;
}

static char letter_of(const char *symbol)
{
	return (char)(symbol[1] ? '?' : symbol[0]);
}

/* By the value of host or tid, and by letter. */
typedef struct diff_cell Cells[128];

/* hosts has a bit for each. */
static Cells *model_cells(const struct model *model, bool by_tid, unsigned hosts)
{
	Cells *cells = g_new0(Cells, HOSTS + model->shape.tids);

	for (unsigned host = 0; host < HOSTS; host++) {
		for (uint32_t i = 0; hosts >> host & 1 && i < model->shape.samples; i++) {
			const struct known_sample *sample = &model->samples[host][i];

			for (const char *frame = sample->stack; *frame; frame++) {
				struct diff_cell *cell =
					&cells[by_tid ? sample->tid : host][(size_t)*frame];

				if (strchr(sample->stack, *frame) == frame)
					cell->total += sample->period;
				if (!frame[1])
					sum_add(&cell->self, 1, sample->period);
			}
		}
	}
	return cells;
}

static size_t count_rows(const struct model *model, Cells *first, Cells *second)
{
	size_t count = 0;

	for (uint32_t group = 0; group < HOSTS + model->shape.tids; group++) {
		for (size_t letter = 0; letter < G_N_ELEMENTS(*first); letter++)
			count += first[group][letter].total || second[group][letter].total;
	}
	return count;
}

static void assert_cell(Cells *cells, uint32_t group, const char *symbol, struct sum self,
			uint64_t total)
{
	const struct diff_cell *cell = &cells[group][(size_t)letter_of(symbol)];

	assert_int_equal(self.samples, cell->self.samples);
	assert_int_equal(self.period, cell->self.period);
	assert_int_equal(total, cell->total);
}

static uint32_t number_of(const char *text)
{
	return g_ascii_strtoull(text, NULL, 10);
}

static struct report *checked_report(const struct model *model, bool by_tid, bool with_index,
				     size_t limit)
{
	g_autofree Cells *cells = model_cells(model, by_tid, ~0U);
	struct report *report = NULL;

	assert_ok(report_make(ask(model, with_index), by_tid ? "tid,symbol" : "host,symbol", limit,
			      &report));
	assert_int_equal(report->row_count, count_rows(model, cells, cells));
	assert_int_equal(report->rows->len, MIN(limit ?: SIZE_MAX, report->row_count));
	for (size_t i = 0; i < report->rows->len; i++) {
		const struct report_row *row = report_row_at(report, i);
		uint32_t group = number_of(report_value(report, row, 0));

		assert_cell(cells, group, report_value(report, row, 1), row->self, row->total);
		assert_true(i == 0 || row[-1].self.period >= row->self.period);
	}
	return report;
}

static char *report_text(struct report *report, size_t limit)
{
	GString *text = g_string_new(NULL);

	for (size_t i = 0; i < MIN(limit, report->rows->len); i++) {
		for (unsigned key = 0; key < report->key_count; key++)
			g_string_append_printf(text, "%s ",
					       report_value(report, report_row_at(report, i), key));
	}
	report_free(report);
	return g_string_free(text, false);
}

static struct diff *checked_diff(const struct model *model, bool by_tid, size_t limit)
{
	g_autofree Cells *of_current = model_cells(model, by_tid, CURRENT_HOSTS);
	g_autofree Cells *of_base = model_cells(model, by_tid, BASE_HOSTS);
	g_autoptr(Selection) current =
		query_rig_select((struct rig_selection){ .match = "host!=\"0\"" });
	g_autoptr(Selection) base =
		query_rig_select((struct rig_selection){ .match = "host!=\"1\"" });
	struct query_context context = query_rig_context(model->rig);
	g_autoptr(Budget) budget = query_context_new_budget(context);
	struct diff *diff = NULL;

	context.ticket = budget->ticket; /* one for all of its queries, as a request has */
	assert_ok(diff_make(context, current, base, by_tid ? "tid,symbol" : "host,symbol", limit,
			    &diff));
	assert_int_equal(diff->row_count, count_rows(model, of_current, of_base));
	assert_int_equal(diff->rows->len, MIN(limit ?: SIZE_MAX, diff->row_count));
	for (unsigned i = 0; i < diff->rows->len; i++) {
		const struct diff_row *row = diff->rows->pdata[i];

		for (enum side side = 0; side < SIDE_COUNT; side++)
			assert_cell(side == SIDE_CURRENT ? of_current : of_base,
				    number_of(diff_value(row, 0)), diff_value(row, 1),
				    row->sides[side].self, row->sides[side].total);
	}
	return diff;
}

static char *diff_text(struct diff *diff, size_t limit)
{
	GString *text = g_string_new(NULL);

	g_string_printf(text, "%zu significant: ", diff->significant_count);
	for (size_t i = 0; i < MIN(limit, diff->rows->len); i++) {
		const struct diff_row *row = diff->rows->pdata[i];

		g_string_append_printf(text, "%s %s %a ", diff_value(row, 0), diff_value(row, 1),
				       row->significance.p_value);
	}
	diff_free(diff);
	return g_string_free(text, false);
}

/* Takes both. */
static void assert_same_text(char *first, char *second)
{
	assert_string_equal(first, second);
	g_free(first);
	g_free(second);
}

static void check_frame_counts(const struct model *model, bool with_index)
{
	g_autoptr(Query) query = ask(model, with_index);
	g_autoptr(GArray) counts = NULL;
	uint64_t frames[HOSTS][2] = { 0 };

	assert_ok(unnamed_frames_count(query, &counts));
	for (unsigned i = 0; i < counts->len; i++) {
		const struct frame_count *count = &g_array_index(counts, struct frame_count, i);

		frames[number_of(group_value(query->groups, count->key.host, 0))]
		      [location_at(query->symbolizer, count->key.location)->cause !=
		       FRAME_IS_NAMED] += count->frames;
	}
	for (unsigned host = 0; host < HOSTS; host++) {
		uint64_t expected[2] = { 0 };

		for (uint32_t i = 0; i < model->shape.samples; i++) {
			for (const char *frame = model->samples[host][i].stack; *frame; frame++)
				expected[*frame == '?']++;
		}
		assert_memory_equal(frames[host], expected, sizeof(expected));
	}
}

/* Each stack is one node, with the sum of its periods. */
static void check_call_tree(const struct model *model, bool with_index)
{
	g_autoptr(GHashTable) periods = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(CallTree) tree = NULL;
	char path[DEPTH_MAX + 1];

	for (size_t i = 0; i < (size_t)HOSTS * model->shape.samples; i++) {
		const struct known_sample *sample = &model->samples[i % HOSTS][i / HOSTS];
		size_t period = GPOINTER_TO_SIZE(g_hash_table_lookup(periods, sample->stack));

		g_hash_table_insert(periods, (char *)sample->stack,
				    GSIZE_TO_POINTER(period + sample->period));
	}
	assert_ok(
		call_tree_make(ask(model, with_index), NULL, LOCATION_SYMBOL, STACKS_WHOLE, &tree));
	for (unsigned i = 1; i < tree->nodes->len; i++) {
		const struct tree_node *node = &g_array_index(tree->nodes, struct tree_node, i);

		assert_in_range(node->depth, 1, DEPTH_MAX);
		path[node->depth - 1] =
			letter_of(location_at(tree->query->symbolizer, node->location)->name);
		path[node->depth] = '\0';
		assert_int_equal(node->self.period,
				 GPOINTER_TO_SIZE(g_hash_table_lookup(periods, path)));
		g_hash_table_remove(periods, path);
	}
	assert_int_equal(g_hash_table_size(periods), 0);
}

static void results_equal_the_model(void **state)
{
	static const struct shape shapes[] = {
		{ 400, 30, 6, 3, 5, 1 },        /* recursion, and rows that tie */
		{ 400, 200, 12, 30, 40, 1000 }, /* lists that overlap in part */
		{ 2500, 4000, 32, 52, 3, 3 },   /* trees that come in several parts */
	};

	for (uint32_t seed = 0; seed < G_N_ELEMENTS(shapes); seed++) {
		g_autoptr(Model) model = model_new(shapes[seed], seed);

		for (unsigned choice = 0; choice < 2; choice++) {
			check_frame_counts(model, choice);
			check_call_tree(model, choice);
			for (size_t limit = 1; limit < 200; limit *= 13) {
				assert_same_text(
					report_text(checked_report(model, choice, false, 0), limit),
					report_text(checked_report(model, choice, true, limit),
						    limit));
				assert_same_text(
					diff_text(checked_diff(model, choice, 0), limit),
					diff_text(checked_diff(model, choice, limit), limit));
			}
		}
	}
}

static void rows_that_do_not_fit_take_several_passes(void **state)
{
	enum {
		LIMIT = 50,
		ROW_BYTES_MIN = 8, /* on average, with periods of up to 2^47 */
	};
	g_autoptr(Model) model = model_new((struct shape){ 3500, 60, 32, 52, 3000, 1 << 30 }, 0);

	query_rig_compact(model->rig); /* decoded chunks would take much of the pool */

	struct memory_pool *pool = store_query_memory(query_rig_context(model->rig).store);
	g_autofree Cells *of_base = model_cells(model, true, BASE_HOSTS);
	char *report = report_text(checked_report(model, true, true, LIMIT), LIMIT);
	char *diff = diff_text(checked_diff(model, true, LIMIT), LIMIT);

	/* A side of a diff takes at most a quarter of a query's three quarters. */
	assert_true(count_rows(model, of_base, of_base) * ROW_BYTES_MIN > SMALL_POOL / 16 * 3);
	pool->size = SMALL_POOL;
	assert_same_text(report, report_text(checked_report(model, true, true, LIMIT), LIMIT));
	assert_same_text(diff, diff_text(checked_diff(model, true, LIMIT), LIMIT));
	assert_int_equal(pool->used, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(results_equal_the_model),
		cmocka_unit_test(rows_that_do_not_fit_take_several_passes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
