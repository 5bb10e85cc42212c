#include "agent/walk/eager_rules.h"

#include "agent/host/host_clock.h"

#define SLICE_NS (10 * NS_PER_MS)

enum {
	/* Of one process's code. More would push the rules of its first files out again. */
	PAGES_MAX = 1536,
};

struct progress {
	uint32_t pid, pages;
	uint64_t address; /* the next to publish */
};

struct eager_rules {
	RulePages *pages;
	GQueue waiting;     /* struct progress */
	GHashTable *by_pid; /* the same */
};

EagerRules *eager_rules_new(RulePages *pages)
{
	EagerRules *eager = g_new(EagerRules, 1);
	*eager = (EagerRules){ pages, .by_pid = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
	return eager;
}

void eager_rules_free(EagerRules *eager)
{
	g_queue_clear(&eager->waiting);
	g_hash_table_unref(eager->by_pid);
	g_free(eager);
}

void eager_rules_add(EagerRules *eager, uint32_t pid)
{
	struct progress *progress = g_hash_table_lookup(eager->by_pid, GUINT_TO_POINTER(pid));
	if (!progress) {
		progress = g_new(struct progress, 1);
		g_hash_table_insert(eager->by_pid, GUINT_TO_POINTER(pid), progress);
		g_queue_push_tail(&eager->waiting, progress);
	}
	*progress = (struct progress){ pid };
}

/* False when the process has no more. */
static bool publish_next(EagerRules *eager, Unwinder *unwinder, const struct process *process,
			 struct progress *progress, uint64_t now)
{
	const struct mapping *mapping = mapping_tree_next(&process->mappings, progress->address);
	if (!mapping || progress->pages == PAGES_MAX)
		return false;
	if (!mapping_has_file(mapping)) {
		progress->address = mapping->end;
		return true;
	}
	uint64_t address = MAX(progress->address, mapping->start);
	uint64_t page_size = 1 << CODE_PAGE_BITS;
	uint64_t left = page_size - (address - mapping->start + mapping->pgoff) % page_size;
	struct table_request request = { process, mapping, architecture_native(), now };
	rule_pages_publish(eager->pages, unwinder, &request, address);
	progress->address = MIN(address + left, mapping->end);
	progress->pages++;
	return true;
}

void eager_rules_publish_slice(EagerRules *eager, Unwinder *unwinder, const Machine *machine)
{
	uint64_t now = host_clock_now(), end = now + SLICE_NS;
	for (struct progress *progress;
	     now < end && (progress = g_queue_peek_head(&eager->waiting)); now = host_clock_now()) {
		const struct process *process = machine_find_process(machine, progress->pid);
		if (process && publish_next(eager, unwinder, process, progress, now))
			continue;
		g_queue_pop_head(&eager->waiting);
		g_hash_table_remove(eager->by_pid, GUINT_TO_POINTER(progress->pid));
	}
}

bool eager_rules_are_done(const EagerRules *eager)
{
	return eager->waiting.length == 0;
}
