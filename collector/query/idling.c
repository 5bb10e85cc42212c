#include "collector/query/idling.h"

#include "collector/query/dso_name.h"
#include "collector/query/places.h"
#include "shared/perf/abi.h"
#include "shared/perf/idle.h"

enum stack_kind {
	STACK_UNSEEN,
	STACK_WORK,
	STACK_IDLING,
	STACK_NAMELESS, /* idling if the sample is pid 0's and in the kernel */
};

struct module_hints {
	unsigned unnamed;   /* of a frame without a name */
	SymbolTable *table; /* of a kernel image, if it has one */
};

struct idling {
	const struct dictionary *dictionary;
	uint32_t comm;
	struct module_hints *modules;
	_Atomic uint8_t *kinds; /* for each stack */
	Budget *budget;
	size_t charged;
};

static bool has_idle_ticks(json_t *described)
{
	return !json_is_true(json_object_get(described, "without_idle")) &&
	       event_name_is_clock(json_string_value(json_object_get(described, "name")) ?: "");
}

bool stream_may_idle(const struct plan_stream *stream, int event)
{
	for (uint32_t i = 0; i < stream->event_count; i++) {
		if (stream->events[i] == (uint32_t)event)
			return has_idle_ticks(json_array_get(stream->described_events, i));
	}
	return false;
}

static struct error *read_module(Symbols *symbols, const struct dictionary *dictionary,
				 uint32_t number, struct module_hints *hints)
{
	const struct module *module = dictionary_module(dictionary, number);

	hints->unnamed = IDLE_HINT_OTHER;
	if (!module->in_kernel)
		return NULL;

	g_autofree char *dso = dso_name(dictionary_string(dictionary, module->path), true);
	hints->unnamed = idle_hint_of_dso(dso);
	if (!g_str_equal(dso, KERNEL_MAP_NAME) || module->id.kind == MODULE_UNIDENTIFIED)
		return NULL;

	/* Reports tell of a damaged symbol file. Here it is as good as none. */
	g_autoptr(Error) err = symbols_get(symbols, &module->id, &hints->table);
	return err && err->code != ERROR_DAMAGED ? g_steal_pointer(&err) : NULL;
}

struct error *idling_new(Symbols *symbols, const struct dictionary *dictionary, Budget *budget,
			 Idling **out)
{
	uint32_t comm = dictionary_find_string(dictionary, IDLE_TASK_NAME);
	uint32_t modules = interner_count(&dictionary->modules);
	uint32_t stacks = interner_count(&dictionary->stacks);

	*out = NULL;
	if (comm == NO_STRING)
		return NULL;

	g_autoptr(Idling) idling = g_new(Idling, 1);
	*idling = (Idling){ dictionary, comm, g_new0(struct module_hints, modules),
			    g_malloc0(stacks), budget };
	TRY(budget_track(budget, &idling->charged, stacks + modules * sizeof(struct module_hints)));
	for (uint32_t i = NO_MODULE + 1; i < modules; i++)
		TRY(read_module(symbols, dictionary, i, &idling->modules[i]));
	*out = g_steal_pointer(&idling);
	return NULL;
}

void idling_free(Idling *idling)
{
	if (!idling)
		return;
	budget_release(idling->budget, (int64_t)idling->charged);
	for (uint32_t i = 0; i < interner_count(&idling->dictionary->modules); i++)
		g_clear_pointer(&idling->modules[i].table, symbol_table_unref);
	g_free(idling->modules);
	g_free((void *)idling->kinds);
	g_free(idling);
}

static unsigned hint_of_frame(const Idling *idling, const struct frame *frame)
{
	const struct module_hints *module = &idling->modules[frame->module];
	uint32_t index = 0;

	if (frame->role == ROLE_USER_ENTRY)
		return IDLE_HINT_OTHER;
	if (module->table &&
	    symbol_table_find(module->table, frame->offset - (frame->role == ROLE_CALLER), &index))
		return idle_hint_of_function(symbol_table_at(module->table, index).name);
	return module->unnamed;
}

/* Two threads may look at one stack at once; both find the same. */
static enum stack_kind kind_of_stack(Idling *idling, uint32_t stack)
{
	const struct dictionary *dictionary = idling->dictionary;
	uint8_t kind = atomic_load_explicit(&idling->kinds[stack], memory_order_relaxed);
	struct idle_hints hints = { 0 };

	if (G_LIKELY(kind != STACK_UNSEEN))
		return kind;
	for (uint32_t at = stack; at != EMPTY_STACK; at = stack_caller(dictionary, at)) {
		uint32_t frame = dictionary_stack(dictionary, at)->frame;

		idle_hints_add(&hints, hint_of_frame(idling, dictionary_frame(dictionary, frame)));
	}
	kind = STACK_WORK;
	if (idle_hints_mean_idling(hints))
		kind = hints.any ? STACK_IDLING : STACK_NAMELESS;
	atomic_store_explicit(&idling->kinds[stack], kind, memory_order_relaxed);
	return kind;
}

bool idling_in_sample(Idling *idling, const struct block *block, const struct block_sample *sample)
{
	const struct task *task = interner_at(&block->tasks, struct task, sample->task);

	if (task->comm != idling->comm)
		return false;

	const struct lane *lane = interner_at(&block->lanes, struct lane, sample->lane);
	enum stack_kind kind = kind_of_stack(idling, sample->stack);
	return kind == STACK_IDLING ||
	       (kind == STACK_NAMELESS && task->tid == 0 &&
		(lane->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL);
}

bool idling_may_be_in_groups(const Idling *idling, const GArray *groups)
{
	for (unsigned i = 0; i < groups->len; i++) {
		if (g_array_index(groups, struct rollup_group, i).comm == idling->comm)
			return true;
	}
	return false;
}

bool idling_needs_samples(Idling *idling, const GArray *groups, const GArray *rows)
{
	for (unsigned i = 0, first = 0; i < groups->len; i++) {
		const struct rollup_group *group = &g_array_index(groups, struct rollup_group, i);

		for (unsigned row = first; group->comm == idling->comm && row < first + group->rows;
		     row++) {
			if (kind_of_stack(idling,
					  g_array_index(rows, struct stack_sum, row).stack) ==
			    STACK_NAMELESS)
				return true;
		}
		first += group->rows;
	}
	return false;
}

struct sum idling_in_group(Idling *idling, const struct rollup_group *group,
			   const struct stack_sum *rows)
{
	struct sum sum = { 0 };

	for (uint32_t i = 0; group->comm == idling->comm && i < group->rows; i++) {
		if (kind_of_stack(idling, rows[i].stack) == STACK_IDLING)
			sum_add(&sum, rows[i].samples, rows[i].period);
	}
	return sum;
}

void idling_add_to_json(struct sum idling, json_t *object)
{
	json_object_set_new(object, "idle_samples", json_count(idling.samples));
	json_object_set_new(object, "idle_period", json_count(idling.period));
}
