#include "collector/query/exec/idle_classifier.h"

#include "collector/query/exec/symbolizer.h"
#include "collector/query/key_values.h"
#include "shared/perf/abi.h"
#include "shared/perf/idle.h"

enum stack_kind {
	STACK_UNSEEN,
	STACK_WORK,
	STACK_IDLING,
	STACK_NAMELESS, /* idling if the sample is pid 0's and in the kernel */
};

struct module_hints {
	unsigned unnamed;   /* the hint for a frame without a name */
	SymbolTable *table; /* of a kernel image, if it has one */
};

struct idle_classifier {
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

	g_autofree char *dso = key_value_of_dso(dictionary_string(dictionary, module->path), true);
	hints->unnamed = idle_hint_of_dso(dso);
	if (!g_str_equal(dso, KERNEL_MAP_NAME) || module->id.kind == MODULE_UNIDENTIFIED)
		return NULL;

	/* Reports warn of a damaged symbol file. Here it counts as a missing one. */
	g_autoptr(Error) err = symbols_get(symbols, &module->id, &hints->table);
	return err && err->code != ERROR_DAMAGED ? g_steal_pointer(&err) : NULL;
}

struct error *idle_classifier_new(Symbols *symbols, const struct dictionary *dictionary,
				  Budget *budget, IdleClassifier **out)
{
	uint32_t comm = dictionary_find_string(dictionary, IDLE_TASK_NAME);
	uint32_t modules = interner_count(&dictionary->modules);
	uint32_t stacks = interner_count(&dictionary->stacks);

	*out = NULL;
	if (comm == NO_STRING)
		return NULL;

	g_autoptr(IdleClassifier) classifier = g_new(IdleClassifier, 1);
	*classifier = (IdleClassifier){ dictionary, comm, g_new0(struct module_hints, modules),
					g_malloc0(stacks), budget };
	TRY(budget_track(budget, &classifier->charged,
			 stacks + modules * sizeof(struct module_hints)));
	for (uint32_t i = NO_MODULE + 1; i < modules; i++)
		TRY(read_module(symbols, dictionary, i, &classifier->modules[i]));
	*out = g_steal_pointer(&classifier);
	return NULL;
}

void idle_classifier_free(IdleClassifier *classifier)
{
	if (!classifier)
		return;
	budget_release(classifier->budget, (int64_t)classifier->charged);
	for (uint32_t i = 0; i < interner_count(&classifier->dictionary->modules); i++)
		g_clear_pointer(&classifier->modules[i].table, symbol_table_unref);
	g_free(classifier->modules);
	g_free((void *)classifier->kinds);
	g_free(classifier);
}

static unsigned hint_of_frame(const IdleClassifier *classifier, const struct frame *frame)
{
	const struct module_hints *module = &classifier->modules[frame->module];
	uint32_t index = 0;

	if (frame->role == ROLE_USER_ENTRY)
		return IDLE_HINT_OTHER;
	if (module->table &&
	    symbol_table_find(module->table, frame->offset - (frame->role == ROLE_CALLER), &index))
		return idle_hint_of_function(symbol_table_at(module->table, index).name);
	return module->unnamed;
}

/* Two threads may look at one stack at once; both find the same. */
static enum stack_kind kind_of_stack(IdleClassifier *classifier, uint32_t stack)
{
	const struct dictionary *dictionary = classifier->dictionary;
	uint8_t kind = atomic_load_explicit(&classifier->kinds[stack], memory_order_relaxed);
	struct idle_hints hints = { 0 };

	if (G_LIKELY(kind != STACK_UNSEEN))
		return kind;
	for (uint32_t at = stack; at != EMPTY_STACK; at = stack_caller(dictionary, at)) {
		uint32_t frame = dictionary_stack(dictionary, at)->frame;

		idle_hints_add(&hints,
			       hint_of_frame(classifier, dictionary_frame(dictionary, frame)));
	}
	kind = STACK_WORK;
	if (idle_hints_mean_idling(hints))
		kind = hints.any ? STACK_IDLING : STACK_NAMELESS;
	atomic_store_explicit(&classifier->kinds[stack], kind, memory_order_relaxed);
	return kind;
}

bool idle_classifier_is_idle(IdleClassifier *classifier, const struct block *block,
			     const struct block_sample *sample)
{
	const struct task *task = interner_at(&block->tasks, struct task, sample->task);

	if (task->comm != classifier->comm)
		return false;

	const struct block_counter *counter = block_counter_of(block, sample);
	enum stack_kind kind = kind_of_stack(classifier, sample->stack);
	return kind == STACK_IDLING ||
	       (kind == STACK_NAMELESS && task->tid == 0 &&
		(counter->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL);
}

bool idle_classifier_has_idle_task(const IdleClassifier *classifier, const GArray *groups)
{
	for (unsigned i = 0; i < groups->len; i++) {
		if (g_array_index(groups, struct rollup_group, i).comm == classifier->comm)
			return true;
	}
	return false;
}

bool idle_classifier_needs_samples(IdleClassifier *classifier, const GArray *groups,
				   const GArray *rows)
{
	for (unsigned i = 0, first = 0; i < groups->len; i++) {
		const struct rollup_group *group = &g_array_index(groups, struct rollup_group, i);

		for (unsigned row = first;
		     group->comm == classifier->comm && row < first + group->rows; row++) {
			if (kind_of_stack(classifier,
					  g_array_index(rows, struct stack_sum, row).stack) ==
			    STACK_NAMELESS)
				return true;
		}
		first += group->rows;
	}
	return false;
}

bool idle_classifier_is_idle_sum(IdleClassifier *classifier, const struct rollup_group *group,
				 uint32_t stack)
{
	if (group->comm != classifier->comm)
		return false;

	enum stack_kind kind = kind_of_stack(classifier, stack);
	return kind == STACK_IDLING || (kind == STACK_NAMELESS && group->idle);
}

struct sum idle_classifier_sum_group(IdleClassifier *classifier, const struct rollup_group *group,
				     const struct stack_sum *rows)
{
	struct sum sum = { 0 };

	for (uint32_t i = 0; group->comm == classifier->comm && i < group->rows; i++) {
		if (idle_classifier_is_idle_sum(classifier, group, rows[i].stack))
			sum_add(&sum, rows[i].samples, rows[i].period);
	}
	return sum;
}
