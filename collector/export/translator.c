#include "collector/export/translator.h"

static bool takes_all_threads(const Selection *selection)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (selection_uses(selection, key))
			return false;
	}
	return !selection->focus;
}

Translator *translator_new(const Survey *survey, const struct translator_options *options)
{
	Translator *translator = g_new0(Translator, 1);

	translator->survey = survey;
	translator->options = *options;
	translator->all_threads = takes_all_threads(survey->selection);
	translator->pids = pids_new();
	translator->viewer = viewer_new();
	translator->namesakes = namesakes_new(survey->service->symbols);
	translator->scratch = g_byte_array_new();
	return translator;
}

void translator_free(Translator *translator)
{
	if (!translator)
		return;
	pids_free(translator->pids);
	viewer_free(translator->viewer);
	namesakes_free(translator->namesakes);
	g_byte_array_unref(translator->scratch);
	g_free(translator);
}

/* The idle task and "unknown" are the same on every host, unless their names tell hosts apart. */
static uint32_t merged_id(Translator *translator, const Feed *feed, uint32_t id)
{
	if ((id == 0 || id == PERF_NO_ID) && !translator->options.tag_hosts)
		return id;
	return pids_number(translator->pids, feed->stream->pid_space, id);
}

uint64_t translate_thread(Translator *translator, const Feed *feed, struct thread *thread,
			  bool exec, struct origin *origin, GByteArray *out)
{
	char tagged[COMM_SIZE + 1 + HOST_NAME_MAX_SIZE];
	const char *comm = thread->comm;

	if (translator->options.tag_hosts) {
		g_snprintf(tagged, sizeof(tagged), "%s@%s", comm, feed->stream->stream->host);
		comm = tagged;
	}
	thread->mark = true;
	origin->pid = merged_id(translator, feed, thread->process->pid);
	origin->tid = merged_id(translator, feed, thread->tid);
	return viewer_name(translator->viewer, origin, comm, exec, out);
}

/* A selection of some threads has the lives of those alone that it has shown. */
static bool follows(const Translator *translator, const Feed *feed, uint32_t tid)
{
	const struct thread *thread = machine_find_thread(feed->machine, tid);

	return translator->all_threads || (thread && thread->mark);
}

static struct error *translate_comm(Translator *translator, Feed *feed, const struct record *record,
				    struct origin *origin, GByteArray *out)
{
	struct comm_record comm;

	TRY(comm_record_parse(record, &comm));
	if (translator->all_threads)
		translate_thread(translator, feed,
				 machine_thread(feed->machine, comm.pid, comm.tid), comm.exec,
				 origin, out);
	return NULL;
}

static struct error *translate_task(Translator *translator, const Feed *feed,
				    const struct record *record, struct origin *origin,
				    GByteArray *out)
{
	struct task_record task;

	TRY(task_record_parse(record, &task));
	if (!follows(translator, feed, task.tid))
		return NULL;
	origin->pid = merged_id(translator, feed, task.pid);
	origin->tid = merged_id(translator, feed, task.tid);

	uint32_t parent_pid = merged_id(translator, feed, task.parent_pid);
	uint32_t parent_tid = merged_id(translator, feed, task.parent_tid);
	if (record->type == PERF_RECORD_FORK)
		viewer_fork(translator->viewer, origin, parent_pid, parent_tid, out);
	else
		viewer_exit(translator->viewer, origin, parent_pid, parent_tid, out);
	return NULL;
}

static void translate_switch(Translator *translator, Feed *feed, const struct record *record,
			     struct origin *origin, GByteArray *out)
{
	struct cursor fields = record_fields(record);

	if (!follows(translator, feed, origin->tid))
		return;

	/* Unlike a sample, it must not start a thread that the API does not know. */
	struct thread *thread = machine_find_thread(feed->machine, origin->tid);
	if (thread) {
		translate_thread(translator, feed, thread, false, origin, out);
	} else {
		origin->pid = merged_id(translator, feed, origin->pid);
		origin->tid = merged_id(translator, feed, origin->tid);
	}

	size_t start = record_begin(out, record->type, record->misc);
	if (record->type == PERF_RECORD_SWITCH_CPU_WIDE) {
		put_u32(out, merged_id(translator, feed, cursor_u32(&fields)));
		put_u32(out, merged_id(translator, feed, cursor_u32(&fields)));
	}
	record_end(out, start, origin);
}

static void write_counter_record(const struct record *record, const struct loss *loss,
				 GByteArray *out)
{
	size_t start = record_begin(out, record->type, record->misc);

	if (record->type == PERF_RECORD_THROTTLE || record->type == PERF_RECORD_UNTHROTTLE) {
		put_u64(out, loss->origin.time);
		put_u64(out, loss->origin.id);
		put_u64(out, loss->origin.id);
	} else {
		if (record->type == PERF_RECORD_LOST)
			put_u64(out, loss->origin.id);
		put_u64(out, loss->count);
	}
	record_end(out, start, &loss->origin);
}

/* Loss and throttling, which belong to a counter. */
static struct error *translate_loss(Translator *translator, const Feed *feed,
				    const struct record *record, uint64_t time, GByteArray *out)
{
	struct loss loss;

	TRY(loss_read(feed->chunk, record, &loss));

	const struct binding *binding = g_ptr_array_index(feed->bindings, loss.event->index);
	if (!binding)
		return NULL;
	loss.origin.pid = merged_id(translator, feed, loss.origin.pid);
	loss.origin.tid = merged_id(translator, feed, loss.origin.tid);
	loss.origin.time = time;
	loss.origin.id = binding_id(binding, loss.origin.id);
	write_counter_record(record, &loss, out);
	return NULL;
}

struct error *translate_sideband(Translator *translator, Feed *feed, const struct record *record,
				 uint64_t time, GByteArray *out)
{
	const struct event *event = NULL;
	struct origin origin;

	if (record->type != PERF_RECORD_SWITCH && record->type != PERF_RECORD_SWITCH_CPU_WIDE)
		TRY(feed_apply(feed, record));
	TRY(trailer_read(feed->chunk, record, &event, &origin));
	if (!survey_covers(translator->survey, time_map_apply(&feed->map, origin.time)))
		return NULL;
	origin.time = time;
	origin.id = 0;

	switch (record->type) {
	case PERF_RECORD_COMM:
		return translate_comm(translator, feed, record, &origin, out);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return translate_task(translator, feed, record, &origin, out);
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		translate_switch(translator, feed, record, &origin, out);
		return NULL;
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
	case PERF_RECORD_THROTTLE:
	case PERF_RECORD_UNTHROTTLE:
		return translate_loss(translator, feed, record, time, out);
	default:
		/* Mappings and cgroups come with the samples. The rest makes sense on one host. */
		return NULL;
	}
}

void translate_dropped(const Translator *translator, const struct surveyed_stream *stream,
		       uint64_t time, GByteArray *out)
{
	const struct event *first =
		event_table_at(merged_events_table(translator->survey->events), 0);
	const struct origin origin = {
		.pid = PERF_NO_ID,
		.tid = PERF_NO_ID,
		.time = time,
		.id = stream->first_event ? binding_id(stream->first_event, 0)
					  : g_array_index(first->counters, struct counter, 0).id,
	};

	if (stream->stream->dropped_samples)
		lost_record_write(out, PERF_RECORD_LOST, stream->stream->dropped_samples, &origin);
}
