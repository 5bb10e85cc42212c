#include "tests/unit/pipeline_rig.h"

#include <inttypes.h>
#include <sys/mman.h>

#include "agent/pipeline/normal_form.h"

void must(struct error *err)
{
	if (err)
		g_error("%s", err->message);
}

static void name_frame(GString *line, const struct process *process, uint64_t address)
{
	const struct mapping *mapping = process_find_mapping(process, address);
	if (mapping)
		g_string_append_printf(line, " %s+%" PRIx64, mapping->path,
				       address - mapping_bias(mapping));
	else
		g_string_append_printf(line, " ?%" PRIx64, address);
}

static void name_sample(GString *line, Machine *machine, const struct sample *sample)
{
	const struct thread *thread = machine_thread(machine, sample->pid, sample->tid);
	g_string_append_printf(line, "%" PRIu64 " %s %s %d/%d %" PRIu64, sample->time,
			       sample->event->name, thread->comm, (int)sample->pid,
			       (int)sample->tid, sample->period);
	if (sample->cgroup)
		g_string_append_printf(line, " %s",
				       machine_cgroup_path(machine, sample->cgroup) ?: "/?");

	const struct process *process = thread->process;
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);
		if (!callchain_is_marker(entry))
			name_frame(line, process, entry);
		else
			process = entry == PERF_CONTEXT_KERNEL ? machine_kernel(machine)
							       : thread->process;
	}
	g_string_append(line, sample->misc & MISC_STACK_CUT ? " cut\n" : "\n");
}

static void follow(GString *lines, Machine *machine, const EventTable *events, struct span part)
{
	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		struct record record;
		struct sample sample;
		must(record_next(&records, &record));
		must(machine_apply(machine, &record));
		if (record.type != PERF_RECORD_SAMPLE)
			continue;
		must(sample_parse(events, &record, &sample));
		name_sample(lines, machine, &sample);
	}
}

static struct error *read_chunk(void *context, const struct envelope *envelope, GBytes *file)
{
	Rig *rig = context;
	g_autoptr(Machine) machine = machine_new();
	struct chunk *chunk;
	must(chunk_open(span_of_bytes(file), &chunk));
	must(chunk_verify(chunk));
	follow(rig->lines, machine, chunk->events, chunk->parts.head);
	follow(rig->lines, machine, chunk->events, chunk->parts.body);
	g_ptr_array_add(rig->chunks, chunk);
	return NULL;
}

Rig *rig_new(uint64_t cut_bytes, uint64_t cut_ns)
{
	Rig *rig = g_new0(Rig, 1);
	rig->events = event_table_new();
	rig->stream = envelope_new();
	g_free(rig->stream->host);
	rig->stream->host = g_strdup("rig");
	memset(rig->stream->stream_id, 'a', STREAM_ID_SIZE);
	rig->stream->imported = true;
	rig->stream->cut_bytes = cut_bytes;
	rig->stream->cut_ns = cut_ns;
	rig->options = (struct pipeline_options){
		.events = rig->events,
		.stream = rig->stream,
		.hooks = { .context = rig, .deliver = read_chunk },
	};
	rig->time = 1;
	rig->chunks = g_ptr_array_new_with_free_func((GDestroyNotify)chunk_free);
	rig->lines = g_string_new("");
	rig->uncut = machine_new();
	rig->uncut_lines = g_string_new("");
	return rig;
}

void rig_free(Rig *rig)
{
	pipeline_free(rig->pipeline);
	event_table_free(rig->events);
	envelope_free(rig->stream);
	g_ptr_array_unref(rig->chunks);
	g_string_free(rig->lines, true);
	machine_free(rig->uncut);
	g_string_free(rig->uncut_lines, true);
	g_free(rig);
}

uint64_t rig_id(unsigned event)
{
	return 100 + event;
}

struct event *rig_add_event(Rig *rig, const char *name, struct perf_event_attr attr)
{
	struct event *event;
	attr.sample_id_all = 1;
	must(event_table_add(rig->events, &attr, name, &event));
	must(event_table_add_counter(rig->events, event,
				     (struct counter){ rig_id(event->index), 0, 0, -1 }));
	return event;
}

void rig_start(Rig *rig)
{
	must(pipeline_new(&rig->options, &rig->pipeline));
}

Rig *rig_new_plain(uint64_t cut_bytes, uint64_t cut_ns)
{
	Rig *rig = rig_new(cut_bytes, cut_ns);
	rig_add_event(rig, "clock",
		      (struct perf_event_attr){ .sample_period = 1,
						.sample_type = RIG_FIELDS | PERF_SAMPLE_CGROUP });
	rig_start(rig);
	return rig;
}

static void put_if(GByteArray *out, uint64_t present, uint64_t word)
{
	if (present)
		put_u64(out, word);
}

static void push(Rig *rig, GByteArray *bytes)
{
	record_end(bytes, 0, NULL);
	struct record record = record_in(bytes);
	follow(rig->uncut_lines, rig->uncut, rig->events, record.bytes);
	must(pipeline_push(rig->pipeline, &record, rig->time));
}

void rig_sample(Rig *rig, struct rig_sample sample)
{
	uint64_t has = event_table_at(rig->events, sample.event)->attr.sample_type;
	struct cursor chain = cursor_over(sample.callchain);
	bool kernel = cursor_u64(&chain) == PERF_CONTEXT_KERNEL;
	g_autoptr(GByteArray) out = g_byte_array_new();

	record_begin(out, PERF_RECORD_SAMPLE,
		     kernel ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER);
	put_if(out, has & PERF_SAMPLE_IDENTIFIER, rig_id(sample.event));
	put_if(out, has & PERF_SAMPLE_IP, cursor_u64(&chain));
	put_if(out, has & PERF_SAMPLE_TID, sample.pid | (uint64_t)(sample.tid ?: sample.pid) << 32);
	put_if(out, has & PERF_SAMPLE_TIME, rig->time);
	put_if(out, has & PERF_SAMPLE_ID, rig_id(sample.event));
	put_if(out, has & PERF_SAMPLE_CPU, rig->cpu);
	put_if(out, has & PERF_SAMPLE_PERIOD, sample.period);
	put_span(out, sample.counts);
	put_if(out, has & PERF_SAMPLE_CALLCHAIN, sample.callchain.size / sizeof(uint64_t));
	if (has & PERF_SAMPLE_CALLCHAIN)
		put_span(out, sample.callchain);
	if (has & PERF_SAMPLE_RAW) {
		put_u32(out, sample.raw.size + sizeof(uint32_t));
		put_span(out, sample.raw);
		put_u32(out, 0);
	}
	put_span(out, sample.user_regs);
	put_if(out, has & PERF_SAMPLE_STACK_USER, sample.user_stack.size);
	put_span(out, sample.user_stack);
	put_if(out, sample.user_stack.size, sample.user_stack.size); /* how much of it is filled */
	put_if(out, has & PERF_SAMPLE_CGROUP, sample.cgroup);
	push(rig, out);
}

static void push_with_trailer(Rig *rig, GByteArray *out, uint32_t pid, uint32_t tid)
{
	uint64_t has = event_table_at(rig->events, 0)->attr.sample_type;
	put_if(out, has & PERF_SAMPLE_TID, pid | (uint64_t)tid << 32);
	put_if(out, has & PERF_SAMPLE_TIME, rig->time);
	put_if(out, has & PERF_SAMPLE_ID, rig_id(0));
	put_if(out, has & PERF_SAMPLE_CPU, rig->cpu);
	put_if(out, has & PERF_SAMPLE_IDENTIFIER, rig_id(0));
	push(rig, out);
}

void rig_comm(Rig *rig, uint32_t pid, uint32_t tid, const char *comm, bool exec)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	comm_record_write(out, &(struct comm_record){ pid, tid, exec, comm }, NULL);
	push_with_trailer(rig, out, pid, tid);
}

static struct mmap_record make_mmap(uint32_t pid, uint64_t start, uint64_t size, const char *path)
{
	bool image = g_str_has_prefix(path, KERNEL_MAP_NAME);
	return (struct mmap_record){
		.misc = pid == PERF_NO_ID ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER,
		.pid = pid,
		.tid = pid,
		.start = start,
		.size = size,
		.pgoff = image ? start : 0,
		.prot = PROT_READ | PROT_EXEC,
		.path = path,
	};
}

void rig_mmap(Rig *rig, uint32_t pid, uint64_t start, uint64_t size, const char *path)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	struct mmap_record mmap = make_mmap(pid, start, size, path);
	mmap_record_write(out, &mmap, NULL);
	push_with_trailer(rig, out, pid, pid);
}

void rig_fork(Rig *rig, uint32_t parent_pid, uint32_t parent_tid, uint32_t pid, uint32_t tid)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	struct task_record task = { 0, pid, parent_pid, tid, parent_tid, rig->time };
	task_record_write(out, PERF_RECORD_FORK, &task, NULL);
	push_with_trailer(rig, out, parent_pid, parent_tid);
}

void rig_exit(Rig *rig, uint32_t pid, uint32_t tid)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	struct task_record task = { 0, pid, 1, tid, 1, rig->time };
	task_record_write(out, PERF_RECORD_EXIT, &task, NULL);
	push_with_trailer(rig, out, pid, tid);
}

void rig_cgroup(Rig *rig, uint64_t id, const char *path)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	cgroup_record_write(out, &(struct cgroup_record){ id, path }, NULL);
	push_with_trailer(rig, out, 1, 1);
}

void rig_record(Rig *rig, uint32_t type, uint16_t misc, uint32_t tid, struct span fields)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	record_begin(out, type, misc);
	put_span(out, fields);
	push_with_trailer(rig, out, tid, tid);
}

static void synthesize(Rig *rig, const GByteArray *bytes)
{
	struct record record = record_in(bytes);
	must(machine_apply(rig->uncut, &record));
	must(pipeline_push_synthesized(rig->pipeline, &record, rig->time));
}

void rig_synthesize_comm(Rig *rig, uint32_t pid, uint32_t tid, const char *comm)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	comm_record_write(out, &(struct comm_record){ pid, tid, false, comm },
			  &(struct sample_id){ 0 });
	synthesize(rig, out);
}

void rig_synthesize_mmap(Rig *rig, uint32_t pid, uint64_t start, uint64_t size, const char *path)
{
	g_autoptr(GByteArray) out = g_byte_array_new();
	struct mmap_record mmap = make_mmap(pid, start, size, path);
	mmap_record_write(out, &mmap, &(struct sample_id){ 0 });
	synthesize(rig, out);
}

void rig_cut(Rig *rig)
{
	must(pipeline_cut(rig->pipeline, rig->time));
}

const struct chunk *rig_chunk(const Rig *rig, unsigned index)
{
	g_assert_cmpuint(index, <, rig->chunks->len);
	return g_ptr_array_index(rig->chunks, index);
}

static void check_running_totals(const Rig *rig, unsigned event)
{
	struct event_counts sum = { 0 };
	for (unsigned i = 0; i < rig->chunks->len; i++) {
		const struct envelope_event *listed = &g_array_index(
			rig_chunk(rig, i)->envelope->events, struct envelope_event, event);
		sum.samples += listed->chunk.samples;
		sum.period += listed->chunk.period;
		sum.lost_events += listed->chunk.lost_events;
		sum.lost_samples += listed->chunk.lost_samples;
		g_assert_true(memcmp(&sum, &listed->stream, sizeof(sum)) == 0);
	}
}

const char *rig_finish(Rig *rig)
{
	must(pipeline_finish(rig->pipeline, rig->time));
	for (unsigned i = 0; i < rig->chunks->len; i++) {
		const struct envelope *envelope = rig_chunk(rig, i)->envelope;
		g_assert_cmpuint(envelope->sequence, ==, i);
		g_assert_true(envelope->last == (i + 1 == rig->chunks->len));
		g_assert_true(i == 0 ||
			      envelope->end_ns >= rig_chunk(rig, i - 1)->envelope->end_ns);
	}
	for (unsigned i = 0; i < rig_chunk(rig, 0)->envelope->events->len; i++)
		check_running_totals(rig, i);
	return rig->lines->str;
}

struct event_counts rig_totals(const Rig *rig, unsigned event)
{
	const struct envelope *last = rig_chunk(rig, rig->chunks->len - 1)->envelope;
	return g_array_index(last->events, struct envelope_event, event).stream;
}

unsigned count_records(struct span part, uint32_t type)
{
	unsigned count = 0;
	for (struct cursor records = cursor_over(part); cursor_left(&records);) {
		struct record record;
		must(record_next(&records, &record));
		count += record.type == type;
	}
	return count;
}
