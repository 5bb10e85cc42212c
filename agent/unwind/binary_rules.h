/* The tables that have been built for one binary, as a walk searches them. */
#pragma once

#include "agent/unwind/table.h"

struct binary_rules {
	Table **pages; /* NULL for a page whose table is not in memory */
	uint32_t page_count;
	/* Packed rules of calls, by a hash of the offset, which is stored plus one. Few are hot. */
	uint32_t recent_mask;
	struct row *recent;
	bool is_go; /* then every function with a frame keeps a frame pointer */
};

static inline const Table *binary_rules_page(const struct binary_rules *rules, uint64_t offset)
{
	uint64_t page = offset >> TABLE_PAGE_BITS;
	return page < rules->page_count ? rules->pages[page] : NULL;
}

static inline struct row *binary_rules_recent(const struct binary_rules *rules, uint64_t offset)
{
	return &rules->recent[(offset ^ offset >> 11) & rules->recent_mask];
}

/* The packed rule of a call, which is likely to be asked for again. 0 if none is at hand. */
static inline uint32_t binary_rules_search_call(const struct binary_rules *rules, uint64_t offset)
{
	struct row *recent = binary_rules_recent(rules, offset);
	if (recent->offset == offset + 1)
		return recent->rule;
	const Table *table = binary_rules_page(rules, offset);
	uint32_t rule = table ? table_search(table, offset)->rule : 0;
	if (!(rule & PACKED_RULE_MARK))
		return 0;
	*recent = (struct row){ offset + 1, rule };
	return rule;
}
