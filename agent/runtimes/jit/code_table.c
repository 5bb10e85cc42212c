#include "agent/runtimes/jit/code_table.h"

struct code_table {
	GTree *entries;
	bool has_evicted; /* an empty range need not always have been empty */
};

CodeTable *code_table_new(void)
{
	CodeTable *table = g_new0(CodeTable, 1);
	table->entries = code_tree_new(g_free);
	return table;
}

void code_table_free(CodeTable *table)
{
	g_tree_unref(table->entries);
	g_free(table);
}

static struct code_entry *insert(CodeTable *table, struct code code, uint64_t since)
{
	struct code_entry *entry = g_new(struct code_entry, 1);
	*entry = (struct code_entry){ code, since };
	g_tree_insert(table->entries, entry, NULL);
	return entry;
}

static void leave_remains(CodeTable *table, uint64_t start, uint64_t end, uint64_t since)
{
	if (start < end)
		insert(table, (struct code){ .range = { start, end } }, since);
}

/* Ends every function that overlaps range. Returns the time from which the range was free. */
static uint64_t clear_range(CodeTable *table, struct code_range range, uint64_t time)
{
	uint64_t free_since = table->has_evicted ? time : 0;
	for (const struct code_entry *old; (old = code_tree_first(table->entries, range));) {
		struct code_range whole = old->code.range;
		uint64_t ended = old->code.name_size ? time : old->since;
		free_since = MAX(free_since, ended);
		g_tree_remove(table->entries, old);
		leave_remains(table, whole.start, range.start, ended);
		leave_remains(table, range.end, whole.end, ended);
	}
	return free_since;
}

/* The function that moves, under its new range. */
static struct code take_moved(CodeTable *table, const struct code_event *event, uint64_t time)
{
	struct code_range extent;
	struct code_entry *old = code_table_at(table, event->old_start, &extent);
	if (!old || extent.start != event->old_start)
		return event->code;
	struct code code = old->code;
	code.range = event->code.range;
	*old = (struct code_entry){ .code.range = extent, .since = time };
	return code;
}

const struct code_entry *code_table_apply(CodeTable *table, const struct code_event *event,
					  const struct time_window *when)
{
	struct code code = event->moved ? take_moved(table, event, when->latest) : event->code;
	struct code_entry *old = code_tree_first(table->entries, code.range);
	if (old && code_equal(&old->code, &code)) {
		old->code = code;
		return old;
	}
	/* A line of a map may come long after its code, so it also names what ran there before. */
	uint64_t free_since = clear_range(table, code.range, when->latest);
	return insert(table, code, when->exact || !code.name_size ? when->latest : free_since);
}

struct code_entry *code_table_at(CodeTable *table, uint64_t address, struct code_range *extent)
{
	return code_tree_at(table->entries, address, extent);
}

size_t code_table_size(const CodeTable *table)
{
	return g_tree_nnodes(table->entries);
}

static int compare_worth(const void *a, const void *b)
{
	const struct code_entry *left = *(struct code_entry *const *)a;
	const struct code_entry *right = *(struct code_entry *const *)b;
	if (left->sampled != right->sampled)
		return left->sampled - right->sampled;
	return (left->code.name_position > right->code.name_position) -
	       (left->code.name_position < right->code.name_position);
}

void code_table_halve(CodeTable *table)
{
	g_autoptr(GPtrArray) entries = g_ptr_array_sized_new(code_table_size(table));
	for (GTreeNode *node = g_tree_node_first(table->entries); node;
	     node = g_tree_node_next(node))
		g_ptr_array_add(entries, g_tree_node_key(node));
	g_ptr_array_sort(entries, compare_worth);
	for (unsigned i = 0; i < (entries->len + 1) / 2; i++)
		g_tree_remove(table->entries, entries->pdata[i]);
	table->has_evicted = true;
}
