#include "agent/record/stream.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/utsname.h>

#include "agent/bpf/wait_abi.h"
#include "agent/capture/duplicate_records.h"
#include "agent/capture/live_record.h"
#include "agent/capture/unsampled.h"
#include "agent/host/host_clock.h"
#include "agent/host/procfs.h"
#include "agent/pipeline/normal_form.h"
#include "agent/pipeline/stages/open_waits.h"
#include "agent/record/kernel_maps.h"
#include "agent/record/processes.h"
#include "agent/record/sleepers.h"
#include "agent/record/target_metadata.h"
#include "agent/symbols/kallsyms.h"
#include "shared/log.h"
#include "shared/own_usage.h"
#include "shared/units.h"

#define RESYNTHESIS_INTERVAL_NS NS_PER_SECOND
#define LOOK_BEFORE_CUT_NS (100 * NS_PER_MS)

struct stream {
	struct stream_options options;
	char *id;
	Pipeline *pipeline;
	Walker *walker; /* NULL unless stacks are walked in the kernel */
	Processes *processes;
	Sleepers *sleepers;      /* NULL without offcpu-time */
	uint64_t looked_for_cut; /* next_cut at the last look at them */
	KernelMaps *kernel;
	Unsampled *unsampled;
	DuplicateRecords *duplicates; /* NULL until counters overlap */
	record_watcher *watcher;
	void *watcher_context;
	bool other_counters;
	bool busy;
	uint64_t chunk_ns;
	uint64_t next_cut;
	int64_t suspended_ns; /* host_clock_suspended() for the chunk that is being filled */
	uint64_t time;        /* all records up to here have been taken in */
	uint64_t until_ns;    /* when its counters began to stop, or 0 */
	bool sideband_lost;
	uint64_t next_resynthesis;
	uint64_t samples, lost;
	GByteArray *last_waits; /* a snapshot, or NULL */
	uint64_t last_waits_time;
	uint64_t missed_calls; /* of probes; they are among the lost */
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
		jit_advance(stream->options.jit, stream->time, true);
	jit_send(stream->options.jit, envelope->last);
	source_names_send(stream->options.stacks->names, envelope->last);
	return delivery_submit(stream->options.delivery, envelope, file);
}

static void seal(void *context, struct envelope *envelope)
{
	Stream *stream = context;
	envelope->anchor = host_clock_anchor();
	/* The anchor converts the samples' times, so it leaves out a suspend that follows them. */
	envelope->anchor.boot_ns = envelope->anchor.perf_ns + stream->suspended_ns;
	envelope->until_ns = stream->until_ns;
	g_clear_pointer(&envelope->processes, g_array_unref);
	if (target_kind_is_tasks(stream->options.counters->target->kind))
		envelope->processes =
			target_metadata_list_processes(pipeline_machine(stream->pipeline));
	json_decref(envelope->status);
	envelope->status = json_pack("{s:s, s:f, s:o, s:o}", "version", PERFLEET_VERSION,
				     "cpu_seconds", own_cpu_seconds(), "rss_bytes",
				     json_count(own_resident_bytes()), "missed_timer_ticks",
				     json_count(ring_loss_missed_ticks(stream->options.loss)));
	json_object_set_new(envelope->status, "idle_ticks",
			    json_count(pipeline_idle_ticks(stream->pipeline)));
	json_object_set_new(
		envelope->status, "stacks",
		stacks_describe(stream->options.stacks, stream->options.counters->events));
	delivery_add_status(stream->options.delivery, envelope->status);
	pod_watch_fill(stream->options.pod_watch, envelope);
}

static void identify(void *context, struct mmap_record *mmap)
{
	const Stream *stream = context;
	probe_follower_see_mapping(stream->options.probe_follower, mmap);
	modules_identify(stream->options.modules, mmap);
}

static void sampled(void *context, uint32_t pid, const struct mapping *mapping)
{
	modules_sampled(((Stream *)context)->options.modules, pid, mapping);
}

static int open_code(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	return modules_open(((Stream *)context)->options.modules, pid, mapping, debug_fd);
}

static char *cgroup_path(void *context, uint64_t id, uint32_t pid)
{
	return cgroups_path(((Stream *)context)->options.cgroups, id, (pid_t)pid);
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

static bool read_stack(void *context, uint64_t switches, struct sample *sample)
{
	return sleepers_read_stack(((Stream *)context)->sleepers, switches, sample);
}

static Sleepers *make_sleepers(Stream *stream)
{
	const struct stream_options *options = &stream->options;
	if (!pipeline_waits(stream->pipeline))
		return NULL;
	return sleepers_new(&(struct sleepers_options){
		.target = options->counters->target,
		.cgroups = options->cgroups,
		.processes = stream->processes,
		.pipeline = stream->pipeline,
		.snapshots = options->stacks->snapshots,
		.walker = stream->walker,
		.opener = { open_code, stream },
		.from_switches = options->counters->offcpu_switch,
	});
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
	envelope->target = target_metadata_pack(options->counters, options->cgroups);
	envelope->origin = options->origin;
	envelope->cut_bytes = options->settings->chunk_bytes;
	envelope->cut_ns = options->settings->chunk_ns;
	return NULL;
}

struct error *stream_new(const struct stream_options *options, Stream **stream)
{
	g_autoptr(Stream) made = g_new0(Stream, 1);
	made->options = *options;
	made->options.settings = NULL;
	made->time = options->origin.perf_ns;
	made->suspended_ns = (int64_t)(options->origin.boot_ns - options->origin.perf_ns);
	made->chunk_ns = options->settings->chunk_ns;
	made->next_cut = made->time + made->chunk_ns;
	made->unsampled = unsampled_new(options->counters);
	if (options->walks_stacks)
		made->walker = options->stacks->walker;

	g_autoptr(Envelope) envelope = envelope_new();
	TRY(fill_envelope(options, envelope));
	made->id = g_strdup(envelope->stream_id);
	struct pipeline_options pipeline = {
		.events = options->counters->events,
		.time_conv = options->time_conv,
		.stream = envelope,
		.offcpu_switch = options->counters->offcpu_switch,
		.kernel_waits = options->counters->kernel_waits,
		.wait_history = options->waits ? kernel_waits_history(options->waits) : NULL,
		.jit = options->jit,
		.walker = made->walker,
		.source_names = made->walker ? options->stacks->names : NULL,
		.kallsyms = KALLSYMS_PATH,
		.hooks = { .context = made,
			   .deliver = deliver,
			   .seal = seal,
			   .identify = identify,
			   .sampled = sampled,
			   .open = open_code,
			   .cgroup_path = cgroup_path,
			   .thread_exists = thread_exists,
			   .list_code = list_code,
			   .read_stack = read_stack },
	};
	TRY(pipeline_new(&pipeline, &made->pipeline));
	made->processes =
		processes_new(options->counters->target, options->cgroups, made->pipeline);
	made->sleepers = make_sleepers(made);
	made->kernel = kernel_maps_new(options->modules, pipeline_machine(made->pipeline));
	*stream = g_steal_pointer(&made);
	return NULL;
}

void stream_free(Stream *stream)
{
	if (!stream)
		return;
	duplicate_records_free(stream->duplicates);
	g_clear_pointer(&stream->last_waits, g_byte_array_unref);
	unsampled_free(stream->unsampled);
	kernel_maps_free(stream->kernel);
	sleepers_free(stream->sleepers);
	processes_free(stream->processes);
	pipeline_free(stream->pipeline);
	g_free(stream->id);
	g_free(stream);
}

const char *stream_get_id(const Stream *stream)
{
	return stream->id;
}

uint64_t stream_origin(const Stream *stream)
{
	return stream->options.origin.perf_ns;
}

uint64_t stream_time(const Stream *stream)
{
	return stream->time;
}

struct event_counts stream_count(const Stream *stream, const struct event *event)
{
	return pipeline_count(stream->pipeline, event);
}

void stream_list_processes(const Stream *stream, GArray *pids)
{
	processes_list(stream->processes, pids);
}

static struct error *synthesize_kernel(Stream *stream, bool thorough)
{
	g_autoptr(GByteArray) kernel = g_byte_array_new();
	TRY(kernel_maps_synthesize(stream->kernel, thorough, stream->time, kernel));
	return processes_push_synthesized(stream->processes, span_of_array(kernel), stream->time);
}

struct error *stream_synthesize(Stream *stream, const GArray *pids)
{
	TRY(synthesize_kernel(stream, true));
	return processes_synthesize(stream->processes, pids, stream->time);
}

void stream_expect_heir(Stream *stream)
{
	if (stream->sleepers)
		open_waits_expect_heir(pipeline_waits(stream->pipeline));
}

struct error *stream_find_sleepers(Stream *stream)
{
	return stream->sleepers ? sleepers_start(stream->sleepers, stream->time) : NULL;
}

struct error *stream_inherit(Stream *stream, const Stream *previous)
{
	if (stream->sleepers && previous->sleepers)
		open_waits_inherit(pipeline_waits(stream->pipeline),
				   pipeline_waits(previous->pipeline));
	return processes_inherit(stream->processes, previous->processes, stream->time);
}

void stream_expect_other_counters(Stream *stream)
{
	stream->other_counters = true;
}

void stream_watch(Stream *stream, record_watcher *watcher, void *context)
{
	stream->watcher = watcher;
	stream->watcher_context = context;
}

void stream_insert(Stream *stream, GByteArray *records, uint64_t time)
{
	const Counters *counters = stream->options.counters;
	const GArray *sideband = counters_sideband(counters)->counters;
	for (size_t at = 0; at < records->len;) {
		struct record record = live_record_at(records->data + at);
		at += record.bytes.size;
		/*
		 * Without a CPU, the record cannot make duplicate_records_check() choose this
		 * counter for its thread.
		 */
		live_record_stamp(&record, MAX(time, stream->time), PERF_NO_ID,
				  g_array_index(sideband, struct open_counter, 0).identity.id);
	}
	merge_add(counters->buffers->merge, &(struct drain_batch){ span_of_array(records) });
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

/*
 * False for a duplicate, and for a record of another stream's counter. Gives the record of a
 * reattached counter the id that chunks list.
 */
static bool is_wanted(Stream *stream, const struct record *record, struct sample_id *sample_id)
{
	uint64_t own_id = sample_id->id;
	const struct event *event = counters_find_event(stream->options.counters, &sample_id->id);
	if (!event || (stream->duplicates && event->attr.inherit &&
		       duplicate_records_check(stream->duplicates, event, record)))
		return false;
	if (sample_id->id == own_id)
		return true;
	live_record_set_id(record, sample_id->id);
	if (record->type == PERF_RECORD_SAMPLE && event->attr.sample_type & PERF_SAMPLE_READ)
		list_read_ids(stream->options.counters, record, &event->attr);
	return true;
}

static bool is_outside_target(const Stream *stream, const struct record *record,
			      const struct sample_id *sample_id)
{
	/* The filter drops only samples, and a CPU's counter can be throttled in any task. */
	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE)
		return stream->options.counters->target->filter &&
		       !processes_contain(stream->processes, sample_id->pid);
	/* All processes outside the agent's pid namespace have pid 0, so their names would mix. */
	return sample_id->pid == 0 &&
	       (record->type == PERF_RECORD_MMAP2 || record->type == PERF_RECORD_COMM ||
		record->type == PERF_RECORD_EXIT);
}

/* During a reload, a part may belong to a sample of the next stream. */
static bool take_part(Stream *stream, const struct record *record)
{
	const WalkOutputs *outputs = stream->options.counters->buffers->walk_outputs;
	struct span part;
	if (!outputs || record->type != PERF_RECORD_SAMPLE ||
	    !walk_outputs_find_part(outputs, record, &part))
		return false;
	struct sample_id sample_id = live_record_sample_id(record);
	walker_take_part(stream->options.stacks->walker, sample_id.cpu, sample_id.tid, part);
	return true;
}

static struct error *take_record(Stream *stream, const struct record *record)
{
	if (take_part(stream, record) ||
	    probes_take_record(stream->options.probes, stream->options.counters, stream->pipeline,
			       record))
		return NULL;
	struct span wait;
	if (stream->options.waits && record->type == PERF_RECORD_SAMPLE &&
	    kernel_waits_find_record(stream->options.waits, stream->options.counters->events,
				     record, &wait))
		return pipeline_push_wait(stream->pipeline, wait,
					  live_record_sample_id(record).time);
	if (G_UNLIKELY(record->type == PERF_RECORD_LOST)) {
		if (stream->walker)
			walker_note_loss(stream->walker, live_record_sample_id(record).cpu);
		untrusted_pids_distrust_all(modules_untrusted_pids(stream->options.modules));
		return ring_loss_add_record(stream->options.loss, stream->options.counters, record);
	}
	if (G_UNLIKELY(record->type == PERF_RECORD_NAMESPACES)) {
		untrusted_pids_follow(modules_untrusted_pids(stream->options.modules), record);
		return NULL;
	}
	struct sample_id sample_id = live_record_sample_id(record);
	bool wanted = G_LIKELY(!stream->other_counters && !stream->duplicates) ||
		      is_wanted(stream, record, &sample_id);
	if (G_UNLIKELY(stream->watcher))
		stream->watcher(stream->watcher_context, record, wanted);
	if (!wanted)
		return NULL;
	if (G_UNLIKELY(is_outside_target(stream, record, &sample_id)))
		return NULL;

	/*
	 * The kernel leaves this flag set if it served a listener with build-ids before the agent.
	 */
	struct record own = *record;
	if (G_UNLIKELY(own.type == PERF_RECORD_MMAP2) &&
	    !counter_group_leader(counters_sideband(stream->options.counters))->attr.build_id)
		own.misc &= ~PERF_RECORD_MISC_MMAP_BUILD_ID;

	TRY(processes_observe(stream->processes, record, &sample_id));
	struct error *err = pipeline_push(stream->pipeline, &own, sample_id.time);
	if (G_LIKELY(!err) || (err->code != ERROR_INVALID && err->code != ERROR_LIMIT))
		return err;
	error_free(err);
	return pipeline_add_loss(stream->pipeline, sample_id.id, sample_id.cpu, 1, sample_id.time);
}

static struct error *report_loss(Stream *stream, bool all)
{
	uint64_t waits = stream->options.waits ? kernel_waits_take_loss(stream->options.waits) : 0;
	if (waits)
		TRY(pipeline_add_loss(stream->pipeline,
				      event_first_id(stream->options.counters->kernel_waits),
				      PERF_NO_ID, waits, stream->time));
	if (all)
		TRY(probes_report_missed(stream->options.probes, stream->options.counters,
					 stream->pipeline, stream->time, &stream->missed_calls));
	return ring_loss_report(stream->options.loss, stream->options.counters, all,
				stream->pipeline, stream->time, &stream->sideband_lost);
}

struct error *stream_flush_loss(Stream *stream)
{
	unsampled_read_counters(stream->unsampled);
	return report_loss(stream, true);
}

static struct error *take_batch(Stream *stream)
{
	const Counters *counters = stream->options.counters;
	struct drain_batch batch = drain_take(counters->buffers->drain);
	if (counters->overlapping && !stream->duplicates)
		stream->duplicates = duplicate_records_new();
	unsampled_see_batch(stream->unsampled, &batch);
	if (counters->buffers->walk_outputs)
		walk_outputs_keep_order(counters->buffers->walk_outputs, &batch);
	merge_add(counters->buffers->merge, &batch);
	stream->busy = !merge_is_empty(counters->buffers->merge);

	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, batch.dropped);
	for (struct dropped_samples *dropped;
	     g_hash_table_iter_next(&iterator, (void **)&dropped, NULL);) {
		uint64_t id = dropped->id;
		if (counters_find_event(counters, &id))
			TRY(pipeline_add_loss(stream->pipeline, id, dropped->cpu, dropped->count,
					      stream->time));
	}
	return NULL;
}

static struct error *take_merged(Stream *stream, uint64_t limit)
{
	Merge *merge = stream->options.counters->buffers->merge;
	for (struct record record; merge_next(merge, limit, &record);)
		TRY(take_record(stream, &record));
	stream->time = MAX(stream->time, limit - 1);
	return NULL;
}

static struct error *take_records(Stream *stream, uint64_t limit)
{
	for (uint64_t time;
	     stream->sleepers && (time = sleepers_next_sighting(stream->sleepers)) < limit;) {
		TRY(take_merged(stream, time));
		TRY(sleepers_pass_sighting(stream->sleepers));
	}
	return take_merged(stream, limit);
}

/* Just ahead of a cut, so that its chunk has what the look finds. */
static uint64_t next_look(const Stream *stream)
{
	if (!stream->sleepers || stream->looked_for_cut == stream->next_cut ||
	    !sleepers_need_look(stream->sleepers))
		return UINT64_MAX;
	return stream->next_cut - MIN(LOOK_BEFORE_CUT_NS, stream->chunk_ns / 2);
}

static struct error *look_if_due(Stream *stream)
{
	if (host_clock_now() < next_look(stream))
		return NULL;
	stream->looked_for_cut = stream->next_cut;
	return sleepers_look(stream->sleepers, stream->time);
}

static struct error *push_snapshot(Stream *stream, GByteArray *records, enum wait_flag flags)
{
	size_t size = sizeof(struct sums_record);
	for (size_t at = 0; at + size <= records->len; at += size) {
		uint8_t *record = records->data + at;
		record[offsetof(struct wait_record, flags)] |= flags;
		/* A process that was moved into the cgroup may never run there. */
		TRY(processes_learn(stream->processes,
				    load_u32(record + offsetof(struct wait_record, pid)),
				    stream->time));
		TRY(pipeline_push_wait(stream->pipeline, (struct span){ record, size },
				       stream->time));
	}
	return NULL;
}

/* Takes the records before a cut, and then the waits that go on past it. */
static struct error *take_records_and_waits(Stream *stream, uint64_t end)
{
	g_autoptr(GByteArray) snapshot = g_byte_array_new();
	if (stream->options.waits)
		TRY(kernel_waits_snapshot(stream->options.waits, snapshot));
	TRY(take_records(stream, end));
	return push_snapshot(stream, snapshot, 0);
}

/* An agent that was held up does not make up for the cuts that it missed with empty chunks. */
static struct error *cut_if_due(Stream *stream, uint64_t limit)
{
	if (limit < stream->next_cut)
		return NULL;
	uint64_t end = limit - (limit - stream->next_cut) % stream->chunk_ns;
	stream->next_cut = end + stream->chunk_ns;
	TRY(take_records_and_waits(stream, end));
	TRY(report_loss(stream, true));
	unsampled_report(stream->unsampled, stream->pipeline);
	if (stream->duplicates)
		duplicate_records_sweep(stream->duplicates);
	TRY(pipeline_cut(stream->pipeline, stream->time));
	if (stream->sleepers)
		sleepers_rest(stream->sleepers, stream->time);
	return NULL;
}

/* A lost MMAP2 or COMM would spoil every later sample of its process. */
static struct error *resynthesize_if_due(Stream *stream)
{
	if (!stream->sideband_lost || stream->time < stream->next_resynthesis)
		return NULL;
	stream->sideband_lost = false;
	stream->next_resynthesis = stream->time + RESYNTHESIS_INTERVAL_NS;
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(pid_t));
	processes_list(stream->processes, pids);
	return processes_synthesize(stream->processes, pids, stream->time);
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
	TRY(synthesize_kernel(stream, limit >= stream->next_cut));
	TRY(cut_if_due(stream, limit));
	stream->suspended_ns = suspended_ns;
	TRY(take_records(stream, limit));
	merge_hold(stream->options.counters->buffers->merge);
	drain_give_back(stream->options.counters->buffers->drain);
	TRY(report_loss(stream, false));
	TRY(look_if_due(stream));
	jit_advance(stream->options.jit, stream->time, false);
	if (stream->walker)
		walker_advance(stream->walker, pipeline_machine(stream->pipeline));
	stream->busy |= modules_close_idle_files(stream->options.modules, stream->time);
	return resynthesize_if_due(stream);
}

uint64_t stream_next_cut(const Stream *stream)
{
	return stream->next_cut;
}

uint64_t stream_next_poll(const Stream *stream)
{
	return MIN(next_look(stream),
		   stream->walker ? walker_next_advance(stream->walker) : UINT64_MAX);
}

bool stream_is_busy(const Stream *stream)
{
	return stream->busy || stream->sideband_lost;
}

void stream_expect_stop(Stream *stream)
{
	stream->until_ns = host_clock_now();
}

struct error *stream_see_last_waits(Stream *stream)
{
	if (!stream->options.waits)
		return NULL;
	stream->last_waits = g_byte_array_new();
	struct error *err = kernel_waits_snapshot(stream->options.waits, stream->last_waits);
	stream->last_waits_time = host_clock_now();
	return err;
}

struct error *stream_finish(Stream *stream, uint64_t end)
{
	unsampled_read_counters(stream->unsampled);
	if (stream->last_waits) {
		TRY(stream_advance(stream, stream->last_waits_time));
		TRY(push_snapshot(stream, stream->last_waits, WAIT_LAST));
	}
	TRY(stream_advance(stream, end));
	unsampled_report(stream->unsampled, stream->pipeline);
	TRY(report_loss(stream, true));
	TRY(pipeline_finish(stream->pipeline, stream->time));
	if (stream->lost > stream->missed_calls)
		log_warning("lost %" PRIu64 " events beside %" PRIu64 " samples, because the rings "
			    "were full: raise -m, or lower the speed",
			    stream->lost - stream->missed_calls, stream->samples);
	return NULL;
}
