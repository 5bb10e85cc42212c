#include "agent/import/print.h"

#include <inttypes.h>

#include "agent/events/generic.h"
#include "agent/import/loss.h"
#include "agent/import/metadata.h"
#include "agent/pipeline/stage.h"
#include "shared/perf/preamble.h"
#include "shared/perf/wait.h"
#include "shared/units.h"

void print_escaped(FILE *out, const char *text)
{
	while (*text) {
		gunichar character = g_utf8_get_char_validated(text, -1);
		if (g_unichar_validate(character) && g_unichar_isprint(character) &&
		    character != '\\') {
			const char *next = g_utf8_next_char(text);
			fwrite(text, 1, next - text, out);
			text = next;
		} else {
			fprintf(out, "\\x%02x", (uint8_t)*text++);
		}
	}
}

void print_event_name(FILE *out, const struct event *event)
{
	g_autofree char *name = generic_event_display_name(event);
	print_escaped(out, name);
}

void print_event(FILE *out, const struct event *event)
{
	const struct perf_event_attr *attr = &event->attr;
	fprintf(out, "attr %u: type=%u config=%#llx sample_type=%#llx read_format=%#llx %s=%llu",
		event->index, attr->type, attr->config, attr->sample_type, attr->read_format,
		attr->freq ? "frequency" : "period", attr->sample_period);
	fprintf(out, " ids=%u name=", event->counters->len);
	print_event_name(out, event);
	fputc('\n', out);
}

static void print_text(FILE *out, const char *key, const char *text)
{
	fprintf(out, " %s=", key);
	print_escaped(out, text);
}

static void print_count(FILE *out, const char *key, uint64_t count)
{
	fprintf(out, " %s=%" PRIu64, key, count);
}

static void print_address(FILE *out, const char *key, uint64_t address)
{
	fprintf(out, " %s=%#" PRIx64, key, address);
}

static void print_task(FILE *out, uint32_t pid, uint32_t tid)
{
	fprintf(out, " pid=%d tid=%d", (int32_t)pid, (int32_t)tid);
}

static void print_moment(FILE *out, uint64_t time, uint32_t cpu)
{
	fprintf(out, " time=%" PRIu64 ".%09" PRIu64, time / NS_PER_SECOND, time % NS_PER_SECOND);
	if (cpu != PERF_NO_ID)
		print_count(out, "cpu", cpu);
}

static void print_words(FILE *out, const char *key, struct span words, const char *format)
{
	struct cursor cursor = cursor_over(words);
	for (bool first = true; cursor_left(&cursor) >= sizeof(uint64_t); first = false) {
		if (first)
			fprintf(out, " %s=", key);
		else
			fputc(',', out);
		fprintf(out, format, cursor_u64(&cursor));
	}
}

static void print_size(FILE *out, const char *key, struct span field)
{
	if (field.size)
		print_count(out, key, field.size);
}

static void print_wait(FILE *out, const struct sample *sample)
{
	static const char *const states[WAIT_STATE_COUNT] = { "unstated", "asleep", "runqueue",
							      "throttled" };
	struct wait_details details = sample_wait(sample);
	fprintf(out, " state=%s", states[misc_wait_state(sample->misc)]);
	print_count(out, "elapsed", details.elapsed_ns);
	if (sample->misc & MISC_WAIT_GOES_ON)
		fputs(" goes_on=1", out);
	if (sample->misc & MISC_WAIT_SUMMED)
		print_count(out, "summed", details.count);
	if (details.waker[0])
		print_text(out, "waker", details.waker);
	if (details.waker_tid) {
		print_count(out, "waker_pid", details.waker_pid);
		print_count(out, "waker_tid", details.waker_tid);
	}
}

static struct error *print_sample(FILE *out, const EventTable *events, const struct record *record)
{
	struct sample sample;
	TRY(sample_parse(events, record, &sample));
	uint64_t fields = sample.event->attr.sample_type;
	print_moment(out, sample.time, sample.cpu);
	print_task(out, sample.pid, sample.tid);
	fputs(" event=", out);
	print_event_name(out, sample.event);
	print_count(out, "id", sample.id);
	print_count(out, "period", sample.period);
	print_address(out, "ip", sample.ip);
	if (fields & PERF_SAMPLE_ADDR)
		print_address(out, "addr", sample.addr);
	if (fields & PERF_SAMPLE_CGROUP)
		print_count(out, "cgroup", sample.cgroup);
	if (attr_has_wait_details(&sample.event->attr) &&
	    g_strcmp0(sample.event->name, OFFCPU_EVENT_NAME) == 0)
		print_wait(out, &sample);
	print_words(out, "read", sample.read, "%" PRIu64);
	print_size(out, "raw_bytes", sample.raw);
	if (sample.branches.size)
		print_count(out, "branches", load_u64(sample.branches.data));
	print_size(out, "stack_bytes", sample.user_stack);
	print_words(out, "callchain", sample.callchain, "%" PRIx64);
	return NULL;
}

static struct error *print_mmap(FILE *out, const struct record *record)
{
	struct mmap_record mmap;
	char hex[MODULE_HEX_SIZE];
	TRY(mmap_record_parse(record, &mmap));
	print_task(out, mmap.pid, mmap.tid);
	print_address(out, "start", mmap.start);
	print_address(out, "length", mmap.size);
	print_address(out, "pgoff", mmap.pgoff);
	if (mmap.module.kind != MODULE_UNIDENTIFIED)
		print_text(out, "build_id", module_id_hex(&mmap.module, hex));
	print_text(out, "path", mmap.path);
	return NULL;
}

static struct error *print_comm(FILE *out, const struct record *record)
{
	struct comm_record comm;
	TRY(comm_record_parse(record, &comm));
	print_task(out, comm.pid, comm.tid);
	print_count(out, "exec", comm.exec);
	print_text(out, "comm", comm.comm);
	return NULL;
}

static struct error *print_fork_or_exit(FILE *out, const struct record *record)
{
	struct task_record task;
	TRY(task_record_parse(record, &task));
	print_task(out, task.pid, task.tid);
	fprintf(out, " ppid=%d ptid=%d", (int32_t)task.parent_pid, (int32_t)task.parent_tid);
	return NULL;
}

static struct error *print_cgroup(FILE *out, const struct record *record)
{
	struct cgroup_record cgroup;
	TRY(cgroup_record_parse(record, &cgroup));
	print_count(out, "id", cgroup.id);
	print_text(out, "path", cgroup.path);
	return NULL;
}

static struct error *print_lost(FILE *out, const struct record *record,
				const struct sample_id *sample_id)
{
	struct lost_record lost;
	TRY(lost_record_parse(record, &lost));
	print_count(out, "id", lost.id ?: sample_id->id);
	print_count(out, "lost", lost.count);
	return NULL;
}

static struct error *print_sideband(FILE *out, const EventTable *events,
				    const struct record *record)
{
	const struct event *event = NULL;
	struct sample_id sample_id;
	TRY(record_event(events, record, &event));
	TRY(record_sample_id(event, record, &sample_id));
	print_moment(out, sample_id.time, sample_id.cpu);

	switch (record->type) {
	case PERF_RECORD_MMAP:
	case PERF_RECORD_MMAP2:
		return print_mmap(out, record);
	case PERF_RECORD_COMM:
		return print_comm(out, record);
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return print_fork_or_exit(out, record);
	case PERF_RECORD_CGROUP:
		return print_cgroup(out, record);
	case PERF_RECORD_LOST:
	case PERF_RECORD_LOST_SAMPLES:
		return print_lost(out, record, &sample_id);
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		print_text(out, "direction",
			   record->misc & PERF_RECORD_MISC_SWITCH_OUT ? "out" : "in");
		break;
	default:
		break;
	}
	print_task(out, sample_id.pid, sample_id.tid);
	return NULL;
}

static struct error *print_id_index(FILE *out, const struct record *record)
{
	g_autoptr(GArray) counters = g_array_new(false, false, sizeof(struct counter));
	TRY(id_index_parse(record, counters));
	print_count(out, "nr", counters->len);

	/* The guests of the entries, if the record is long enough to have them. */
	struct cursor guests = record_fields(record);
	cursor_span(&guests, sizeof(uint64_t) + counters->len * sizeof(struct counter));
	bool has_guests = cursor_left(&guests) >= 2 * sizeof(uint64_t) * counters->len;
	for (unsigned i = 0; i < counters->len; i++) {
		struct counter counter = g_array_index(counters, struct counter, i);
		fprintf(out,
			"\n ... id: %" PRIu64 "  idx: %" PRIu64 "  cpu: %" PRId64 "  tid: %" PRId64,
			counter.id, counter.idx, counter.cpu, counter.tid);
		if (has_guests) {
			fprintf(out, "  machine_pid: %" PRId64, (int64_t)cursor_u64(&guests));
			fprintf(out, "  vcpu: %" PRId64, (int64_t)cursor_u64(&guests));
		}
	}
	return NULL;
}

static struct error *print_time_conv(FILE *out, const struct record *record)
{
	struct time_conv conv;
	TRY(time_conv_parse(record, false, &conv));
	print_text(out, "form", conv.short_form ? "short" : "extended");
	print_count(out, "time_shift", conv.time_shift);
	print_count(out, "time_mult", conv.time_mult);
	print_count(out, "time_zero", conv.time_zero);
	if (conv.short_form)
		return NULL;
	print_count(out, "time_cycles", conv.time_cycles);
	print_count(out, "time_mask", conv.time_mask);
	print_count(out, "cap_user_time_zero", conv.cap_user_time_zero);
	print_count(out, "cap_user_time_short", conv.cap_user_time_short);
	return NULL;
}

static struct error *print_fields(FILE *out, const EventTable *events, const struct record *record)
{
	struct cursor fields = record_fields(record);
	switch (record->type) {
	case PERF_RECORD_SAMPLE:
		return print_sample(out, events, record);
	case RECORD_ID_INDEX:
		return print_id_index(out, record);
	case RECORD_TIME_CONV:
		return print_time_conv(out, record);
	case RECORD_FEATURE:
		print_count(out, "feature", cursor_u64(&fields));
		return NULL;
	default:
		return record_is_from_kernel(record->type) ? print_sideband(out, events, record)
							   : NULL;
	}
}

struct error *print_record(FILE *out, const EventTable *events, const struct record *record)
{
	char buffer[RECORD_NAME_SIZE];
	fprintf(out, "%s size=%zu", record_type_name(record->type, buffer), record->bytes.size);
	struct error *err = print_fields(out, events, record);
	fputc('\n', out);
	return err;
}

struct event_total {
	uint64_t samples, period;
};

struct dump_totals {
	struct stage stage; /* counts the samples that reach it */
	const EventTable *events;
	GTree *records;  /* type to count */
	GArray *samples; /* struct event_total, by event */
	Loss loss;

	/*
	 * As in a pipeline. They are made at the first sample, when a pipe has listed its events.
	 */
	NormalForm *form;
	struct stage *group_reads; /* NULL if no event reads counters */
	unsigned known_events;
};

static int type_compare(const void *a, const void *b)
{
	return (a > b) - (a < b);
}

static struct error *dump_totals_take(struct stage *stage, const struct item *item)
{
	const struct sample *sample = item->sample;
	GArray *samples = ((DumpTotals *)stage)->samples;
	if (sample->event->index >= samples->len)
		g_array_set_size(samples, sample->event->index + 1);
	struct event_total *total =
		&g_array_index(samples, struct event_total, sample->event->index);
	total->samples++;
	total->period += sample->period;
	return NULL;
}

static void dump_totals_free_stages(DumpTotals *totals)
{
	if (totals->group_reads)
		totals->group_reads->free(totals->group_reads);
	totals->group_reads = NULL;
	g_clear_pointer(&totals->form, normal_form_free);
}

DumpTotals *dump_totals_new(const EventTable *events)
{
	DumpTotals *totals = g_new(DumpTotals, 1);
	*totals = (DumpTotals){
		.stage.take = dump_totals_take,
		.events = events,
		.records = g_tree_new(type_compare),
		.samples = g_array_new(false, true, sizeof(struct event_total)),
		.loss = loss_new(),
	};
	return totals;
}

void dump_totals_free(DumpTotals *totals)
{
	if (!totals)
		return;
	g_tree_unref(totals->records);
	g_array_unref(totals->samples);
	loss_clear(&totals->loss);
	dump_totals_free_stages(totals);
	g_free(totals);
}

static struct error *dump_totals_make_stages(DumpTotals *totals)
{
	struct pipeline_options options = { .events = totals->events };
	dump_totals_free_stages(totals);
	TRY(normal_form_new(&options, &totals->form));
	totals->group_reads = group_reads_new(&(struct stage_setup){ &options, totals->form });
	if (totals->group_reads)
		totals->group_reads->next = &totals->stage;
	totals->known_events = event_table_count(totals->events);
	return NULL;
}

static struct error *dump_totals_add_sample(DumpTotals *totals, const struct record *record)
{
	struct sample sample;
	TRY(sample_parse(totals->events, record, &sample));
	if (totals->known_events != event_table_count(totals->events))
		TRY(dump_totals_make_stages(totals));
	TRY(normal_form_sample(totals->form, &sample, sample.time, &(bool){ false }));
	return stage_pass_sample(&(struct stage){ .next = totals->group_reads ?: &totals->stage },
				 &sample);
}

struct error *dump_totals_add(DumpTotals *totals, const struct record *record)
{
	void *type = GUINT_TO_POINTER(record->type);
	size_t count = GPOINTER_TO_SIZE(g_tree_lookup(totals->records, type));
	g_tree_insert(totals->records, type, GSIZE_TO_POINTER(count + 1));

	if (record->type == PERF_RECORD_LOST || record->type == PERF_RECORD_LOST_SAMPLES)
		return loss_add(&totals->loss, totals->events, record, &(bool){ false });
	return record->type == PERF_RECORD_SAMPLE ? dump_totals_add_sample(totals, record) : NULL;
}

static gboolean print_record_count(void *type, void *count, void *out)
{
	char buffer[RECORD_NAME_SIZE];
	fprintf(out, "%s: %zu\n", record_type_name(GPOINTER_TO_UINT(type), buffer),
		GPOINTER_TO_SIZE(count));
	return false;
}

void dump_totals_print(const DumpTotals *totals, FILE *out)
{
	fputs("\n# totals\n", out);
	g_tree_foreach(totals->records, print_record_count, out);
	for (unsigned i = 0; i < event_table_count(totals->events); i++) {
		struct event_total total = { 0 };
		if (i < totals->samples->len)
			total = g_array_index(totals->samples, struct event_total, i);
		fputs("event ", out);
		print_event_name(out, event_table_at(totals->events, i));
		fprintf(out, ": samples=%" PRIu64 " period=%" PRIu64 "\n", total.samples,
			total.period);
	}
	fprintf(out, "lost_records: %" PRIu64 "\n", totals->loss.lost_records);
	fprintf(out, "lost_events: %" PRIu64 "\n", loss_lost_events(&totals->loss));
	fprintf(out, "lost_samples: %" PRIu64 "\n", totals->loss.lost_samples);
}
