#include "collector/query/results/thread_life.h"

#include "shared/perf/sideband.h"

static int compare_sightings(const void *first, const void *second)
{
	const struct sighting *a = first;
	const struct sighting *b = second;

	if (a->stream != b->stream)
		return a->stream < b->stream ? -1 : 1;
	return (a->chunk.perf_end > b->chunk.perf_end) - (a->chunk.perf_end < b->chunk.perf_end);
}

static int compare_events(const void *first, const void *second)
{
	const struct life_event *a = first;
	const struct life_event *b = second;

	return (a->time_ns > b->time_ns) - (a->time_ns < b->time_ns);
}

static bool continues(const struct sighting *before, const struct sighting *sighting)
{
	return before->stream == sighting->stream && !before->lossy &&
	       MAX(sighting->chunk.perf_start, 1) - 1 <= before->chunk.perf_end;
}

/* A tid may be given anew, so the thread is gone from an EXIT only until the next FORK. */
static void list_absences(GArray *events, range_handler *absent, void *context)
{
	int64_t since_ns = INT64_MIN;
	bool gone = false;

	g_array_sort(events, compare_events);
	for (unsigned i = 0; i < events->len; i++) {
		const struct life_event *event = &g_array_index(events, struct life_event, i);

		if (!event->exits && (gone || i == 0))
			absent(context, since_ns, event->time_ns);
		since_ns = gone ? since_ns : event->time_ns;
		gone = event->exits;
	}
	if (gone)
		absent(context, since_ns, INT64_MAX);
}

void thread_life_list(struct thread_life *life, const struct life_handlers *handlers)
{
	void *context = handlers->context;

	g_array_sort(life->sightings, compare_sightings);
	for (unsigned i = 0; i < life->sightings->len; i++) {
		const struct sighting *seen = &g_array_index(life->sightings, struct sighting, i);

		if (seen->lossy)
			handlers->lossy(context, seen->chunk.fleet_start, seen->chunk.fleet_end);
		else if (i > 0 && continues(seen - 1, seen))
			handlers->alive(context, MIN(seen[-1].last_ns, seen->last_ns),
					seen->last_ns);
		else
			handlers->alive(context, MAX(seen->first_ns, seen->complete_ns),
					seen->last_ns);
	}
	list_absences(life->events, handlers->absent, context);
}

void chunk_position_advance(struct chunk_position *position, const struct block *block)
{
	const struct block_chunk *chunk = block_chunk_at(block, position->index++);

	position->sample += chunk->samples;
	position->sideband += chunk->sidebands;
	position->records += (size_t)chunk->envelope_size + chunk->preamble_size +
			     chunk->head_size + chunk->sidebands_size + chunk->foreign_size;
}

static const struct sideband *sideband_at(const struct block *block,
					  const struct chunk_position *position, uint32_t index)
{
	return &g_array_index(block->sidebands, struct sideband, position->sideband + index);
}

/* Events share rings, so a LOST record of any of them may hide the start or end of a wait. */
bool chunk_is_lossy(const struct block *block, const struct chunk_position *position)
{
	for (uint32_t i = 0; i < block_chunk_at(block, position->index)->sidebands; i++) {
		const struct sideband *sideband = sideband_at(block, position, i);

		if (sideband->lost && sideband->type != SIDEBAND_UNSAMPLED)
			return true;
	}
	return false;
}

struct error *chunk_list_life_events(const struct block *block,
				     const struct chunk_position *position,
				     life_event_handler *take, void *context)
{
	const struct block_chunk *chunk = block_chunk_at(block, position->index);
	struct cursor records = cursor_over(span_of_array(block->records));

	cursor_span(&records, position->records + chunk->envelope_size + chunk->preamble_size +
				      chunk->head_size);

	struct cursor body = cursor_over(cursor_span(&records, chunk->sidebands_size));
	for (uint32_t i = 0; !records.overrun && i < chunk->sidebands && cursor_left(&body); i++) {
		int64_t time_ns =
			time_map_apply(&chunk->map, sideband_at(block, position, i)->time);
		struct record record;
		struct task_record task;

		TRY(record_next(&body, &record));
		if (record.type != PERF_RECORD_FORK && record.type != PERF_RECORD_EXIT)
			continue;
		TRY(task_record_parse(&record, &task));
		take(context, task.pid, task.tid,
		     (struct life_event){ time_ns, record.type == PERF_RECORD_EXIT });
	}
	return NULL;
}
