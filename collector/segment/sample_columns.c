#include "collector/segment/sample_columns.h"

#include <stdlib.h>

enum {
	STEP_PROBES = 31
};
enum {
	SAME_TASK,
	NEW_TASK,
	FIRST_OLD_TASK
};
enum {
	NEW_STACK,
	FIRST_OLD_STACK
};

/* A sample is predicted from the previous one of the same counter. */
struct predictor {
	uint64_t time, step, period;
	uint32_t task;
	bool started;
};

typedef struct predictors {
	struct predictor *all;
	struct predictor **of_counter;
	uint32_t count;
} Predictors;

static void predictors_clear(struct predictors *predictors)
{
	g_free(predictors->all);
	g_free(predictors->of_counter);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Predictors, predictors_clear)

static struct predictors predictors_new(const struct block *block)
{
	uint32_t counters = interner_count(&block->counters);
	struct predictors predictors = { g_new0(struct predictor, counters),
					 g_new(struct predictor *, counters), 0 };
	g_auto(Interner) ids = interner_new(sizeof(uint64_t[2]));

	/* An import of one event has made up one id for all CPUs. */
	for (uint32_t i = 0; i < counters; i++) {
		const struct block_counter *counter =
			interner_at(&block->counters, struct block_counter, i);
		uint64_t key[2] = { counter->id, counter->cpu };

		predictors.of_counter[i] = &predictors.all[interner_add(&ids, &key)];
	}
	predictors.count = interner_count(&ids);
	return predictors;
}

static int compare_words(const void *a, const void *b)
{
	return (load_u64(a) > load_u64(b)) - (load_u64(a) < load_u64(b));
}

/* A timer's samples come a fixed step apart, give or take jitter: the median of the first ones. */
static void find_steps(const struct block *block, struct predictors *predictors)
{
	struct probes {
		uint64_t time, steps[STEP_PROBES];
		unsigned seen;
	};
	g_autofree struct probes *all = g_new0(struct probes, predictors->count);

	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		struct probes *probes =
			&all[predictors->of_counter[sample->counter] - predictors->all];
		if (probes->seen > STEP_PROBES)
			continue;
		if (probes->seen++)
			probes->steps[probes->seen - 2] = sample->time - probes->time;
		probes->time = sample->time;
	}
	for (uint32_t i = 0; i < predictors->count; i++) {
		unsigned steps = MAX(all[i].seen, 1) - 1;
		qsort(all[i].steps, steps, sizeof(uint64_t), compare_words);
		predictors->all[i].step = all[i].steps[steps / 2];
	}
}

static uint64_t predict_time(const struct predictor *predictor, uint64_t time_before)
{
	return predictor->started ? predictor->time + predictor->step : time_before;
}

static void write_times(Codec *codec, GByteArray *out, const struct block *block,
			struct predictors *predictors)
{
	uint64_t *values = codec_values(codec, predictors->count);
	uint64_t before = 0;

	find_steps(block, predictors);
	for (uint32_t i = 0; i < predictors->count; i++)
		values[i] = predictors->all[i].step;
	column_put(codec, out, predictors->count);

	values = codec_values(codec, block->samples->len);
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		struct predictor *predictor = predictors->of_counter[sample->counter];

		values[i] = zigzag(sample->time - predict_time(predictor, before));
		predictor->time = before = sample->time;
		predictor->started = true;
	}
	column_put(codec, out, block->samples->len);
}

static struct error *read_times(Codec *codec, struct cursor *input, struct block *block,
				struct predictors *predictors)
{
	struct block_sample *samples = block_samples(block);
	uint64_t *values = NULL;
	uint64_t before = 0;

	TRY(column_take(codec, input, predictors->count, &values));
	for (uint32_t i = 0; i < predictors->count; i++)
		predictors->all[i].step = values[i];

	TRY(column_take(codec, input, block->samples->len, &values));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct predictor *predictor = predictors->of_counter[samples[i].counter];

		before = predict_time(predictor, before) + unzigzag(values[i]);
		samples[i].time = predictor->time = before;
		predictor->started = true;
	}
	return NULL;
}

/* Tasks are numbered as they appear, so one is the counter's last, the next new one, or recent. */
static void write_tasks(Codec *codec, GByteArray *out, const struct block *block,
			struct predictors *predictors)
{
	uint64_t *values = codec_values(codec, block->samples->len);
	uint32_t seen = 0;

	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		struct predictor *predictor = predictors->of_counter[sample->counter];

		g_assert(sample->task <= seen);
		if (sample->task == seen) {
			values[i] = NEW_TASK;
			seen++;
		} else {
			values[i] = sample->task == predictor->task
					    ? SAME_TASK
					    : FIRST_OLD_TASK + (seen - 1 - sample->task);
		}
		predictor->task = sample->task;
	}
	column_put(codec, out, block->samples->len);
}

static struct error *read_tasks(Codec *codec, struct cursor *input, struct block *block,
				struct predictors *predictors)
{
	struct block_sample *samples = block_samples(block);
	uint32_t count = interner_count(&block->tasks);
	uint64_t *values = NULL;
	uint32_t seen = 0;

	TRY(column_take(codec, input, block->samples->len, &values));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		struct predictor *predictor = predictors->of_counter[samples[i].counter];

		if (values[i] != SAME_TASK)
			predictor->task = values[i] == NEW_TASK
						  ? seen++
						  : seen - 1 - (values[i] - FIRST_OLD_TASK);
		if (G_UNLIKELY(predictor->task >= MIN(seen, count)))
			return segment_malformed("a sample's task");
		samples[i].task = predictor->task;
	}
	return NULL;
}

static void write_periods(Codec *codec, GByteArray *out, const struct block *block,
			  struct predictors *predictors)
{
	uint64_t *values = codec_values(codec, block->samples->len);

	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		struct predictor *predictor = predictors->of_counter[sample->counter];

		values[i] = zigzag(sample->period - predictor->period);
		predictor->period = sample->period;
	}
	column_put(codec, out, block->samples->len);
}

static struct error *read_periods(Codec *codec, struct cursor *input, struct block *block,
				  struct predictors *predictors)
{
	struct block_sample *samples = block_samples(block);
	uint64_t *values = NULL;

	TRY(column_take(codec, input, block->samples->len, &values));
	for (uint32_t i = 0; i < block->samples->len; i++)
		samples[i].period = predictors->of_counter[samples[i].counter]->period +=
			unzigzag(values[i]);
	return NULL;
}

static const struct field number_field[] = { { 0, sizeof(uint32_t), true }, { 0 } };

/* The block numbers its stacks as they appear: frequent ones appear early, and get short codes. */
static void write_stacks(Codec *codec, GByteArray *out, const struct block *block)
{
	g_auto(Interner) own = interner_new(sizeof(uint32_t));
	uint64_t *values = codec_values(codec, block->samples->len);

	for (uint32_t i = 0; i < block->samples->len; i++) {
		uint32_t seen = interner_count(&own);
		uint32_t number = interner_add(&own, &block_samples(block)[i].stack);
		values[i] = number == seen ? NEW_STACK : FIRST_OLD_STACK + number;
	}
	column_put(codec, out, block->samples->len);
	table_put(codec, out, own.items, number_field);
}

static struct error *read_stacks(Codec *codec, struct cursor *input, struct block *block,
				 uint32_t stack_count)
{
	g_autoptr(GArray) own = g_array_new(false, false, sizeof(uint32_t));
	struct block_sample *samples = block_samples(block);
	struct cursor codes = *input;
	uint64_t *values = NULL;
	uint32_t seen = 0;

	column_skip(input);
	TRY(table_take(codec, input, own, number_field));
	for (uint32_t i = 0; i < own->len; i++) {
		if (g_array_index(own, uint32_t, i) >= stack_count)
			return segment_malformed("a sample's stack");
	}
	TRY(column_take(codec, &codes, block->samples->len, &values));
	for (uint32_t i = 0; i < block->samples->len; i++) {
		uint64_t number = values[i] == NEW_STACK ? seen : values[i] - FIRST_OLD_STACK;

		seen += values[i] == NEW_STACK;
		if (G_UNLIKELY(number >= own->len))
			return segment_malformed("a sample's stack");
		samples[i].stack = g_array_index(own, uint32_t, number);
	}
	return NULL;
}

void sample_columns_write(Codec *codec, GByteArray *out, const struct block *block)
{
	g_auto(Predictors) predictors = predictors_new(block);
	uint64_t *values = codec_values(codec, block->samples->len);

	for (uint32_t i = 0; i < block->samples->len; i++)
		values[i] = block_samples(block)[i].counter;
	column_put(codec, out, block->samples->len);
	write_tasks(codec, out, block, &predictors);
	write_periods(codec, out, block, &predictors);
	write_times(codec, out, block, &predictors);
	write_stacks(codec, out, block);
}

struct error *sample_columns_read(Codec *codec, struct cursor *input, size_t count, unsigned parts,
				  uint32_t stack_count, struct block *block)
{
	g_auto(Predictors) predictors = predictors_new(block);
	uint64_t *values = NULL;

	TRY(column_take(codec, input, count, &values));
	g_array_set_size(block->samples, count);
	for (uint32_t i = 0; i < count; i++) {
		if (G_UNLIKELY(values[i] >= interner_count(&block->counters)))
			return segment_malformed("a sample's lane");
		block_samples(block)[i] = (struct block_sample){ .counter = values[i] };
	}
	TRY(read_tasks(codec, input, block, &predictors));
	TRY(read_periods(codec, input, block, &predictors));
	if (parts & BLOCK_TIMES) {
		TRY(read_times(codec, input, block, &predictors));
	} else {
		column_skip(input);
		column_skip(input);
	}
	return parts & BLOCK_STACKS ? read_stacks(codec, input, block, stack_count) : NULL;
}
