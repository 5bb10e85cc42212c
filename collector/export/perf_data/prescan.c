#include "collector/export/perf_data/prescan.h"

#include "collector/export/perf_data/chunk_cursor.h"

struct prescan_state {
	Prescan *prescan;
	GHashTable *pid_spaces; /* by host and boot */
	size_t chunks;
	size_t charged;
};

struct error *prescan_charge(Prescan *prescan, size_t *charged, size_t bytes)
{
	int64_t growth = (int64_t)bytes - (int64_t)*charged;

	/* A charge that is refused counts too. */
	*charged = bytes;
	return replay_charge(prescan->replay, growth);
}

static struct error *prescan_records(Prescan *prescan, const struct chunk *chunk, struct span part,
				     const struct time_map *map, const GPtrArray *bindings)
{
	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		struct record record;
		struct counter_loss loss;

		TRY(record_next(&records, &record));
		if (record.type == PERF_RECORD_MMAP2)
			TRY(kernel_space_add(prescan->kernels, &record));
		if (record.type != PERF_RECORD_LOST && record.type != PERF_RECORD_LOST_SAMPLES)
			continue;
		TRY(counter_loss_read(chunk, &record, &loss));

		struct binding *binding = g_ptr_array_index(bindings, loss.event->index);
		if (binding && prescan_covers(prescan, time_map_apply(map, loss.sample_id.time)))
			binding_mark_loss(binding);
	}
	return NULL;
}

/* An import has no boot: nothing says that its pids are those of another. */
static uint32_t pid_space_of(struct prescan_state *state, const struct envelope *envelope)
{
	const char *boot = envelope->boot_id[0] ? envelope->boot_id : envelope->stream_id;
	char *key = g_strdup_printf("%zu %s%s", strlen(boot), boot, envelope->host);
	unsigned space = GPOINTER_TO_UINT(g_hash_table_lookup(state->pid_spaces, key))
				 ?: g_hash_table_size(state->pid_spaces) + 1;

	g_hash_table_replace(state->pid_spaces, key, GUINT_TO_POINTER(space));
	return space;
}

static void keep_first(char **kept, const char *value)
{
	if (!*kept && value[0])
		*kept = g_strdup(value);
}

static struct error *prescan_chunk(struct prescan_state *state, unsigned index,
				   const struct chunk *chunk, const struct time_map *map)
{
	Prescan *prescan = state->prescan;
	struct prescan_stream *stream = &prescan->streams[index];
	const struct envelope *envelope = chunk->envelope;
	g_autoptr(GPtrArray) bindings = NULL;

	g_array_append_val(stream->earliest, map->fleet_start);
	stream->pid_space = stream->pid_space ?: pid_space_of(state, envelope);
	keep_first(&prescan->arch, envelope->arch);
	keep_first(&prescan->kernel_release, envelope->kernel_release);

	TRY(merged_events_bind(prescan->events, index, chunk, &bindings));
	for (unsigned i = 0; i < bindings->len && !stream->first_event; i++) {
		if (!g_array_index(envelope->events, struct envelope_event, i).internal)
			stream->first_event = g_ptr_array_index(bindings, i);
	}
	TRY(prescan_records(prescan, chunk, chunk->parts.head, map, bindings));
	TRY(prescan_records(prescan, chunk, chunk->parts.body, map, bindings));
	return prescan_charge(prescan, &state->charged,
			      ++state->chunks * sizeof(int64_t) +
				      merged_events_memory(prescan->events) +
				      kernel_space_memory(prescan->kernels));
}

static struct error *prescan_stream(struct prescan_state *state, unsigned index)
{
	for (;;) {
		g_autoptr(Chunk) chunk = NULL;
		struct time_map map;

		TRY(replay_next_without_samples(state->prescan->replay, index, &chunk, &map));
		if (!chunk)
			break;
		TRY(prescan_chunk(state, index, chunk, &map));
	}

	/* A late record makes a chunk start before the end of the one before it. */
	GArray *earliest = state->prescan->streams[index].earliest;
	for (unsigned i = earliest->len; i > 1; i--) {
		int64_t *time = &g_array_index(earliest, int64_t, i - 2);

		*time = MIN(time[0], time[1]);
	}
	return NULL;
}

static void list_streams(Prescan *prescan)
{
	prescan->stream_count = replay_stream_count(prescan->replay);
	prescan->streams = g_new0(struct prescan_stream, prescan->stream_count);
	for (unsigned i = 0; i < prescan->stream_count; i++) {
		const struct replay_stream *stream = replay_stream_at(prescan->replay, i);

		prescan->streams[i].stream = stream;
		prescan->streams[i].earliest = g_array_new(false, false, sizeof(int64_t));
		prescan->host =
			i == 0 || g_strcmp0(prescan->host, stream->host) == 0 ? stream->host : NULL;
	}
}

struct error *prescan_new(struct query_context context, struct selection *selection,
			  const struct perf_data_options *options, Prescan **made)
{
	g_autoptr(Prescan) prescan = g_new0(Prescan, 1);
	g_autoptr(GHashTable) spaces = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct prescan_state state = { .prescan = prescan, .pid_spaces = spaces };
	uint64_t omitted_fields = (options->stacks ? 0 : PERF_SAMPLE_CALLCHAIN) |
				  (options->cgroups ? 0 : PERF_SAMPLE_CGROUP);

	prescan->selection = selection;
	prescan->symbols = context.symbols;
	prescan->events = merged_events_new(prescan->selection->event, omitted_fields);
	prescan->kernels = kernel_space_new();
	TRY(replay_open(context, prescan->selection, &prescan->replay));
	list_streams(prescan);
	for (unsigned i = 0; i < prescan->stream_count; i++)
		TRY(prescan_stream(&state, i));
	TRY(merged_events_finish(prescan->events));
	TRY(kernel_space_finish(prescan->kernels));
	*made = g_steal_pointer(&prescan);
	return NULL;
}

void prescan_free(Prescan *prescan)
{
	if (!prescan)
		return;
	for (unsigned i = 0; i < prescan->stream_count; i++)
		g_array_unref(prescan->streams[i].earliest);
	g_free(prescan->streams);
	merged_events_free(prescan->events);
	kernel_space_free(prescan->kernels);
	g_clear_pointer(&prescan->replay, replay_free);
	g_clear_pointer(&prescan->selection, selection_free);
	g_free(prescan->arch);
	g_free(prescan->kernel_release);
	g_free(prescan);
}
