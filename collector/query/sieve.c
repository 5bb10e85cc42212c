#include "collector/query/sieve.h"

#include <stdio.h>

#include "collector/query/container.h"
#include "collector/query/overlap.h"

enum {
	NUMBER_SIZE = 12
};

/* Tasks that differ only in what the query does not ask about share a verdict. */
struct subject {
	struct task task;
	uint64_t cpu;
};

typedef struct verdict_cache {
	struct interner subjects;
	GArray *verdicts; /* for each of subjects */
	struct task_verdict {
		bool known;
		uint32_t cpu, verdict;
	} * of_task;
} VerdictCache;

static void verdict_cache_clear(struct verdict_cache *cache)
{
	interner_clear(&cache->subjects);
	g_array_unref(cache->verdicts);
	g_free(cache->of_task);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(VerdictCache, verdict_cache_clear)

struct sieve sieve_make(const struct selection *selection, Groups *groups, int event)
{
	struct sieve sieve = { selection, groups, event };

	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++)
		sieve.uses[key] = selection_uses(selection, key) || groups_use(groups, key);
	return sieve;
}

bool sieve_needs_samples(const struct sieve *sieve)
{
	return sieve->uses[SAMPLE_KEY_PID] || sieve->uses[SAMPLE_KEY_TID] ||
	       sieve->uses[SAMPLE_KEY_CPU];
}

static bool uses_cgroup(const struct sieve *sieve)
{
	return sieve->uses[SAMPLE_KEY_CGROUP] || sieve->uses[SAMPLE_KEY_CONTAINER] ||
	       sieve->uses[SAMPLE_KEY_UNIT] || sieve->uses[SAMPLE_KEY_POD];
}

bool sieve_needs_strings(const struct sieve *sieve)
{
	return sieve->uses[SAMPLE_KEY_COMM] || uses_cgroup(sieve);
}

static const char *decimal(char text[NUMBER_SIZE], uint32_t number)
{
	(void)snprintf(text, NUMBER_SIZE, "%d", (int32_t)number);
	return text;
}

struct error *sieve_task(const struct sieve *sieve, const struct sifted *source,
			 const struct task *task, uint32_t cpu, uint32_t *verdict)
{
	/* The kernel cuts a command at 15 bytes, even within a character. */
	g_autofree char *comm =
		sieve->uses[SAMPLE_KEY_COMM]
			? g_utf8_make_valid(dictionary_string(source->dictionary, task->comm), -1)
			: NULL;
	g_autofree char *cgroup =
		uses_cgroup(sieve)
			? g_utf8_make_valid(dictionary_string(source->dictionary, task->cgroup), -1)
			: NULL;
	g_autofree char *container =
		sieve->uses[SAMPLE_KEY_CONTAINER] ? container_of_cgroup(cgroup) : NULL;
	g_autofree char *unit = sieve->uses[SAMPLE_KEY_UNIT] ? unit_of_cgroup(cgroup) : NULL;
	g_autofree char *pod = sieve->uses[SAMPLE_KEY_POD] ? pod_of_cgroup(cgroup) : NULL;
	char numbers[3][NUMBER_SIZE];
	const char *own[SAMPLE_KEY_COUNT] = { [SAMPLE_KEY_COMM] = comm,
					      [SAMPLE_KEY_CGROUP] = cgroup,
					      [SAMPLE_KEY_CONTAINER] = container,
					      [SAMPLE_KEY_UNIT] = unit,
					      [SAMPLE_KEY_POD] = pod };

	if (sieve_needs_samples(sieve)) {
		own[SAMPLE_KEY_PID] = decimal(numbers[0], task->pid);
		own[SAMPLE_KEY_TID] = decimal(numbers[1], task->tid);
		own[SAMPLE_KEY_CPU] = decimal(numbers[2], cpu);
	}
	*verdict = VERDICT_UNMATCHED;
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (sieve->uses[key] && !selection_takes(sieve->selection, key, own[key]))
			return NULL;
	}
	return groups_find(sieve->groups, source->stream, own, verdict);
}

static struct error *judge(const struct sieve *sieve, const struct sifted *source,
			   struct verdict_cache *cache, const struct task *task, uint32_t cpu,
			   uint32_t *verdict)
{
	struct subject subject = {
		.task.pid = sieve->uses[SAMPLE_KEY_PID] ? task->pid : 0,
		.task.tid = sieve->uses[SAMPLE_KEY_TID] ? task->tid : 0,
		.task.comm = sieve->uses[SAMPLE_KEY_COMM] ? task->comm : NO_STRING,
		.task.cgroup = uses_cgroup(sieve) ? task->cgroup : NO_STRING,
		.cpu = cpu,
	};
	uint32_t index = interner_add(&cache->subjects, &subject);

	if (index == cache->verdicts->len) {
		TRY(sieve_task(sieve, source, &subject.task, cpu, verdict));
		g_array_append_vals(cache->verdicts, verdict, 1);
	}
	*verdict = g_array_index(cache->verdicts, uint32_t, index);
	return NULL;
}

/* Marks the samples that lie outside the selection's time, and clears the others' verdicts. */
static void sift_times(const struct selection *selection, const struct block *block,
		       uint32_t *verdicts)
{
	for (uint32_t c = 0, i = 0; c < block->chunks->len; c++) {
		const struct block_chunk *chunk = block_chunk_at(block, c);
		bool touched =
			selection_touches(selection, chunk->map.fleet_start, chunk->map.fleet_end);
		bool at_edge = touched && !selection_covers(selection, chunk->map.fleet_start,
							    chunk->map.fleet_end);

		for (uint32_t past = i + chunk->samples; i < past; i++) {
			bool inside = touched;
			if (at_edge) {
				int64_t time =
					time_map_apply(&chunk->map, block_samples(block)[i].time);
				inside = selection_covers(selection, time, time);
			}
			verdicts[i] = inside ? 0 : VERDICT_OUTSIDE;
		}
	}
}

struct error *sieve_block(const struct sieve *sieve, const struct sifted *source,
			  const struct block *block, uint32_t *verdicts)
{
	g_auto(VerdictCache) cache = {
		interner_new(sizeof(struct subject)),
		g_array_new(false, false, sizeof(uint32_t)),
		g_new0(struct task_verdict, interner_count(&block->tasks)),
	};

	sift_times(sieve->selection, block, verdicts);
	if (source->stream->overlap)
		overlap_mark_samples(source->stream->overlap, source->dictionary, block,
				     VERDICT_OUTSIDE, verdicts);
	for (uint32_t i = 0; i < block->samples->len; i++) {
		const struct block_sample *sample = &block_samples(block)[i];
		const struct lane *lane = interner_at(&block->lanes, struct lane, sample->lane);
		struct task_verdict *latest = &cache.of_task[sample->task];
		uint32_t cpu = sieve->uses[SAMPLE_KEY_CPU] ? lane->cpu : 0;

		if (verdicts[i] == VERDICT_OUTSIDE ||
		    !sieve_takes_event(sieve, source->stream, lane->event)) {
			verdicts[i] = VERDICT_OUTSIDE;
			continue;
		}
		if (G_UNLIKELY(!latest->known || latest->cpu != cpu)) {
			*latest = (struct task_verdict){ true, cpu };
			TRY(judge(sieve, source, &cache,
				  interner_at(&block->tasks, struct task, sample->task), cpu,
				  &latest->verdict));
		}
		verdicts[i] = source->focused && !source->focused[sample->stack] ? VERDICT_UNMATCHED
										 : latest->verdict;
	}
	return NULL;
}
