#include "collector/export/plan.h"

#include "collector/export/source.h"
#include "collector/store/catalog.h"

struct survey {
	Plan *plan;
	GHashTable *pid_spaces; /* by host and boot */
	size_t chunks;
	size_t charged;
};

struct error *plan_charge(Plan *plan, size_t *charged, size_t bytes)
{
	TRY(replay_charge(plan->replay, (int64_t)bytes - (int64_t)*charged));
	*charged = bytes;
	return NULL;
}

static struct error *survey_records(Plan *plan, const struct chunk *chunk, struct span part,
				    const struct time_map *map, const GPtrArray *bindings)
{
	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		struct record record;
		struct loss loss;

		TRY(record_next(&records, &record));
		if (record.type == PERF_RECORD_MMAP2)
			TRY(kernel_space_add(plan->kernels, &record));
		if (record.type != PERF_RECORD_LOST && record.type != PERF_RECORD_LOST_SAMPLES)
			continue;
		TRY(loss_read(chunk, &record, &loss));

		struct binding *binding = g_ptr_array_index(bindings, loss.event->index);
		if (binding && plan_covers(plan, time_map_apply(map, loss.origin.time)))
			binding_note_loss(binding);
	}
	return NULL;
}

/* An import has no boot: nothing says that its pids are those of another. */
static uint32_t pid_space_of(struct survey *survey, const struct envelope *envelope)
{
	const char *boot = envelope->boot_id[0] ? envelope->boot_id : envelope->stream_id;
	char *key = g_strdup_printf("%zu %s%s", strlen(boot), boot, envelope->host);
	unsigned space = GPOINTER_TO_UINT(g_hash_table_lookup(survey->pid_spaces, key))
				 ?: g_hash_table_size(survey->pid_spaces) + 1;

	g_hash_table_replace(survey->pid_spaces, key, GUINT_TO_POINTER(space));
	return space;
}

static void keep_first(char **kept, const char *value)
{
	if (!*kept && value[0])
		*kept = g_strdup(value);
}

static struct error *survey_chunk(struct survey *survey, unsigned index, const struct chunk *chunk,
				  const struct time_map *map)
{
	Plan *plan = survey->plan;
	struct planned_stream *stream = &plan->streams[index];
	const struct envelope *envelope = chunk->envelope;
	g_autoptr(GPtrArray) bindings = NULL;

	g_array_append_val(stream->earliest, map->fleet_start);
	stream->pid_space = stream->pid_space ?: pid_space_of(survey, envelope);
	keep_first(&plan->arch, envelope->arch);
	keep_first(&plan->kernel_release, envelope->kernel_release);

	TRY(merged_events_bind(plan->events, index, chunk, &bindings));
	for (unsigned i = 0; i < bindings->len && !stream->first_event; i++) {
		if (!g_array_index(envelope->events, struct envelope_event, i).internal)
			stream->first_event = g_ptr_array_index(bindings, i);
	}
	TRY(survey_records(plan, chunk, chunk->parts.head, map, bindings));
	TRY(survey_records(plan, chunk, chunk->parts.body, map, bindings));
	return plan_charge(plan, &survey->charged,
			   ++survey->chunks * sizeof(int64_t) + merged_events_memory(plan->events) +
				   kernel_space_memory(plan->kernels));
}

static struct error *survey_stream(struct survey *survey, unsigned index)
{
	for (;;) {
		g_autoptr(Chunk) chunk = NULL;
		struct time_map map;

		TRY(replay_next_outline(survey->plan->replay, index, &chunk, &map));
		if (!chunk)
			break;
		TRY(survey_chunk(survey, index, chunk, &map));
	}

	/* A straggler makes a chunk start before the end of the one before it. */
	GArray *earliest = survey->plan->streams[index].earliest;
	for (unsigned i = earliest->len; i > 1; i--) {
		int64_t *time = &g_array_index(earliest, int64_t, i - 2);

		*time = MIN(time[0], time[1]);
	}
	return NULL;
}

static void list_streams(Plan *plan)
{
	plan->stream_count = replay_stream_count(plan->replay);
	plan->streams = g_new0(struct planned_stream, plan->stream_count);
	for (unsigned i = 0; i < plan->stream_count; i++) {
		const struct replay_stream *stream = replay_stream_at(plan->replay, i);

		plan->streams[i].stream = stream;
		plan->streams[i].earliest = g_array_new(false, false, sizeof(int64_t));
		plan->host =
			i == 0 || g_strcmp0(plan->host, stream->host) == 0 ? stream->host : NULL;
	}
}

struct error *plan_new(struct service *service, const Request *request, Plan **made)
{
	g_autoptr(Plan) plan = g_new0(Plan, 1);
	g_autoptr(GHashTable) spaces = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct survey survey = { .plan = plan, .pid_spaces = spaces };

	TRY(selection_from_request(request, catalog_now(service->catalog, NULL), &plan->selection));
	plan->events = merged_events_new(plan->selection->event);
	plan->kernels = kernel_space_new();
	TRY(replay_open(service, plan->selection, &plan->replay));
	list_streams(plan);
	for (unsigned i = 0; i < plan->stream_count; i++)
		TRY(survey_stream(&survey, i));
	TRY(merged_events_settle(plan->events));
	TRY(kernel_space_settle(plan->kernels));
	*made = g_steal_pointer(&plan);
	return NULL;
}

void plan_free(Plan *plan)
{
	if (!plan)
		return;
	for (unsigned i = 0; i < plan->stream_count; i++)
		g_array_unref(plan->streams[i].earliest);
	g_free(plan->streams);
	merged_events_free(plan->events);
	kernel_space_free(plan->kernels);
	g_clear_pointer(&plan->replay, replay_free);
	g_clear_pointer(&plan->selection, selection_free);
	g_free(plan->arch);
	g_free(plan->kernel_release);
	g_free(plan);
}
