#include "collector/export/perf_data/prescan.h"

#include "collector/export/perf_data/chunk_cursor.h"
#include "collector/export/perf_data/pid_map.h"
#include "shared/heap.h"

enum {
	/* What a chunk may take while it is merged. Its samples' depth is not known yet. */
	SAMPLE_BYTES_MAX = 8 << 10,
	USUAL_CHUNK_BYTES_MAX = 4 << 20,
	CURSOR_BYTES = 32 << 10,
	/* Of the prescan and the replay. */
	STREAM_BYTES = 128,
	/* Divisors of the budget, in a download that is not wide. */
	CURSORS_SHARE = 2,
	PIDS_SHARE = 8,
};

struct prescan_state {
	Prescan *prescan;
	GHashTable *pid_spaces; /* by host and boot */
	GArray *chunk_bytes;    /* uint32_t: an upper estimate for each chunk */
	uint64_t forks;
	size_t charged;
};

static struct error *prescan_mapping(Prescan *prescan, const struct record *record)
{
	struct mmap_record mmap;

	TRY(kernel_space_add(prescan->kernels, record));
	if (prescan->stream_count == 1)
		return NULL;
	TRY(mmap_record_parse(record, &mmap));
	if (!mmap_is_host_code(&mmap) || mmap_is_kernel(&mmap))
		return NULL;
	if (!prescan->has_vdso && g_str_equal(mmap.path, "[vdso]")) {
		prescan->has_vdso = true;
		prescan->vdso = mmap.module;
	}
	prescan->has_jit |= mmap.module.kind == MODULE_JIT;
	if (mmap.module.size)
		dso_collisions_expect(prescan->collisions, &mmap.module,
				      mapping_shown_path(&(struct mapping){
					      .module = mmap.module, .path = (char *)mmap.path }));
	return NULL;
}

static struct error *prescan_records(struct prescan_state *state, const struct chunk *chunk,
				     struct span part, const struct time_map *map,
				     const GPtrArray *bindings)
{
	Prescan *prescan = state->prescan;

	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		struct record record;
		struct counter_loss loss;

		TRY(record_next(&records, &record));
		if (record.type == PERF_RECORD_MMAP2)
			TRY(prescan_mapping(prescan, &record));
		state->forks += record.type == PERF_RECORD_FORK;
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

static uint32_t estimate_bytes(const struct chunk *chunk)
{
	const struct envelope *envelope = chunk->envelope;
	uint64_t samples = 0;

	for (unsigned i = 0; i < envelope->events->len; i++)
		samples +=
			MIN(g_array_index(envelope->events, struct envelope_event, i).chunk.samples,
			    UINT32_MAX);

	uint64_t most = CLAMP(envelope->cut_bytes, USUAL_CHUNK_BYTES_MAX, CHUNK_STREAM_MAX_SIZE);
	return CURSOR_BYTES + 3 * chunk->parts.head.size + MIN(samples * SAMPLE_BYTES_MAX, most);
}

static size_t prescan_memory(const Prescan *prescan)
{
	return (size_t)prescan->stream_count * STREAM_BYTES +
	       prescan->chunks->len * sizeof(struct prescan_chunk) +
	       merged_events_memory(prescan->events) + kernel_space_memory(prescan->kernels) +
	       dso_collisions_memory(prescan->collisions);
}

static struct error *prescan_chunk(void *context, const struct chunk *chunk,
				   const struct time_map *map, struct replay_position position)
{
	struct prescan_state *state = context;
	Prescan *prescan = state->prescan;
	struct prescan_stream *stream = &prescan->streams[position.stream];
	const struct envelope *envelope = chunk->envelope;
	g_autoptr(GPtrArray) bindings = NULL;

	g_array_append_vals(prescan->chunks,
			    &(struct prescan_chunk){ map->fleet_start, map->fleet_end, position },
			    1);
	g_array_append_vals(state->chunk_bytes, &(uint32_t){ estimate_bytes(chunk) }, 1);
	stream->chunk_count++;
	stream->pid_space = stream->pid_space ?: pid_space_of(state, envelope);
	keep_first(&prescan->arch, envelope->arch);
	keep_first(&prescan->kernel_release, envelope->kernel_release);

	TRY(merged_events_bind(prescan->events, position.stream, chunk, &bindings));
	for (unsigned i = 0; i < bindings->len && !stream->first_event; i++) {
		if (!g_array_index(envelope->events, struct envelope_event, i).internal)
			stream->first_event = g_ptr_array_index(bindings, i);
	}
	TRY(prescan_records(state, chunk, chunk->parts.head, map, bindings));
	TRY(prescan_records(state, chunk, chunk->parts.body, map, bindings));
	return budget_track(prescan->budget, &state->charged, prescan_memory(prescan));
}

static struct error *prescan_stream(struct prescan_state *state, unsigned index)
{
	Prescan *prescan = state->prescan;
	uint32_t first = prescan->streams[index].first_chunk = prescan->chunks->len;

	TRY(replay_list(prescan->replay, index, prescan_chunk, state));

	/* A late record makes a chunk start before the end of the one before it. */
	for (unsigned i = prescan->chunks->len; i > first + 1; i--) {
		struct prescan_chunk *chunk =
			&g_array_index(prescan->chunks, struct prescan_chunk, i - 2);

		chunk->start_ns = MIN(chunk[0].start_ns, chunk[1].start_ns);
	}
	return NULL;
}

static int compare_starts(const void *left, const void *right, void *prescan)
{
	int64_t a = prescan_chunk_at(prescan, *(const uint32_t *)left)->start_ns;
	int64_t b = prescan_chunk_at(prescan, *(const uint32_t *)right)->start_ns;

	return (a > b) - (a < b);
}

GArray *prescan_chunks_by_start(const Prescan *prescan)
{
	GArray *order = g_array_sized_new(false, false, sizeof(uint32_t), prescan->chunks->len);

	for (uint32_t i = 0; i < prescan->chunks->len; i++)
		g_array_append_val(order, i);
	g_array_sort_with_data(order, compare_starts, (void *)prescan);
	return order;
}

/* Whether the chunks that are open at one time may take more than so many bytes. */
static bool cursors_exceed(const struct prescan_state *state, int64_t limit)
{
	g_autoptr(GArray) order = prescan_chunks_by_start(state->prescan);
	g_auto(Heap) open = { 0 };
	int64_t bytes = 0;

	for (unsigned i = 0; i < order->len && bytes <= limit; i++) {
		uint32_t number = g_array_index(order, uint32_t, i);
		const struct prescan_chunk *chunk = prescan_chunk_at(state->prescan, number);
		uint32_t *own = &g_array_index(state->chunk_bytes, uint32_t, number);

		for (; open.count && heap_top(&open).key <= heap_signed_key(chunk->start_ns);
		     heap_pop(&open))
			bytes -= *(const uint32_t *)heap_top(&open).item;
		heap_push(&open, (struct heap_entry){ heap_signed_key(chunk->end_ns), i, own });
		bytes += *own;
	}
	return bytes > limit;
}

/* It depends on the chunks alone, and not on how they are stored, since it changes the bytes. */
static bool is_wide(const struct prescan_state *state)
{
	const Prescan *prescan = state->prescan;
	int64_t limit = prescan->budget->limit;

	return prescan->pid_space_count > 1 &&
	       (prescan->pid_space_count > STRIDED_SPACES ||
		state->forks > (uint64_t)limit / PIDS_SHARE / PID_MAP_ENTRY_BYTES ||
		cursors_exceed(state, limit / CURSORS_SHARE));
}

static void list_streams(Prescan *prescan)
{
	prescan->stream_count = replay_stream_count(prescan->replay);
	prescan->streams = g_new0(struct prescan_stream, prescan->stream_count);
	for (unsigned i = 0; i < prescan->stream_count; i++) {
		const struct replay_stream *stream = replay_stream_at(prescan->replay, i);

		prescan->streams[i].stream = stream;
		prescan->host =
			i == 0 || g_strcmp0(prescan->host, stream->host) == 0 ? stream->host : NULL;
	}
}

struct error *prescan_new(struct query_context context, struct selection *selection,
			  const struct perf_data_options *options, Prescan **made)
{
	g_autoptr(Prescan) prescan = g_new0(Prescan, 1);
	g_autoptr(GHashTable) spaces = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GArray) chunk_bytes = g_array_new(false, false, sizeof(uint32_t));
	struct prescan_state state = { prescan, spaces, chunk_bytes };
	uint64_t omitted_fields = (options->stacks ? 0 : PERF_SAMPLE_CALLCHAIN) |
				  (options->cgroups ? 0 : PERF_SAMPLE_CGROUP);

	prescan->selection = selection;
	prescan->symbols = context.symbols;
	prescan->store = context.store;
	prescan->chunks = g_array_new(false, false, sizeof(struct prescan_chunk));
	prescan->collisions = dso_collisions_new(context.symbols);
	prescan->kernels = kernel_space_new();
	TRY(replay_open(context, prescan->selection, &prescan->replay));
	prescan->budget = replay_budget(prescan->replay);
	list_streams(prescan);
	prescan->events =
		merged_events_new(selection->event, omitted_fields, prescan->stream_count);
	if (selection->scopes_tasks)
		merged_events_hide_others(prescan->events);
	for (unsigned i = 0; i < prescan->stream_count; i++)
		TRY(prescan_stream(&state, i));
	TRY(merged_events_finish(prescan->events));
	TRY(kernel_space_finish(prescan->kernels));
	prescan->pid_space_count = g_hash_table_size(spaces);
	prescan->is_wide = is_wide(&state);
	*made = g_steal_pointer(&prescan);
	return NULL;
}

void prescan_free(Prescan *prescan)
{
	if (!prescan)
		return;
	g_array_unref(prescan->chunks);
	dso_collisions_free(prescan->collisions);
	g_free(prescan->streams);
	merged_events_free(prescan->events);
	kernel_space_free(prescan->kernels);
	g_clear_pointer(&prescan->replay, replay_free);
	g_clear_pointer(&prescan->selection, selection_free);
	g_free(prescan->arch);
	g_free(prescan->kernel_release);
	g_free(prescan);
}
