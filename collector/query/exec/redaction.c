#include "collector/query/exec/redaction.h"

#include "shared/perf/probe_text.h"
#include "shared/perf/trace_format.h"

#define INTERRUPT_WAKER "[interrupt]"

enum {
	/* In a tracepoint's common_flags: a hard interrupt, a softirq, an NMI. */
	FLAGS_OF_INTERRUPTS = 0x08 | 0x10 | 0x40,
};

enum owner {
	OWNER_UNKNOWN,
	OWNER_SCOPE,
	OWNER_OTHER,
};

struct redactor {
	const struct filter_input *input;
	GHashTable *formats; /* TraceFormat by struct event; NULL for one that needs no redaction */
	/* Of the chunk. */
	GHashTable *owners; /* enum owner by pid or tid */
	GHashTable *comms;  /* the scope's */
};

static enum owner owner_of(const struct redactor *redactor, uint32_t id)
{
	return GPOINTER_TO_UINT(g_hash_table_lookup(redactor->owners, GUINT_TO_POINTER(id)));
}

static void note_owner(struct redactor *redactor, uint32_t id, enum owner owner)
{
	if (owner > owner_of(redactor, id))
		g_hash_table_insert(redactor->owners, GUINT_TO_POINTER(id),
				    GUINT_TO_POINTER(owner));
}

static void note_task(struct redactor *redactor, const struct task *task, bool hidden)
{
	note_owner(redactor, task->pid, hidden ? OWNER_OTHER : OWNER_SCOPE);
	note_owner(redactor, task->tid, hidden ? OWNER_OTHER : OWNER_SCOPE);
	if (!hidden)
		g_hash_table_add(redactor->comms, (char *)dictionary_string(
							  redactor->input->dictionary, task->comm));
}

static void redact_waker(const struct redactor *redactor, struct wait_details *details)
{
	if (details->waker_tid ? (owner_of(redactor, details->waker_tid)
					  ?: owner_of(redactor, details->waker_pid)) == OWNER_SCOPE
			       : !*details->waker || g_str_equal(details->waker, INTERRUPT_WAKER))
		return;
	details->waker_pid = details->waker_tid = 0;
	memcpy(details->waker, (char[WAKER_NAME_SIZE]){ OTHER_WAKER }, WAKER_NAME_SIZE);
}

/* The arguments of a probe or a system call are the caller's own, whatever their names. */
static bool has_own_arguments(const struct event *event)
{
	const char *system = event->tracepoint.system ?: "";
	struct probe_text parts;

	return g_str_equal(system, "syscalls") || g_str_equal(system, "raw_syscalls") ||
	       probe_text_split(event->name ?: "", &parts);
}

static void format_free(void *format)
{
	if (format)
		trace_format_free(format);
}

static const TraceFormat *format_of(struct redactor *redactor, const struct event *event)
{
	void *format = NULL;

	if (!g_hash_table_lookup_extended(redactor->formats, event, NULL, &format)) {
		format = has_own_arguments(event) ? NULL : trace_format_parse(&event->tracepoint);
		g_hash_table_insert(redactor->formats, (void *)event, format);
	}
	return format;
}

static uint64_t integer_of(const struct trace_field *field, struct span raw)
{
	struct span bytes;

	return field && field->kind == TRACE_FIELD_INTEGER && trace_field_bytes(field, raw, &bytes)
		       ? trace_field_integer(field, bytes, 0)
		       : 0;
}

/* For a field such as next_pid, the length of "next_". It is -1 unless the field is a task's id. */
static int prefix_of_id(const struct trace_field *field)
{
	static const char *const suffixes[] = { "pid", "tid", "tgid" };

	for (size_t i = 0; field->kind == TRACE_FIELD_INTEGER && i < G_N_ELEMENTS(suffixes); i++) {
		if (g_str_has_suffix(field->name, suffixes[i]))
			return (int)(strlen(field->name) - strlen(suffixes[i]));
	}
	return -1;
}

/* raw is the sample's data as it was, and copy is what the scope will see. */
static void blank_field(const struct trace_field *field, struct span raw, uint8_t *copy)
{
	struct span bytes;

	if (field->storage == TRACE_FIELD_FIXED && field->offset < raw.size)
		memset(copy + field->offset, 0, MIN(field->size, raw.size - field->offset));
	else if (trace_field_bytes(field, raw, &bytes))
		memset(copy + (bytes.data - raw.data), 0, bytes.size);
}

static void blank_fields(const TraceFormat *format, const char *prefix, size_t prefix_size,
			 struct span raw, uint8_t *copy)
{
	for (unsigned i = 0; i < format->fields->len; i++) {
		const struct trace_field *field = trace_format_at(format, i);

		if (!trace_field_is_common(field) && strncmp(field->name, prefix, prefix_size) == 0)
			blank_field(field, raw, copy);
	}
}

static bool names_other_command(const struct redactor *redactor, const struct trace_field *field,
				struct span raw)
{
	struct span bytes;

	if (!g_str_has_suffix(field->name, "comm") || !trace_field_bytes(field, raw, &bytes))
		return false;

	g_autofree char *comm = g_strndup((const char *)bytes.data, bytes.size);
	return !g_hash_table_contains(redactor->comms, comm);
}

static void redact_fields(const struct redactor *redactor, const TraceFormat *format,
			  struct span raw, uint8_t *copy)
{
	/* Tracepoints have the ids of the first pid namespace, which the agent may not be in. */
	uint64_t running = integer_of(trace_format_find(format, TRACE_COMMON_PREFIX "pid"), raw);
	uint64_t flags = integer_of(trace_format_find(format, TRACE_COMMON_PREFIX "flags"), raw);

	/* Data without a format may be anything. An interrupt works for anybody. */
	if (format->fields->len == 0)
		memset(copy, 0, raw.size);
	if (flags & FLAGS_OF_INTERRUPTS)
		blank_fields(format, "", 0, raw, copy);
	for (unsigned i = 0; i < format->fields->len; i++) {
		const struct trace_field *field = trace_format_at(format, i);
		int prefix_size = prefix_of_id(field);
		uint64_t id = prefix_size < 0 ? running : integer_of(field, raw);

		if (id != running && owner_of(redactor, (uint32_t)id) != OWNER_SCOPE)
			blank_fields(format, field->name, prefix_size, raw, copy);
		else if (names_other_command(redactor, field, raw))
			blank_field(field, raw, copy);
	}
}

/* Other queries share the block, so its extras change in a copy. */
static void redact_extras(struct redactor *redactor, const struct block *block,
			  struct sample_extras *extras)
{
	const TraceFormat *format = extras->raw.size ? format_of(redactor, extras->event) : NULL;
	if (!format)
		return;

	GByteArray *copies = g_byte_array_set_size(redactor->input->redacted, block->extras->len);
	uint8_t *copy = copies->data + (extras->raw.data - block->extras->data);

	memcpy(copy, extras->raw.data, extras->raw.size);
	redact_fields(redactor, format, extras->raw, copy);
	extras->raw.data = copy;
}

static void redact_chunk(struct redactor *redactor, const struct block *block,
			 const uint32_t *group_ids, uint32_t first, uint32_t past)
{
	const struct filter_input *input = redactor->input;
	const struct block_sample *samples = block_samples(block);

	g_hash_table_remove_all(redactor->owners);
	g_hash_table_remove_all(redactor->comms);
	for (uint32_t i = first; i < past; i++) {
		if (i == first || samples[i].task != samples[i - 1].task ||
		    group_ids[i] != group_ids[i - 1])
			note_task(redactor,
				  interner_at(&block->tasks, struct task, samples[i].task),
				  group_ids[i] == GROUP_HIDDEN);
	}
	for (uint32_t i = first; i < past; i++) {
		if (group_ids[i] == GROUP_HIDDEN)
			continue;
		if (input->waits && input->waits[i].place == WAIT_INSIDE)
			redact_waker(redactor, &input->waits[i].details);
		redact_extras(redactor, block, &input->extras[i]);
	}
}

void redact_block(const struct filter_input *input, const struct block *block,
		  const uint32_t *group_ids)
{
	if (!input->extras)
		return;

	g_autoptr(GHashTable) formats = g_hash_table_new_full(NULL, NULL, NULL, format_free);
	g_autoptr(GHashTable) owners = g_hash_table_new(NULL, NULL);
	g_autoptr(GHashTable) comms = g_hash_table_new(g_str_hash, g_str_equal);
	struct redactor redactor = { input, formats, owners, comms };

	for (uint32_t c = 0, first = 0; c < block->chunks->len; c++) {
		uint32_t past = first + block_chunk_at(block, c)->samples;

		redact_chunk(&redactor, block, group_ids, first, past);
		first = past;
	}
}
