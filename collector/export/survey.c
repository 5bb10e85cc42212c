#include "collector/export/survey.h"

#include "collector/export/feed.h"
#include "collector/query/choice.h"
#include "collector/store/catalog.h"

struct surveyor {
	Survey *survey;
	GHashTable *pid_spaces; /* by host and boot */
	size_t chunks;
	size_t charged;
};

struct error *survey_charge(Survey *survey, size_t *charged, size_t bytes)
{
	int64_t growth = (int64_t)bytes - (int64_t)*charged;

	/* A charge that is refused counts too. */
	*charged = bytes;
	return replay_charge(survey->replay, growth);
}

static struct error *survey_records(Survey *survey, const struct chunk *chunk, struct span part,
				    const struct time_map *map, const GPtrArray *bindings)
{
	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		struct record record;
		struct loss loss;

		TRY(record_next(&records, &record));
		if (record.type == PERF_RECORD_MMAP2)
			TRY(kernel_space_add(survey->kernels, &record));
		if (record.type != PERF_RECORD_LOST && record.type != PERF_RECORD_LOST_SAMPLES)
			continue;
		TRY(loss_read(chunk, &record, &loss));

		struct binding *binding = g_ptr_array_index(bindings, loss.event->index);
		if (binding && survey_covers(survey, time_map_apply(map, loss.origin.time)))
			binding_note_loss(binding);
	}
	return NULL;
}

/* An import has no boot: nothing says that its pids are those of another. */
static uint32_t pid_space_of(struct surveyor *surveyor, const struct envelope *envelope)
{
	const char *boot = envelope->boot_id[0] ? envelope->boot_id : envelope->stream_id;
	char *key = g_strdup_printf("%zu %s%s", strlen(boot), boot, envelope->host);
	unsigned space = GPOINTER_TO_UINT(g_hash_table_lookup(surveyor->pid_spaces, key))
				 ?: g_hash_table_size(surveyor->pid_spaces) + 1;

	g_hash_table_replace(surveyor->pid_spaces, key, GUINT_TO_POINTER(space));
	return space;
}

static void keep_first(char **kept, const char *value)
{
	if (!*kept && value[0])
		*kept = g_strdup(value);
}

static struct error *survey_chunk(struct surveyor *surveyor, unsigned index,
				  const struct chunk *chunk, const struct time_map *map)
{
	Survey *survey = surveyor->survey;
	struct surveyed_stream *stream = &survey->streams[index];
	const struct envelope *envelope = chunk->envelope;
	g_autoptr(GPtrArray) bindings = NULL;

	g_array_append_val(stream->earliest, map->fleet_start);
	stream->pid_space = stream->pid_space ?: pid_space_of(surveyor, envelope);
	keep_first(&survey->arch, envelope->arch);
	keep_first(&survey->kernel_release, envelope->kernel_release);

	TRY(merged_events_bind(survey->events, index, chunk, &bindings));
	for (unsigned i = 0; i < bindings->len && !stream->first_event; i++) {
		if (!g_array_index(envelope->events, struct envelope_event, i).internal)
			stream->first_event = g_ptr_array_index(bindings, i);
	}
	TRY(survey_records(survey, chunk, chunk->parts.head, map, bindings));
	TRY(survey_records(survey, chunk, chunk->parts.body, map, bindings));
	return survey_charge(survey, &surveyor->charged,
			     ++surveyor->chunks * sizeof(int64_t) +
				     merged_events_memory(survey->events) +
				     kernel_space_memory(survey->kernels));
}

static struct error *survey_stream(struct surveyor *surveyor, unsigned index)
{
	for (;;) {
		g_autoptr(Chunk) chunk = NULL;
		struct time_map map;

		TRY(replay_next_outline(surveyor->survey->replay, index, &chunk, &map));
		if (!chunk)
			break;
		TRY(survey_chunk(surveyor, index, chunk, &map));
	}

	/* A straggler makes a chunk start before the end of the one before it. */
	GArray *earliest = surveyor->survey->streams[index].earliest;
	for (unsigned i = earliest->len; i > 1; i--) {
		int64_t *time = &g_array_index(earliest, int64_t, i - 2);

		*time = MIN(time[0], time[1]);
	}
	return NULL;
}

static void list_streams(Survey *survey)
{
	survey->stream_count = replay_stream_count(survey->replay);
	survey->streams = g_new0(struct surveyed_stream, survey->stream_count);
	for (unsigned i = 0; i < survey->stream_count; i++) {
		const struct replay_stream *stream = replay_stream_at(survey->replay, i);

		survey->streams[i].stream = stream;
		survey->streams[i].earliest = g_array_new(false, false, sizeof(int64_t));
		survey->host =
			i == 0 || g_strcmp0(survey->host, stream->host) == 0 ? stream->host : NULL;
	}
}

/* AutoFDO reads no recording that has cgroups, and perf2bolt none that has stacks. */
static struct error *read_omitted_fields(const Request *request, uint64_t *fields)
{
	bool stacks, cgroups;

	TRY(request_flag(request, "stacks", true, &stacks));
	TRY(request_flag(request, "cgroups", false, &cgroups));
	*fields = (stacks ? 0 : PERF_SAMPLE_CALLCHAIN) | (cgroups ? 0 : PERF_SAMPLE_CGROUP);
	return NULL;
}

struct error *survey_new(struct service *service, Request *request, Survey **made)
{
	g_autoptr(Survey) survey = g_new0(Survey, 1);
	g_autoptr(GHashTable) spaces = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct surveyor surveyor = { .survey = survey, .pid_spaces = spaces };
	uint64_t omitted_fields;

	TRY(read_omitted_fields(request, &omitted_fields));
	TRY(selection_from_request(request, catalog_now(service->catalog, NULL),
				   &survey->selection));
	survey->service = service;
	survey->events = merged_events_new(survey->selection->event, omitted_fields);
	survey->kernels = kernel_space_new();
	TRY(replay_open(service, survey->selection, &survey->replay));
	list_streams(survey);
	for (unsigned i = 0; i < survey->stream_count; i++)
		TRY(survey_stream(&surveyor, i));
	TRY(merged_events_settle(survey->events));
	TRY(kernel_space_settle(survey->kernels));
	replay_add_warnings(survey->replay, request);
	*made = g_steal_pointer(&survey);
	return NULL;
}

void survey_free(Survey *survey)
{
	if (!survey)
		return;
	for (unsigned i = 0; i < survey->stream_count; i++)
		g_array_unref(survey->streams[i].earliest);
	g_free(survey->streams);
	merged_events_free(survey->events);
	kernel_space_free(survey->kernels);
	g_clear_pointer(&survey->replay, replay_free);
	g_clear_pointer(&survey->selection, selection_free);
	g_free(survey->arch);
	g_free(survey->kernel_release);
	g_free(survey);
}
