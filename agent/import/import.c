#include "agent/import/import.h"

#include <inttypes.h>
#include <time.h>
#include <xxhash.h>

#include "agent/import/local_code.h"
#include "agent/import/ordered_records.h"
#include "agent/import/progress.h"
#include "agent/runtimes/jit/jit.h"
#include "agent/symbols/modules.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/perf/alias.h"
#include "shared/units.h"

enum {
	HASH_BUFFER_SIZE = 256 << 10
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(XXH3_state_t, XXH3_freeState)

struct import {
	const char *name;
	const int64_t *at_ns;
	const struct stream_settings *settings;
	Delivery *delivery;
	Recording *recording;
	Modules *modules;
	LocalCode *local_code;
	Jit *jit;
	uint64_t samples, lost, chunks; /* so far */
	bool sampled_unidentified_file;
	char *unaliased_path; /* of the mapping that was identified last */
};

static struct error *import_hash(const struct import *import, char id[STREAM_ID_SIZE + 1])
{
	const Input *input = import->recording->input;
	const char *host = import->settings->delivery.host;
	g_autoptr(XXH3_state_t) state = XXH3_createState();
	XXH3_128bits_reset(state);
	XXH3_128bits_update(state, host, strlen(host) + 1);

	g_auto(Progress) progress = progress_begin("checking", input->size);
	g_autofree uint8_t *buffer = g_malloc(HASH_BUFFER_SIZE);
	uint64_t done = 0;
	for (unsigned i = 0; i < input->files->len; i++) {
		const struct input_file *file = input_file_at(input, i);
		for (uint64_t offset = 0; offset < file->size; offset += HASH_BUFFER_SIZE) {
			size_t size = MIN(HASH_BUFFER_SIZE, file->size - offset);
			TRY(fd_read_at(file->fd, offset, buffer, size, file->name));
			XXH3_128bits_update(state, buffer, size);
			progress_update(&progress, done += size);
		}
	}
	XXH128_hash_t hash = XXH3_128bits_digest(state);
	g_snprintf(id, STREAM_ID_SIZE + 1, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
	return NULL;
}

static struct clock_anchor recording_anchor(const Recording *recording,
					    const OrderedRecords *ordered)
{
	const struct metadata *metadata = &recording->metadata;
	const struct perf_event_attr *attr = &event_table_at(metadata->events, 0)->attr;
	if (metadata->has_clock_data && ordered->end)
		return (struct clock_anchor){ metadata->clock_perf_ns,
					      .wall_ns = (int64_t)metadata->clock_wall_ns };
	/* simpleperf stores no clock data, but can record on the wall clock itself. */
	if (attr->use_clockid && attr->clockid == CLOCK_REALTIME && ordered->end)
		return (struct clock_anchor){ ordered->end, .wall_ns = (int64_t)ordered->end };
	return (struct clock_anchor){ ordered->end, .wall_ns = recording->input->modified_ns };
}

static struct clock_anchor import_anchor(const struct import *import, const OrderedRecords *ordered)
{
	if (import->at_ns)
		return (struct clock_anchor){ ordered->first_sample, .wall_ns = *import->at_ns };
	return recording_anchor(import->recording, ordered);
}

static void set_text(char **field, const char *text)
{
	g_free(*field);
	*field = g_utf8_make_valid(text ?: "", -1);
}

/* Nothing here may vary from run to run: a resumed import must make the very same chunks. */
static void import_fill_envelope(const struct import *import, const OrderedRecords *ordered,
				 const struct stream_state *earlier, Envelope *stream)
{
	const struct stream_settings *settings = import->settings;
	const struct metadata *metadata = &import->recording->metadata;
	set_text(&stream->host, settings->delivery.host);
	set_text(&stream->arch, metadata->arch);
	set_text(&stream->kernel_release, metadata->kernel_release);
	if (settings->labels)
		json_object_update(stream->labels, settings->labels);
	stream->imported = true;
	stream->fingerprint = ordered->fingerprint ? fingerprint_copy(ordered->fingerprint) : NULL;
	stream->origin = earlier->known ? earlier->origin : import_anchor(import, ordered);
	stream->whole_heads = earlier->whole_heads;
	stream->cut_bytes = earlier->known ? earlier->cut_bytes : settings->chunk_bytes;
	stream->cut_ns = earlier->known ? earlier->cut_ns : settings->chunk_ns;
}

static struct error *hook_deliver(void *context, const struct envelope *envelope, GBytes *file)
{
	struct import *import = context;
	import->chunks++;
	for (unsigned i = 0; i < envelope->events->len; i++) {
		struct event_counts counts =
			g_array_index(envelope->events, struct envelope_event, i).chunk;
		import->samples += counts.samples;
		import->lost += counts.lost_events + counts.lost_samples;
	}
	/* After the last chunk no import is repeated, so no names may be left in memory then. */
	if (envelope->last) {
		jit_send(import->jit, true);
		delivery_await_symbols(import->delivery);
	}
	return delivery_submit(import->delivery, envelope, file);
}

static void hook_identify(void *context, struct mmap_record *mmap)
{
	struct import *import = context;
	g_free(import->unaliased_path);
	import->unaliased_path = mmap_record_unalias(mmap);
	struct module_id listed = build_ids_find(import->recording->metadata.build_ids, mmap);
	if (!mmap->module.size && listed.size && !local_code_was_replaced(import->local_code, mmap))
		mmap->module = listed;
	local_code_identify(import->local_code, mmap);
	modules_identify(import->modules, mmap);
}

static void hook_sampled(void *context, uint32_t pid, const struct mapping *mapping)
{
	struct import *import = context;
	import->sampled_unidentified_file |=
		mapping->module.kind == MODULE_UNIDENTIFIED && mapping->inode;
	modules_sampled(import->modules, pid, mapping);
}

static int hook_open(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	struct import *import = context;
	return modules_open(import->modules, pid, mapping, debug_fd);
}

static const struct event *find_offcpu_switch(const struct metadata *metadata)
{
	for (unsigned i = 0; metadata->traces_offcpu && i < event_table_count(metadata->events);
	     i++) {
		const struct event *event = event_table_at(metadata->events, i);
		if (g_str_has_prefix(event->name, "sched:sched_switch"))
			return event;
	}
	return NULL;
}

/* The recording's files are checked against when it was really made, whatever --at says. */
static uint64_t offset_to_wall(const struct import *import, const OrderedRecords *ordered)
{
	struct clock_anchor anchor = recording_anchor(import->recording, ordered);
	return (uint64_t)anchor.wall_ns - anchor.perf_ns;
}

static Jit *import_open_jit(const struct import *import, const OrderedRecords *ordered,
			    const Envelope *stream)
{
	const struct metadata *metadata = &import->recording->metadata;
	uint64_t to_wall = offset_to_wall(import, ordered);
	struct jit_recording recording = {
		.stream_id = stream->stream_id,
		.hostname = metadata->hostname,
		.attr = &event_table_at(metadata->events, 0)->attr,
		.start_wall_ns = (int64_t)(ordered->start + to_wall),
		.end_wall_ns = (int64_t)(ordered->end + to_wall),
	};
	return jit_new(import->delivery, modules_untrusted_pids(import->modules), &recording);
}

static struct error *import_cut(struct import *import, OrderedRecords *ordered,
				const Envelope *stream)
{
	const struct metadata *metadata = &import->recording->metadata;
	g_autoptr(Jit) jit = import->jit = import_open_jit(import, ordered, stream);
	g_autoptr(LocalCode) local_code = import->local_code =
		local_code_new(import->recording, ordered->start, offset_to_wall(import, ordered));
	struct pipeline_options options = {
		.events = metadata->events,
		.time_conv = metadata->time_conv,
		.stream = stream,
		.offcpu_switch = find_offcpu_switch(metadata),
		.jit = jit,
		.hooks = { .context = import,
			   .deliver = hook_deliver,
			   .identify = hook_identify,
			   .sampled = hook_sampled,
			   .open = hook_open },
	};
	g_autoptr(Pipeline) pipeline = NULL;
	TRY(pipeline_new(&options, &pipeline));
	return ordered_records_replay(ordered, pipeline);
}

static char *import_format_time(const Envelope *stream, uint64_t time)
{
	return format_time(
		(int64_t)((uint64_t)stream->origin.wall_ns + time - stream->origin.perf_ns));
}

static void import_summarize(const struct import *import, const OrderedRecords *ordered,
			     const Envelope *stream)
{
	const char *const *collectors = import->settings->delivery.collectors;
	bool sent = collectors && collectors[0];
	g_autofree char *from = import_format_time(stream, ordered->first_sample);
	g_autofree char *to = import_format_time(stream, ordered->end);
	log_info("imported %s as host %s: %" PRIu64 " samples, %" PRIu64 " lost, from %s to %s, in "
		 "%" PRIu64 " chunk%s%s%s",
		 import->name, stream->host, import->samples, import->lost, from, to,
		 import->chunks, import->chunks == 1 ? "" : "s", sent ? "" : " kept in ",
		 sent ? "" : delivery_spool_path(import->delivery));
}

static struct error *import_send(struct import *import)
{
	g_autoptr(Envelope) stream = envelope_new();
	struct stream_state earlier = { 0 };
	TRY(import_hash(import, stream->stream_id));
	TRY(delivery_find_stream(import->delivery, stream->stream_id, &earlier));
	if (earlier.complete) {
		log_info("%s is already imported as host %s: nothing changes", import->name,
			 import->settings->delivery.host);
		return delivery_finish(import->delivery);
	}
	if (earlier.known)
		log_info("resuming an earlier import of %s, with its place in time and its cuts",
			 import->name);

	g_autoptr(OrderedRecords) ordered = NULL;
	TRY(ordered_records_read(import->recording, delivery_spool_path(import->delivery),
				 &ordered));
	recording_warn(import->recording, import->name);
	if (ordered->stack_dumps)
		log_info("%s: %" PRIu64 " of simpleperf's unwinding results were left out, "
			 "since they hold stack memory",
			 import->name, ordered->stack_dumps);
	import_fill_envelope(import, ordered, &earlier, stream);
	TRY(import_cut(import, ordered, stream));
	if (import->sampled_unidentified_file &&
	    build_ids_is_empty(import->recording->metadata.build_ids))
		log_warning(
			"%s: some functions get no names: the recording lists no build-ids, and their files are not here or have changed; with -z, -B or a pipe, give `perf record` --buildid-mmap",
			import->name);
	TRY(delivery_finish(import->delivery));
	import_summarize(import, ordered, stream);
	return NULL;
}

static struct error *import_path(struct import *import, const char *path)
{
	g_autoptr(Input) input = NULL;
	g_autoptr(Recording) recording = NULL;
	TRY(input_open(path, delivery_spool_path(import->delivery), &input));
	TRY(recording_open(input, &recording));
	import->recording = recording;
	return import_send(import);
}

struct error *import_run(const char *path, const int64_t *at_ns,
			 const struct stream_settings *settings)
{
	struct delivery_options options = settings->delivery;
	options.never_drop = true;
	g_autoptr(Delivery) delivery = NULL;
	TRY(delivery_open(&options, &delivery));
	g_autoptr(Modules) modules = modules_new(delivery, true);

	struct import import = { input_name(path), at_ns, settings, delivery, .modules = modules };
	struct error *err = import_path(&import, path);
	g_free(import.unaliased_path);
	return error_wrap(err, "%s", import.name);
}
