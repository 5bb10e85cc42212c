/* Random queries agree with a naive model, wherever the samples are stored. */
#include <inttypes.h>

#include "collector/query/exec/buckets.h"
#include "collector/query/results/report.h"
#include "shared/units.h"
#include "tests/unit/query_rig.h"
#include "tests/unit/unit.h"

enum {
	SEEDS = 3,
	QUERIES = 100,
	HOSTS = 6,
	SAMPLES = 600, /* of each host */
	STACKS = 8,
	DEPTH_MAX = 6,
	TERMS_MAX = 2,
	TIME_MS_MAX = 4000,
};

enum model_key {
	BY_HOST,
	BY_ZONE,
	BY_COMM,
	BY_CGROUP,
	BY_PID, /* from here on, rollups do not have the key */
	BY_TID,
	BY_CPU,
	MODEL_KEYS,
};

static const char *const key_names[] = { "host", "zone", "comm", "cgroup", "pid", "tid", "cpu" };
static const char *const functions = "abcdAB";

typedef char Value[16];

struct model {
	char stacks[STACKS][DEPTH_MAX + 1];
	struct known_sample samples[HOSTS * SAMPLES];
	Value values[HOSTS * SAMPLES][MODEL_KEYS];
};

struct term {
	enum model_key key;
	bool negated;
	const char *value;
};

struct question {
	unsigned event;
	int64_t from_ns, to_ns; /* 0 if unbounded */
	char focus[2];
	struct term terms[TERMS_MAX];
	unsigned term_count;
	enum model_key by;
	bool by_symbol;
	int64_t step_ns;
};

static uint32_t below(GRand *random, uint32_t limit)
{
	return g_rand_int_range(random, 0, (int32_t)limit);
}

static char any_function(GRand *random)
{
	return functions[below(random, strlen(functions))];
}

/*
 * Stacks repeat, so that rollups have rows. The first four hosts have the same label, and so get a
 * fleet rollup. The last has too few samples for rows.
 */
static void record_host(QueryRig *rig, GRand *random, struct model *model, unsigned host)
{
	static const char *const comms[] = { "nginx", "sh" };
	static const char *const cgroups[] = { "/", "/web" };
	struct known_sample *samples = &model->samples[(size_t)host * SAMPLES];
	Value(*values)[MODEL_KEYS] = &model->values[(size_t)host * SAMPLES];
	size_t count = host == HOSTS - 1 ? 30 : SAMPLES;
	int64_t ms = 1 + below(random, TIME_MS_MAX / 4);

	for (size_t i = 0; i < count; i++) {
		struct known_sample *sample = &samples[i];

		sample->ms = ms += below(random, 10);
		sample->stack = model->stacks[below(random, STACKS)];
		sample->period = 1 + below(random, 1000);
		sample->comm = comms[below(random, 2)];
		sample->pid = 10 + 10 * below(random, 3);
		sample->tid = sample->pid + below(random, 2);
		sample->cpu = below(random, 3);
		sample->cgroup = cgroups[below(random, 2)];
		sample->event = below(random, 4) == 0;
		g_snprintf(values[i][BY_HOST], sizeof(Value), "host-%u", host);
		g_strlcpy(values[i][BY_ZONE], host < 4 ? "east" : "west", sizeof(Value));
		g_strlcpy(values[i][BY_COMM], sample->comm, sizeof(Value));
		g_strlcpy(values[i][BY_CGROUP], sample->cgroup, sizeof(Value));
		g_snprintf(values[i][BY_PID], sizeof(Value), "%u", sample->pid);
		g_snprintf(values[i][BY_TID], sizeof(Value), "%u", sample->tid);
		g_snprintf(values[i][BY_CPU], sizeof(Value), "%u", sample->cpu);
	}
	query_rig_record(rig, values[0][BY_HOST], values[0][BY_ZONE], samples, count);
}

/* Mostly a key that rollups have, or few queries would read any. */
static enum model_key any_key(GRand *random)
{
	return below(random, below(random, 3) ? BY_PID : MODEL_KEYS);
}

/* A sample's time, or a nanosecond later. */
static int64_t any_edge(GRand *random)
{
	int64_t ms = 1 + below(random, TIME_MS_MAX);

	return ms * NS_PER_MS + below(random, 2);
}

static struct question any_question(GRand *random, const struct model *model)
{
	struct question question = { .event = below(random, 2) };

	if (below(random, 4) == 0)
		question.from_ns = any_edge(random);
	if (below(random, 4) == 0)
		question.to_ns = question.from_ns + any_edge(random);
	if (below(random, 3) == 0)
		question.focus[0] = any_function(random);
	question.term_count = below(random, TERMS_MAX + 1);
	for (unsigned i = 0; i < question.term_count; i++) {
		struct term *term = &question.terms[i];

		term->key = any_key(random);
		term->negated = below(random, 2);
		term->value = model->values[below(random, (HOSTS - 2) * SAMPLES)][term->key];
	}
	question.by = any_key(random);
	question.by_symbol = below(random, 2);
	question.step_ns = (below(random, 2) ? 300 : 60000) * NS_PER_MS;
	return question;
}

static bool model_takes(const struct model *model, size_t index, const struct question *question)
{
	const struct known_sample *sample = &model->samples[index];
	int64_t time_ns = sample->ms * NS_PER_MS;

	if (!sample->stack || sample->event != question->event || time_ns < question->from_ns ||
	    (question->to_ns && time_ns >= question->to_ns) ||
	    !strstr(sample->stack, question->focus))
		return false;
	for (unsigned i = 0; i < question->term_count; i++) {
		const struct term *term = &question->terms[i];

		if (g_str_equal(model->values[index][term->key], term->value) == term->negated)
			return false;
	}
	return true;
}

static struct query *ask(QueryRig *rig, const struct question *question)
{
	g_autoptr(GString) match = g_string_new(NULL);

	for (unsigned i = 0; i < question->term_count; i++) {
		const struct term *term = &question->terms[i];

		g_string_append_printf(match, "%s%s%s\"%s\"", i ? "," : "", key_names[term->key],
				       term->negated ? "!=" : "=", term->value);
	}
	return query_rig_open(
		rig, (struct rig_selection){ .match = match->len ? match->str : NULL,
					     .event = question->event ? "faults" : "cycles",
					     .focus = *question->focus ? question->focus : NULL,
					     .from_ns = question->from_ns,
					     .to_ns = question->to_ns });
}

/* Rows by "VALUE FUNCTION". The function is '*' in a report that has no symbols. */
static GHashTable *model_report(const struct model *model, const struct question *question)
{
	GHashTable *rows = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);

	for (size_t i = 0; i < G_N_ELEMENTS(model->samples); i++) {
		const struct known_sample *sample = &model->samples[i];
		if (!model_takes(model, i, question))
			continue;

		const char *stack = question->by_symbol ? sample->stack : "*";
		for (const char *frame = stack; *frame; frame++) {
			char name[sizeof(Value) + 2];

			g_snprintf(name, sizeof(name), "%s %c", model->values[i][question->by],
				   *frame);
			if (!g_hash_table_contains(rows, name))
				g_hash_table_insert(rows, g_strdup(name),
						    g_new0(struct report_row, 1));

			struct report_row *row = g_hash_table_lookup(rows, name);
			if (strchr(stack, *frame) == frame)
				row->total += sample->period;
			if (!frame[1])
				sum_add(&row->self, 1, sample->period);
		}
	}
	return rows;
}

/* Returns the number of rows. */
static size_t check_report(QueryRig *rig, const struct model *model,
			   const struct question *question)
{
	g_autoptr(GHashTable) expected = model_report(model, question);
	g_autofree char *by =
		g_strconcat(key_names[question->by], question->by_symbol ? ",symbol" : "", NULL);
	g_autoptr(Report) report = NULL;

	assert_ok(report_make(ask(rig, question), by, 0, &report));
	assert_int_equal(report->rows->len, g_hash_table_size(expected));
	for (size_t i = 0; i < report->rows->len; i++) {
		const struct report_row *row = report_row_at(report, i);
		g_autofree char *name =
			g_strdup_printf("%s %s", report_value(report, row, 0),
					question->by_symbol ? report_value(report, row, 1) : "*");
		const struct report_row *wanted = g_hash_table_lookup(expected, name);

		assert_non_null(wanted);
		assert_int_equal(row->self.samples, wanted->self.samples);
		assert_int_equal(row->self.period, wanted->self.period);
		assert_int_equal(row->total, wanted->total);
		assert_true(i == 0 || row[-1].self.period >= row->self.period);
		g_hash_table_remove(expected, name);
	}
	return report->rows->len;
}

static void check_timeline(QueryRig *rig, const struct model *model,
			   const struct question *question)
{
	g_autoptr(Query) query = ask(rig, question);
	struct buckets buckets = { .step_ns = question->step_ns };

	assert_ok(query_lay_out(query, NULL, &buckets));
	assert_ok(query_sum(query, &(struct query_options){ .buckets = &buckets }));

	g_autofree struct sum *expected = g_new0(struct sum, buckets.count + 1);
	for (size_t i = 0; i < G_N_ELEMENTS(model->samples); i++) {
		if (!model_takes(model, i, question))
			continue;

		int64_t since_ns =
			RIG_EPOCH_NS + model->samples[i].ms * NS_PER_MS - buckets.start_ns;
		assert_in_range(since_ns, 0, buckets.count * buckets.step_ns - 1);
		sum_add(&expected[since_ns / buckets.step_ns], 1, model->samples[i].period);
	}
	for (size_t i = 0; i < buckets.count; i++) {
		assert_int_equal(query->totals->points[i].samples, expected[i].samples);
		assert_int_equal(query->totals->points[i].period, expected[i].period);
	}
}

static void check_questions(QueryRig *rig, GRand *random, const struct model *model)
{
	unsigned answered = 0;

	for (unsigned i = 0; i < QUERIES; i++) {
		struct question question = any_question(random, model);

		answered += check_report(rig, model, &question) > 0;
		check_timeline(rig, model, &question);
	}
	assert_in_range(answered, QUERIES / 2, QUERIES);
}

static void queries_equal_the_model(void **state)
{
	for (uint32_t seed = 0; seed < SEEDS; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		g_autoptr(QueryRig) rig = query_rig_new();
		g_autofree struct model *model = g_new0(struct model, 1);

		for (unsigned i = 0; i < STACKS; i++) {
			for (uint32_t left = 1 + below(random, DEPTH_MAX); left > 0; left--)
				model->stacks[i][left - 1] = any_function(random);
		}
		query_rig_add_symbols(rig, "app");
		query_rig_add_symbols(rig, "lib.so");
		for (unsigned host = 0; host < HOSTS - 2; host++)
			record_host(rig, random, model, host);
		check_questions(rig, random, model); /* in packs */

		query_rig_compact(rig);
		record_host(rig, random, model, HOSTS - 2);
		record_host(rig, random, model, HOSTS - 1);
		check_questions(rig, random, model); /* in both */

		query_rig_compact(rig);
		assert_int_not_equal(query_rig_count_fleet_rollups(rig), 0);
		check_questions(rig, random, model); /* in segments */
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(queries_equal_the_model),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
