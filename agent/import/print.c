#include "agent/import/print.h"

#include <inttypes.h>

#include "agent/import/generic_names.h"
#include "agent/import/metadata.h"
#include "shared/perf/preamble.h"
#include "shared/perf/sample.h"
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
	g_autofree char *name = event_display_name(event);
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

static struct error *print_lost(FILE *out, const struct record *record, const struct origin *origin)
{
	struct lost_record lost;
	TRY(lost_record_parse(record, &lost));
	print_count(out, "id", lost.id ?: origin->id);
	print_count(out, "lost", lost.count);
	return NULL;
}

static struct error *print_sideband(FILE *out, const EventTable *events,
				    const struct record *record)
{
	const struct event *event = NULL;
	struct origin origin;
	TRY(record_event(events, record, &event));
	TRY(record_origin(event, record, &origin));
	print_moment(out, origin.time, origin.cpu);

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
		return print_lost(out, record, &origin);
	case PERF_RECORD_SWITCH:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		print_text(out, "direction",
			   record->misc & PERF_RECORD_MISC_SWITCH_OUT ? "out" : "in");
		break;
	default:
		break;
	}
	print_task(out, origin.pid, origin.tid);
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
