/*
 * This stage drops the clock ticks of a live recording that found a CPU idling.
 * docs/internals/exactness.md has the rules.
 */
#include "agent/pipeline/stage.h"
#include "agent/symbols/idle_code.h"
#include "shared/perf/stack_cut.h"

enum {
	LEAVES_MAX = 4096,
	/* An entry stub, the exit from the interrupt and the loop over softirqs. */
	INTERRUPT_FRAMES_MIN = 3,
};

struct leaf {
	uint64_t address, ticks;
};

typedef struct idle_ticks {
	struct stage stage;
	char *kallsyms;     /* is read at the first tick of pid 0, and then NULL */
	IdleCode *code;     /* NULL if that failed */
	GHashTable *leaves; /* without code: a set of struct leaf, by address */
	struct pipeline_counts *counts;
} IdleTicks;

static gboolean halve_or_forget(void *key, void *value, void *context)
{
	struct leaf *leaf = key;
	leaf->ticks /= 2;
	return leaf->ticks == 0;
}

/* Returns how many ticks have come at this address, this one included. */
static uint64_t count_leaf(IdleTicks *idle, uint64_t address)
{
	struct leaf *leaf = g_hash_table_lookup(idle->leaves, &address);
	if (!leaf) {
		if (g_hash_table_size(idle->leaves) >= LEAVES_MAX)
			while (g_hash_table_size(idle->leaves) > LEAVES_MAX / 2)
				g_hash_table_foreach_remove(idle->leaves, halve_or_forget, NULL);
		leaf = g_memdup2(&(struct leaf){ address }, sizeof(*leaf));
		g_hash_table_add(idle->leaves, leaf);
	}
	return ++leaf->ticks;
}

/*
 * Without names: other interrupts find the idle loop at the same few addresses as ticks do. So a
 * stack that passes through an address with more ticks than its own leaf serves an interrupt.
 */
static unsigned hint_by_ticks(const IdleTicks *idle, uint64_t address, unsigned callees,
			      uint64_t leaf_ticks)
{
	const struct leaf *leaf = g_hash_table_lookup(idle->leaves, &address);
	return callees >= INTERRUPT_FRAMES_MIN && leaf && leaf->ticks > leaf_ticks
		       ? IDLE_HINT_INTERRUPT
		       : 0;
}

static bool is_idling(IdleTicks *idle, const struct sample *sample)
{
	if (G_UNLIKELY(idle->kallsyms)) {
		/* Whoever names the kernel's functions warns of this. */
		error_free(idle_code_read(idle->kallsyms, &idle->code));
		g_clear_pointer(&idle->kallsyms, g_free);
	}

	uint64_t leaf_ticks = idle->code ? 0 : count_leaf(idle, sample->ip);
	struct idle_hints hints = { 0 };
	idle_hints_add(&hints, idle->code ? idle_code_hint(idle->code, sample->ip) : 0);
	for (size_t i = 0; i < sample_depth(sample); i++) {
		uint64_t entry = sample_entry(sample, i);
		if (entry == PERF_CONTEXT_KERNEL || (hints.frames == 1 && entry == sample->ip))
			continue;
		if (callchain_is_marker(entry)) {
			idle_hints_add(&hints, IDLE_HINT_OTHER);
			break;
		}
		/* A return address may lie past the end of the function that made the call. */
		idle_hints_add(&hints,
			       idle->code ? idle_code_hint(idle->code, entry - 1)
					  : hint_by_ticks(idle, entry, hints.frames, leaf_ticks));
	}
	return idle_hints_mean_idling(hints);
}

static bool may_be_idling(const struct sample *sample)
{
	return sample->tid == 0 && attr_is_clock(&sample->event->attr) &&
	       !sample->event->attr.exclude_idle &&
	       (sample->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
}

static struct error *idle_ticks_take(struct stage *stage, const struct item *item)
{
	IdleTicks *idle = (IdleTicks *)stage;
	if (item->kind != ITEM_SAMPLE)
		return stage_pass(&idle->stage, item);

	const struct sample *sample = item->sample;
	if (may_be_idling(sample) && is_idling(idle, sample)) {
		idle->counts->idle_ticks++;
		return NULL;
	}
	if (G_LIKELY(sample->event->attr.sample_type & PERF_SAMPLE_CALLCHAIN ||
		     !sample->callchain.size))
		return stage_pass(&idle->stage, item);

	struct sample plain = *sample;
	plain.callchain = (struct span){ 0 };
	plain.misc = misc_without_cut(plain.misc);
	return stage_pass_sample(&idle->stage, &plain);
}

static void idle_ticks_free(struct stage *stage)
{
	IdleTicks *idle = (IdleTicks *)stage;
	g_free(idle->kallsyms);
	idle_code_free(idle->code);
	g_hash_table_unref(idle->leaves);
	g_free(idle);
}

struct stage *idle_ticks_new(const struct stage_setup *setup)
{
	if (!setup->options->kallsyms)
		return NULL;

	IdleTicks *idle = g_new(IdleTicks, 1);
	*idle = (IdleTicks){
		.stage = { .take = idle_ticks_take, .free = idle_ticks_free },
		.kallsyms = g_strdup(setup->options->kallsyms),
		.leaves = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL),
		.counts = setup->counts,
	};
	return &idle->stage;
}
