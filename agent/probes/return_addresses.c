#include "agent/probes/return_addresses.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>

#include "agent/capture/live_record.h"
#include "agent/events/probe_spec.h"
#include "agent/unwind/architecture.h"
#include "shared/files.h"
#include "shared/perf/sample.h"

#define TRAMPOLINE_PATH "[uprobes]"

enum {
	WORD = sizeof(uint64_t),
	CALLS_MAX = 64, /* of a thread, as in the kernel */
};

struct return_addresses {
	int notes_fd;
	unsigned cpus;
	bool connected;
	GHashTable *ids;     /* of all events that have taken notes */
	GHashTable *threads; /* by tid: its struct probe_return_note, the outermost first */
};

struct error *return_addresses_new(ReturnAddresses **addresses)
{
	unsigned cpus = MAX(libbpf_num_possible_cpus(), 1);
	int fd = bpf_map_create(BPF_MAP_TYPE_PERF_EVENT_ARRAY, "return_notes", sizeof(uint32_t),
				sizeof(uint32_t), cpus, NULL);
	if (fd < 0)
		return error_errno(errno, "creating a BPF map");
	*addresses = g_new(ReturnAddresses, 1);
	**addresses = (ReturnAddresses){
		.notes_fd = fd,
		.cpus = cpus,
		.ids = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.threads = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref),
	};
	return NULL;
}

void return_addresses_free(ReturnAddresses *addresses)
{
	if (!addresses)
		return;
	close(addresses->notes_fd);
	g_hash_table_unref(addresses->ids);
	g_hash_table_unref(addresses->threads);
	g_free(addresses);
}

int return_addresses_notes_fd(const ReturnAddresses *addresses)
{
	return addresses->notes_fd;
}

static bool has_unwalked_stacks(const struct perf_event_attr *attr)
{
	return attr->sample_type & PERF_SAMPLE_CALLCHAIN && !attr->exclude_callchain_user;
}

static bool hooks_returns(const Counters *counters)
{
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const struct probe_spec *probe =
			counter_group_leader(counters->groups->pdata[i])->probe;
		if (probe && probe_kind_hooks_return(probe->name->kind))
			return true;
	}
	return false;
}

struct error *return_addresses_connect(ReturnAddresses *addresses, const Counters *counters)
{
	addresses->connected =
		hooks_returns(counters) && event_table_any(counters->events, has_unwalked_stacks);
	if (!addresses->connected) {
		for (uint32_t cpu = 0; cpu < addresses->cpus; cpu++)
			bpf_map_delete_elem(addresses->notes_fd, &cpu);
		g_hash_table_remove_all(addresses->threads);
		return NULL;
	}
	const GArray *rings = counters->buffers->rings;
	for (unsigned i = 0; i < rings->len; i++) {
		uint64_t id;
		/* The map keeps the event open. */
		g_auto(Fd) fd = -1;
		TRY(bpf_output_open(&g_array_index(rings, struct ring, i), addresses->notes_fd, &fd,
				    &id));
		if (fd >= 0)
			g_hash_table_add(addresses->ids, g_memdup2(&id, sizeof(id)));
	}
	return NULL;
}

static const struct probe_return_note *call_at(const GArray *calls, unsigned index)
{
	return &g_array_index(calls, struct probe_return_note, index);
}

/* Calls at or below its place are over, even if they were left by longjmp. */
static void take_note(ReturnAddresses *addresses, uint32_t tid, struct probe_return_note note)
{
	GArray *calls = g_hash_table_lookup(addresses->threads, GUINT_TO_POINTER(tid));
	if (!calls) {
		calls = g_array_new(false, false, sizeof(note));
		g_hash_table_insert(addresses->threads, GUINT_TO_POINTER(tid), calls);
	}
	while (calls->len && call_at(calls, calls->len - 1)->sp <= note.sp)
		g_array_set_size(calls, calls->len - 1);
	if (note.address && calls->len < CALLS_MAX)
		g_array_append_val(calls, note);
	if (calls->len == 0)
		g_hash_table_remove(addresses->threads, GUINT_TO_POINTER(tid));
}

static uint64_t find_trampoline(const struct process *process)
{
	const struct mapping *mapping = process ? mapping_tree_next(&process->mappings, 0) : NULL;
	while (mapping && strcmp(mapping->path, TRAMPOLINE_PATH) != 0)
		mapping = mapping_tree_next(&process->mappings, mapping->end);
	return mapping ? mapping->start : 0;
}

/* A chain does not say where its words lay, so they are matched in order. */
static void mend_chain(const GArray *calls, uint64_t trampoline, const struct sample *sample)
{
	unsigned left = calls->len;
	for (size_t i = sample_kernel_depth(sample) + 1; left && i < sample_depth(sample); i++)
		if (sample_entry(sample, i) == trampoline)
			store_u64((uint8_t *)sample->callchain.data + i * WORD,
				  call_at(calls, --left)->address);
}

/* The word belongs to the first call that was made at or above place. */
static void mend_word(const GArray *calls, uint64_t trampoline, const uint8_t *word, uint64_t place)
{
	if (load_u64(word) != trampoline)
		return;
	unsigned left = calls->len;
	while (left && call_at(calls, left - 1)->sp < place)
		left--;
	if (left)
		store_u64((uint8_t *)word, call_at(calls, left - 1)->address);
}

/* NULL if the sample lacks the register, which goes by its DWARF number. */
static const uint8_t *find_register(const struct sample *sample, unsigned number)
{
	size_t at = WORD;
	for (uint64_t mask = sample->event->attr.sample_regs_user;
	     mask && at < sample->user_regs.size; mask &= mask - 1, at += WORD)
		if (architecture_native()->from_perf[__builtin_ctzll(mask)] == number)
			return sample->user_regs.data + at;
	return NULL;
}

static void mend_copy(const GArray *calls, uint64_t trampoline, const struct sample *sample)
{
	const uint8_t *saved_sp = find_register(sample, architecture_native()->sp);
	const uint8_t *link = find_register(sample, architecture_native()->link);
	if (!saved_sp)
		return;
	uint64_t sp = load_u64(saved_sp);
	if (link)
		mend_word(calls, trampoline, link, sp);
	for (size_t at = -sp % WORD; at + WORD <= sample->user_stack.size; at += WORD)
		mend_word(calls, trampoline, sample->user_stack.data + at, sp + at);
}

static void mend_sample(const GArray *calls, const EventTable *events, Machine *machine,
			const struct record *record)
{
	struct sample sample;
	g_autoptr(Error) err = sample_parse(events, record, &sample);
	if (err || !has_unwalked_stacks(&sample.event->attr))
		return;
	uint64_t trampoline = find_trampoline(machine_find_process(machine, sample.pid));
	if (!trampoline)
		return;
	mend_chain(calls, trampoline, &sample);
	mend_copy(calls, trampoline, &sample);
}

bool return_addresses_take(ReturnAddresses *addresses, const EventTable *events, Machine *machine,
			   const struct record *record)
{
	if (g_hash_table_size(addresses->ids) == 0)
		return false;
	struct sample_id sample_id = live_record_sample_id(record);
	void *tid = GUINT_TO_POINTER(sample_id.tid);
	/* Without the lost notes, a stack could get the wrong caller. */
	if (record->type == PERF_RECORD_LOST)
		g_hash_table_remove_all(addresses->threads);
	if (record->type == PERF_RECORD_EXIT)
		g_hash_table_remove(addresses->threads, tid);
	if (record->type != PERF_RECORD_SAMPLE)
		return false;

	if (g_hash_table_contains(addresses->ids, &sample_id.id)) {
		struct probe_return_note note;
		memcpy(&note, record->bytes.data + BPF_OUTPUT_OFFSET, sizeof(note));
		if (addresses->connected)
			take_note(addresses, sample_id.tid, note);
		return true;
	}
	const GArray *calls = g_hash_table_lookup(addresses->threads, tid);
	if (calls)
		mend_sample(calls, events, machine, record);
	return false;
}
