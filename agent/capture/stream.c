#include "agent/capture/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/utsname.h>

#include "agent/capture/duplicates.h"
#include "agent/capture/kernel_view.h"
#include "agent/capture/live_record.h"
#include "agent/capture/processes.h"
#include "agent/capture/procfs.h"
#include "agent/capture/target_statement.h"
#include "agent/capture/unsampled.h"
#include "agent/delivery/host_clock.h"
#include "agent/symbols/kallsyms.h"
#include "shared/log.h"
#include "shared/own_usage.h"
#include "shared/units.h"

#define REDESCRIBE_INTERVAL_NS NS_PER_SECOND

struct stream {
	struct stream_options parts;
	Pipeline *pipeline;
	Processes *processes;
	KernelView *kernel;
	Unsampled *unsampled;
	Duplicates *duplicates; /* NULL until counters overlap */
	record_watcher *watcher;
	void *watcher_context;
	bool strangers;
	bool busy;
	uint64_t chunk_ns;
	uint64_t next_cut;
	int64_t suspended_ns; /* host_clock_suspended() for the chunk that is being filled */
	uint64_t time;        /* all records up to here have been taken in */
	uint64_t until_ns;    /* when its counters began to stop, or 0 */
	bool sideband_lost;
	uint64_t next_redescribe;
	uint64_t samples, lost;
};

static struct error *deliver(void *context, const struct envelope *envelope, GBytes *file)
{
	Stream *stream = context;
	for (unsigned i = 0; i < envelope->events->len; i++) {
		const struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, i);
		stream->samples += event->chunk.samples;
		stream->lost += event->internal ? 0 : event->chunk.lost_events;
	}
	if (envelope->last)
		jit_advance(stream->parts.jit, stream->time, true);
	jit_send(stream->parts.jit, envelope->last);
	return delivery_submit(stream->parts.delivery, envelope, file);
}

static void seal(void *context, struct envelope *envelope)
{
	Stream *stream = context;
	envelope->anchor = host_clock_anchor();
	/* The chunk's samples are placed by this, so it leaves out a suspend that follows them. */
	envelope->anchor.boot_ns = envelope->anchor.perf_ns + stream->suspended_ns;
	envelope->until_ns = stream->until_ns;
	g_clear_pointer(&envelope->processes, g_array_unref);
	if (target_kind_is_tasks(stream->parts.counters->target->kind))
		envelope->processes =
			target_statement_processes(pipeline_machine(stream->pipeline));
	json_decref(envelope->status);
	envelope->status = json_pack("{s:s, s:f, s:o, s:o}", "version", PERFLEET_VERSION,
				     "cpu_seconds", own_cpu_seconds(), "rss_bytes",
				     json_count(own_resident_bytes()), "missed_timer_ticks",
				     json_count(ring_loss_missed_ticks(stream->parts.loss)));
	json_object_set_new(envelope->status, "idle_ticks",
			    json_count(pipeline_idle_ticks(stream->pipeline)));
	delivery_add_status(stream->parts.delivery, envelope->status);
}

static void identify(void *context, struct mmap_record *mmap)
{
	modules_identify(((Stream *)context)->parts.modules, mmap);
}

static void sampled(void *context, uint32_t pid, const struct mapping *mapping)
{
	modules_sampled(((Stream *)context)->parts.modules, pid, mapping);
}

static int open_code(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	return modules_open(((Stream *)context)->parts.modules, pid, mapping, debug_fd);
}

static char *cgroup_path(void *context, uint64_t id, uint32_t pid)
{
	return cgroups_path(((Stream *)context)->parts.cgroups, id, (pid_t)pid);
}

static bool thread_exists(void *context, uint32_t tid)
{
	return (pid_t)tid <= 0 || kill((pid_t)tid, 0) == 0 || errno != ESRCH;
}

static uint64_t list_code(void *context, uint32_t pid, GArray *ranges)
{
	if (procfs_is_own())
		procfs_list_code((pid_t)pid, ranges);
	return host_clock_now();
}

static void replace_text(char **field, const char *text)
{
	g_free(*field);
	*field = g_strdup(text);
}

static struct error *fill_envelope(const struct stream_options *options, Envelope *envelope)
{
	struct utsname system = { 0 };
	uname(&system);
	g_autofree char *boot_id = NULL;
	TRY(host_boot_id(&boot_id));
	replace_text(&envelope->host, options->settings->delivery.host);
	replace_text(&envelope->boot_id, boot_id);
	replace_text(&envelope->arch, system.machine);
	replace_text(&envelope->kernel_release, system.release);
	json_object_update(envelope->labels, options->settings->labels);
	g_snprintf(envelope->stream_id, sizeof(envelope->stream_id), "%08x%08x%08x%08x",
		   g_random_int(), g_random_int(), g_random_int(), g_random_int());
	envelope->target = target_statement_make(options->counters, options->cgroups);
	envelope->origin = options->origin;
	envelope->cut_bytes = options->settings->chunk_bytes;
	envelope->cut_ns = options->settings->chunk_ns;
	return NULL;
}

struct error *stream_new(const struct stream_options *options, Stream **stream)
{
	g_autoptr(Stream) made = g_new0(Stream, 1);
	made->parts = *options;
	made->parts.settings = NULL;
	made->time = options->origin.perf_ns;
	made->suspended_ns = (int64_t)(options->origin.boot_ns - options->origin.perf_ns);
	made->chunk_ns = options->settings->chunk_ns;
	made->next_cut = made->time + made->chunk_ns;
	made->unsampled = unsampled_new(options->counters);

	g_autoptr(Envelope) envelope = envelope_new();
	TRY(fill_envelope(options, envelope));
	struct pipeline_options pipeline = {
		.events = options->counters->events,
		.time_conv = options->time_conv,
		.stream = envelope,
		.offcpu_switch = options->counters->offcpu_switch,
		.jit = options->jit,
		.kallsyms = KALLSYMS_PATH,
		.hooks = { .context = made,
			   .deliver = deliver,
			   .seal = seal,
			   .identify = identify,
			   .sampled = sampled,
			   .open = open_code,
			   .cgroup_path = cgroup_path,
			   .thread_exists = thread_exists,
			   .list_code = list_code },
	};
	TRY(pipeline_new(&pipeline, &made->pipeline));
	made->processes =
		processes_new(options->counters->target, options->cgroups, made->pipeline);
	made->kernel = kernel_view_new(options->modules, pipeline_machine(made->pipeline));
	*stream = g_steal_pointer(&made);
	return NULL;
}

void stream_free(Stream *stream)
{
	if (!stream)
		return;
	duplicates_free(stream->duplicates);
	unsampled_free(stream->unsampled);
	kernel_view_free(stream->kernel);
	processes_free(stream->processes);
	pipeline_free(stream->pipeline);
	g_free(stream);
}

void stream_list_processes(const Stream *stream, GArray *pids)
{
	processes_list(stream->processes, pids);
}

static struct error *describe_kernel(Stream *stream, bool thorough)
{
	g_autoptr(GByteArray) kernel = g_byte_array_new();
	TRY(kernel_view_look(stream->kernel, thorough, stream->time, kernel));
	return processes_tell(stream->processes, span_of_array(kernel), stream->time);
}

struct error *stream_describe(Stream *stream, const GArray *pids)
{
	TRY(describe_kernel(stream, true));
	return processes_describe(stream->processes, pids, stream->time);
}

void stream_expect_strangers(Stream *stream)
{
	stream->strangers = true;
}

void stream_watch(Stream *stream, record_watcher *watcher, void *context)
{
	stream->watcher = watcher;
	stream->watcher_context = context;
}

void stream_insert(Stream *stream, GByteArray *records, uint64_t time)
{
	const Counters *counters = stream->parts.counters;
	const GArray *sideband = counters_sideband(counters)->counters;
	for (size_t at = 0; at < records->len;) {
		struct record record = live_record_at(records->data + at);
		at += record.bytes.size;
		/* With no CPU, it is not taken for the voice of one of its thread's counters. */
		live_record_stamp(&record, MAX(time, stream->time), PERF_NO_ID,
				  g_array_index(sideband, struct open_counter, 0).identity.id);
	}
	merge_add(counters->buffers->merge, &(struct batch){ span_of_array(records) });
	merge_hold(counters->buffers->merge);
}

static void list_read_ids(const Counters *counters, const struct record *sample,
			  const struct perf_event_attr *attr)
{
	uint8_t *at;
	for (uint64_t member = 0; (at = live_sample_read_id(sample, attr, member)); member++) {
		uint64_t id = load_u64(at);
		counters_find_event(counters, &id);
		memcpy(at, &id, sizeof(id));
	}
}

/* Gives the record of an adopted counter the id that chunks list. */
static bool is_wanted(Stream *stream, const struct record *record, struct origin *origin)
{
	uint64_t own_id = origin->id;
	const struct event *event = counters_find_event(stream->parts.counters, &origin->id);
	if (!event || (stream->duplicates && event->attr.inherit &&
		       duplicates_check(stream->duplicates, event, record)))
		return false;
	if (origin->id == own_id)
		return true;
	live_record_set_id(record, origin->id);
	if (record->type == PERF_RECORD_SAMPLE && event->attr.sample_type & PERF_SAMPLE_READ)
		list_read_ids(stream->parts.counters, record, &event->attr);
	return true;
}

static bool describes_outsider(const Stream *stream, const struct record *record,
			       const struct origin *origin)
{
	/* The filter holds back samples alone. A CPU's counter is throttled in any task. */
	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE)
		return stream->parts.counters->target->filter &&
		       !processes_know(stream->processes, origin->pid);
	/* Every process outside the agent's pid namespace has pid 0, where their names would mix.
	 */
	return origin->pid == 0 &&
	       (record->type == PERF_RECORD_MMAP2 || record->type == PERF_RECORD_COMM ||
		record->type == PERF_RECORD_EXIT);
}

static struct error *take_record(Stream *stream, const struct record *record)
{
	if (G_UNLIKELY(record->type == PERF_RECORD_LOST)) {
		disguises_doubt_all(modules_disguises(stream->parts.modules));
		return ring_loss_note(stream->parts.loss, stream->parts.counters, record);
	}
	if (G_UNLIKELY(record->type == PERF_RECORD_NAMESPACES)) {
		disguises_follow(modules_disguises(stream->parts.modules), record);
		return NULL;
	}
	struct origin origin = live_record_origin(record);
	bool wanted = G_LIKELY(!stream->strangers && !stream->duplicates) ||
		      is_wanted(stream, record, &origin);
	if (G_UNLIKELY(stream->watcher))
		stream->watcher(stream->watcher_context, record, wanted);
	if (!wanted)
		return NULL;
	if (G_UNLIKELY(describes_outsider(stream, record, &origin)))
		return NULL;

	/* The kernel leaves this flag set from a listener before the agent that asked for it. */
	struct record own = *record;
	if (G_UNLIKELY(own.type == PERF_RECORD_MMAP2) &&
	    !counter_group_leader(counters_sideband(stream->parts.counters))->attr.build_id)
		own.misc &= ~PERF_RECORD_MISC_MMAP_BUILD_ID;

	TRY(processes_meet(stream->processes, record, &origin));
	struct error *err = pipeline_push(stream->pipeline, &own, origin.time);
	if (G_LIKELY(!err) || (err->code != ERROR_INVALID && err->code != ERROR_LIMIT))
		return err;
	error_free(err);
	return pipeline_add_loss(stream->pipeline, origin.id, origin.cpu, 1, origin.time);
}

static struct error *report_loss(Stream *stream, bool all)
{
	return ring_loss_report(stream->parts.loss, stream->parts.counters, all, stream->pipeline,
				stream->time, &stream->sideband_lost);
}

struct error *stream_settle_loss(Stream *stream)
{
	unsampled_read_counters(stream->unsampled);
	return report_loss(stream, true);
}

static struct error *take_batch(Stream *stream)
{
	const Counters *counters = stream->parts.counters;
	struct batch batch = drain_take(counters->buffers->drain);
	if (counters->overlapping && !stream->duplicates)
		stream->duplicates = duplicates_new();
	unsampled_see_batch(stream->unsampled, &batch);
	merge_add(counters->buffers->merge, &batch);
	stream->busy = !merge_is_empty(counters->buffers->merge);

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, batch.dropped);
	for (struct dropped *dropped; g_hash_table_iter_next(&iterator, (void **)&dropped, NULL);) {
		uint64_t id = dropped->id;
		if (counters_find_event(counters, &id))
			TRY(pipeline_add_loss(stream->pipeline, id, dropped->cpu, dropped->count,
					      stream->time));
	}
	return NULL;
}

static struct error *take_records(Stream *stream, uint64_t limit)
{
	Merge *merge = stream->parts.counters->buffers->merge;
	for (struct record record; merge_next(merge, limit, &record);)
		TRY(take_record(stream, &record));
	stream->time = MAX(stream->time, limit - 1);
	return NULL;
}

/* An agent that was held up does not make up for the cuts that it missed with empty chunks. */
static struct error *cut_if_due(Stream *stream, uint64_t limit)
{
	if (limit < stream->next_cut)
		return NULL;
	uint64_t end = limit - (limit - stream->next_cut) % stream->chunk_ns;
	stream->next_cut = end + stream->chunk_ns;
	TRY(take_records(stream, end));
	TRY(report_loss(stream, true));
	unsampled_report(stream->unsampled, stream->pipeline);
	if (stream->duplicates)
		duplicates_sweep(stream->duplicates);
	return pipeline_cut(stream->pipeline, stream->time);
}

/* A lost MMAP2 or COMM would spoil every later sample of its process. */
static struct error *redescribe_if_due(Stream *stream)
{
	if (!stream->sideband_lost || stream->time < stream->next_redescribe)
		return NULL;
	stream->sideband_lost = false;
	stream->next_redescribe = stream->time + REDESCRIBE_INTERVAL_NS;
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	processes_list(stream->processes, pids);
	return processes_describe(stream->processes, pids, stream->time);
}

struct error *stream_advance(Stream *stream, uint64_t limit)
{
	/* The records' clock stands still in a suspend, so no chunk may span one. */
	int64_t suspended_ns = host_clock_suspended();
	if (suspended_ns != stream->suspended_ns)
		stream->next_cut = limit = MAX(limit, stream->time + 1);
	if (limit >= stream->next_cut)
		unsampled_read_counters(stream->unsampled);
	TRY(take_batch(stream));
	TRY(describe_kernel(stream, limit >= stream->next_cut));
	TRY(cut_if_due(stream, limit));
	stream->suspended_ns = suspended_ns;
	TRY(take_records(stream, limit));
	merge_hold(stream->parts.counters->buffers->merge);
	drain_give_back(stream->parts.counters->buffers->drain);
	TRY(report_loss(stream, false));
	jit_advance(stream->parts.jit, stream->time, false);
	stream->busy |= modules_sweep(stream->parts.modules);
	return redescribe_if_due(stream);
}

uint64_t stream_next_cut(const Stream *stream)
{
	return stream->next_cut;
}

bool stream_is_busy(const Stream *stream)
{
	return stream->busy || stream->sideband_lost;
}

void stream_expect_stop(Stream *stream)
{
	stream->until_ns = host_clock_now();
}

struct error *stream_finish(Stream *stream, uint64_t end)
{
	unsampled_read_counters(stream->unsampled);
	TRY(stream_advance(stream, end));
	unsampled_report(stream->unsampled, stream->pipeline);
	TRY(report_loss(stream, true));
	TRY(pipeline_finish(stream->pipeline, stream->time));
	if (stream->lost)
		log_warning("lost %" PRIu64 " events beside %" PRIu64 " samples, because the rings "
			    "were full: raise -m, or lower the speed",
			    stream->lost, stream->samples);
	return NULL;
}
