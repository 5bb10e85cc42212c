#include "tests/unit/query_rig.h"

#include <sys/mman.h>

#include "collector/ingest/ingest.h"
#include "collector/store/data_directory.h"
#include "shared/files.h"
#include "shared/symbols/symbol_file.h"
#include "shared/units.h"
#include "tests/unit/pipeline_rig.h"
#include "tests/unit/unit.h"

enum {
	APP_START = 0x400000,
	LIB_START = 0x800000,
	UNMAPPED_ADDRESS = 0xc00000,
	FUNCTION_SIZE = 0x100,
	MODULE_SIZE = 0x10000,
	FRAMES_MAX = 32,
	LETTERS = 26,
};

/* The perf clock at RIG_EPOCH_NS. */
#define PERF_EPOCH_NS (100 * NS_PER_SECOND)

struct query_rig {
	char *directory;
	DataDirectory *data;
	Store *store;
	Symbols *symbols;
	Ingest *ingest;
	unsigned streams;
};

QueryRig *query_rig_new(void)
{
	QueryRig *rig = g_new0(QueryRig, 1);

	rig->directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	must(data_directory_open(rig->directory, DATA_CREATE, NULL, &rig->data));

	struct store_options options = { .directory = rig->directory, .retain_ns = RIG_EPOCH_NS };
	must(store_open(rig->data->catalog, rig->data->objects, &options, &rig->store));
	rig->symbols = symbols_new(rig->data->catalog, rig->data->objects, 16 << 20);
	rig->ingest = ingest_new(rig->data->catalog, rig->data->objects, rig->store);
	return rig;
}

void query_rig_free(QueryRig *rig)
{
	store_stop(rig->store);
	ingest_free(rig->ingest);
	symbols_free(rig->symbols);
	store_free(rig->store);
	data_directory_free(rig->data);
	unit_remove_directory(rig->directory);
	g_free(rig);
}

static struct module_id module_of(const char *path)
{
	return module_id_make(MODULE_BUILD_ID,
			      g_str_has_suffix(path, "app") ? "build id of app" : "build id of lib",
			      16);
}

static void identify(void *context, struct mmap_record *mmap)
{
	mmap->module = module_of(mmap->path);
}

void query_rig_add_symbols(QueryRig *rig, const char *dso)
{
	struct symbol symbols[LETTERS];
	char names[LETTERS][2] = { 0 };
	struct symbol_file file = { module_of(dso), symbols, LETTERS };
	int fd = memfd_create("symbols", MFD_CLOEXEC);
	g_auto(Reservation) room = { rig->store, SPACE_SYMBOLS };
	bool stored = false;

	for (int i = 0; i < LETTERS; i++) {
		uint64_t letter = (g_str_equal(dso, "app") ? 'a' : 'A') + i;

		names[i][0] = (char)letter;
		symbols[i] = (struct symbol){ letter * FUNCTION_SIZE, (letter + 1) * FUNCTION_SIZE,
					      names[i] };
	}
	must(symbol_file_write(&file, fd));
	must(symbols_put(rig->symbols, &room, &file.module, fd, &stored));
	assert_true(stored);
	fd_close(fd);
}

static uint64_t address_of(char frame)
{
	if (frame == '?')
		return UNMAPPED_ADDRESS;
	if (frame == '-')
		return APP_START + 0x10;
	return (g_ascii_islower(frame) ? APP_START : LIB_START) + (uint64_t)frame * FUNCTION_SIZE +
	       8;
}

/* mapped holds the pids that have their mappings. */
static void push_sample(Rig *agent, const struct known_sample *sample, GHashTable *mapped)
{
	uint32_t pid = sample->pid ?: 1;
	const char *cgroup = sample->cgroup ?: "/";
	uint64_t chain[1 + FRAMES_MAX] = { PERF_CONTEXT_USER };
	size_t depth = strlen(sample->stack);

	assert_in_range(depth, 1, FRAMES_MAX);
	for (size_t i = 0; i < depth; i++)
		chain[depth - i] = address_of(sample->stack[i]);
	agent->time = PERF_EPOCH_NS + sample->ms * NS_PER_MS;
	agent->cpu = sample->cpu;
	rig_comm(agent, pid, sample->tid ?: pid, sample->comm ?: "app", false);
	rig_cgroup(agent, g_str_hash(cgroup), cgroup);
	if (g_hash_table_add(mapped, GUINT_TO_POINTER(pid))) {
		rig_mmap(agent, pid, APP_START, MODULE_SIZE, "/bin/app");
		rig_mmap(agent, pid, LIB_START, MODULE_SIZE, "/lib/lib.so");
	}
	rig_sample(agent, (struct rig_sample){ .event = sample->event,
					       .pid = pid,
					       .tid = sample->tid,
					       .period = sample->period ?: 1,
					       .cgroup = g_str_hash(cgroup),
					       .callchain = { (const uint8_t *)chain,
							      (depth + 1) * sizeof(*chain) } });
}

static void complete_upload(void *completed, const Upload *upload, enum ingest_outcome outcome,
			    struct error *err)
{
	must(err);
	g_async_queue_push(completed, completed);
}

static void upload_chunks(QueryRig *rig, const Rig *agent)
{
	g_autoptr(GPtrArray) files =
		g_ptr_array_new_with_free_func((GDestroyNotify)g_byte_array_unref);
	g_autoptr(GAsyncQueue) completed = g_async_queue_new();

	for (unsigned i = 0; i < agent->chunks->len; i++) {
		GByteArray *file = g_byte_array_new();
		g_autoptr(Chunk) chunk = NULL;
		Upload *upload = NULL;

		g_ptr_array_add(files, file);
		must(chunk_write(file, rig_chunk(agent, i)->envelope, &rig_chunk(agent, i)->parts));
		must(check_envelope(span_of_array(file), &chunk));
		must(check_records(span_of_array(file), chunk, &upload));
		ingest_submit(rig->ingest, upload, 0, complete_upload, completed);
	}
	for (unsigned i = 0; i < files->len; i++)
		g_async_queue_pop(completed);
}

void query_rig_record(QueryRig *rig, const char *host, const char *zone,
		      const struct known_sample *samples, size_t count)
{
	g_autoptr(Rig) agent = rig_new(UINT32_MAX, 3600 * NS_PER_SECOND);
	g_autoptr(GHashTable) mapped = g_hash_table_new(NULL, NULL);
	struct perf_event_attr attr = { .sample_type = RIG_FIELDS | PERF_SAMPLE_PERIOD |
						       PERF_SAMPLE_CGROUP };

	g_free(agent->stream->host);
	agent->stream->host = g_strdup(host);
	json_object_set_new(agent->stream->labels, "zone", json_string(zone));
	g_snprintf(agent->stream->stream_id, STREAM_ID_SIZE + 1, "%032x", ++rig->streams);
	agent->stream->origin =
		(struct clock_anchor){ .perf_ns = PERF_EPOCH_NS, .wall_ns = RIG_EPOCH_NS };
	agent->options.hooks.identify = identify;
	rig_add_event(agent, "cycles", attr);
	rig_add_event(agent, "faults", attr);
	rig_start(agent);
	for (size_t i = 0; i < count; i++) {
		if (i > 0 && samples[i].ms / 1000 != samples[i - 1].ms / 1000)
			rig_cut(agent);
		push_sample(agent, &samples[i], mapped);
	}
	rig_finish(agent);
	upload_chunks(rig, agent);
}

void query_rig_compact(QueryRig *rig)
{
	uint64_t chunks = 0;

	must(store_compact(rig->store, &chunks));
}

unsigned query_rig_count_fleet_rollups(QueryRig *rig)
{
	g_autoptr(Query) query = query_rig_open(rig, (struct rig_selection){ 0 });
	g_auto(SegmentReader) reader = segment_reader_new();
	unsigned count = 0;

	for (unsigned i = 0; i < query->plan->objects->len; i++) {
		const struct plan_object *object = query->plan->objects->pdata[i];
		g_autoptr(GArray) rollups = g_array_new(false, false, sizeof(struct fleet_rollup));
		g_autoptr(RunSet) set = NULL;

		assert_false(object->is_pack);
		must(run_set_open_segment(pin_table_objects(store_pins(rig->store)),
					  query->plan->budget, object, false, &reader, &set));
		reader.file = set->file;
		must(segment_read_fleet_rollups(&reader, rollups));
		count += rollups->len;
	}
	return count;
}

struct query_context query_rig_context(const QueryRig *rig)
{
	return (struct query_context){ rig->data->catalog, rig->store, rig->symbols };
}

struct selection *query_rig_select(struct rig_selection wanted)
{
	struct selection *selection = selection_new();

	selection->event = g_strdup(wanted.event);
	if (wanted.host)
		g_ptr_array_add(selection->hosts, g_strdup(wanted.host));
	if (wanted.match)
		must(selection_add_match(selection, wanted.match));
	if (wanted.focus)
		must(pattern_compile(wanted.focus, PATTERN_ANYWHERE, &selection->focus));
	if (wanted.from_ns)
		selection->from_ns = RIG_EPOCH_NS + wanted.from_ns;
	if (wanted.to_ns)
		selection->to_ns = RIG_EPOCH_NS + wanted.to_ns;
	return selection;
}

struct query *query_rig_open(QueryRig *rig, struct rig_selection selection)
{
	struct query *query = NULL;

	must(query_open(query_rig_context(rig), query_rig_select(selection), &query));
	return query;
}
