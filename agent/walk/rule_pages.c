#include "agent/walk/rule_pages.h"

#include <bpf/bpf.h>
#include <xxhash.h>

#include "agent/walk/walk_rule.h"

enum {
	CODE_PAGE_SIZE = 1 << CODE_PAGE_BITS,
	BLOCK_HEAD_WORDS = CODE_PAGE_LINES + 1,
	ROW_OFFSET_SHIFT = 16,
	SEGMENT_PAGES = CODE_PAGES_MAX / ROW_SEGMENTS,
	MODULES_MAX = 1 << 15,
};

struct numbered_module {
	struct module_id module;
	uint32_t number;
};

struct segment {
	uint32_t words, page_count;
	struct code_page pages[SEGMENT_PAGES];
};

struct rule_pages {
	struct walk_maps maps;
	GHashTable *modules; /* struct numbered_module, as a set by module */
	uint32_t last_module;
	GHashTable *rules;     /* a set of the struct walk_rule in the map */
	GHashTable *published; /* a set of the struct code_page in segments */
	GHashTable *rough;     /* those of them that the unwinder may yet make exact */
	struct segment segments[ROW_SEGMENTS];
	unsigned filling;

	/* The page that is being made. */
	GArray *rows;
	uint32_t page_start;
	bool is_rough;
};

static guint rule_hash(const void *rule)
{
	return XXH3_64bits(rule, sizeof(struct walk_rule));
}

static gboolean rules_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct walk_rule)) == 0;
}

static guint page_hash(const void *key)
{
	const struct code_page *page = key;
	return page->module * 0x9e3779b1U + page->page;
}

static gboolean pages_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct code_page)) == 0;
}

RulePages *rule_pages_new(const struct walk_maps *maps)
{
	RulePages *pages = g_new0(RulePages, 1);
	pages->maps = *maps;
	pages->modules = g_hash_table_new_full(module_id_hash, module_id_equal, g_free, NULL);
	pages->rules = g_hash_table_new(rule_hash, rules_equal);
	pages->published = g_hash_table_new(page_hash, pages_equal);
	pages->rough = g_hash_table_new(page_hash, pages_equal);
	pages->rows = g_array_new(false, false, sizeof(uint32_t));
	rule_pages_clear(pages);
	return pages;
}

void rule_pages_free(RulePages *pages)
{
	if (!pages)
		return;
	g_hash_table_unref(pages->modules);
	g_hash_table_unref(pages->rules);
	g_hash_table_unref(pages->published);
	g_hash_table_unref(pages->rough);
	g_array_unref(pages->rows);
	g_free(pages);
}

uint32_t rule_pages_module(RulePages *pages, const struct module_id *module)
{
	const struct numbered_module *known = g_hash_table_lookup(pages->modules, module);
	if (known)
		return known->number;
	struct numbered_module added = { *module, ++pages->last_module };
	g_hash_table_add(pages->modules, g_memdup2(&added, sizeof(added)));
	return added.number;
}

/* Rule 0 is WALK_RULE_COPY, and also stands for those that find no room. */
static uint32_t rule_number(RulePages *pages, const struct walk_rule *rule)
{
	struct walk_rule *all = pages->maps.rules->at;
	const struct walk_rule *known = g_hash_table_lookup(pages->rules, rule);
	if (known)
		return known - all;
	uint32_t number = g_hash_table_size(pages->rules);
	if (number == WALK_RULES_MAX)
		return 0;
	all[number] = *rule;
	g_hash_table_add(pages->rules, &all[number]);
	return number;
}

static void add_row(void *context, uint32_t offset, const struct rule *rule, struct span expression)
{
	RulePages *pages = context;
	GArray *rows = pages->rows;
	pages->is_rough |= rule->kind == RULE_UNANALYSED;
	struct walk_rule converted = walk_rule_from(rule, expression);
	uint32_t row =
		(offset - pages->page_start) << ROW_OFFSET_SHIFT | rule_number(pages, &converted);
	uint32_t *last = rows->len ? &g_array_index(rows, uint32_t, rows->len - 1) : NULL;
	if (last && *last >> ROW_OFFSET_SHIFT == row >> ROW_OFFSET_SHIFT)
		*last = row;
	else if (!last || (uint16_t)*last != (uint16_t)row)
		g_array_append_val(rows, row);
}

static void empty_segment(RulePages *pages, struct segment *segment)
{
	for (uint32_t i = 0; i < segment->page_count; i++) {
		bpf_map_delete_elem(pages->maps.code_pages_fd, &segment->pages[i]);
		g_hash_table_remove(pages->published, &segment->pages[i]);
		g_hash_table_remove(pages->rough, &segment->pages[i]);
	}
	segment->words = segment->page_count = 0;
}

/* The next segment is kept empty, so no walk still reads a segment when it is written over. */
static struct segment *find_room(RulePages *pages, uint32_t words)
{
	const struct segment *segment = &pages->segments[pages->filling];
	if (segment->words + words > ROW_SEGMENT_WORDS || segment->page_count == SEGMENT_PAGES) {
		pages->filling = (pages->filling + 1) % ROW_SEGMENTS;
		empty_segment(pages, &pages->segments[(pages->filling + 1) % ROW_SEGMENTS]);
	}
	return &pages->segments[pages->filling];
}

static void write_block(uint32_t *block, const GArray *list)
{
	const uint32_t *rows = &g_array_index(list, uint32_t, 0);
	uint32_t row = 0;
	for (uint32_t line = 0; line < BLOCK_HEAD_WORDS; line++) {
		while (row + 1 < list->len &&
		       rows[row + 1] >> ROW_OFFSET_SHIFT <= line << CODE_LINE_BITS)
			row++;
		block[line] = row;
	}
	memcpy(block + BLOCK_HEAD_WORDS, rows, list->len * sizeof(*rows));
}

static void publish_page(RulePages *pages, Unwinder *unwinder, const struct table_request *request,
			 struct code_page page)
{
	pages->page_start = page.page << CODE_PAGE_BITS;
	g_array_set_size(pages->rows, 0);
	pages->is_rough = false;
	if (!unwinder_visit_rows(unwinder, request, pages->page_start,
				 pages->page_start + CODE_PAGE_SIZE, add_row, pages) ||
	    !pages->rows->len)
		return;
	if (pages->is_rough && g_hash_table_contains(pages->rough, &page))
		return;
	g_hash_table_remove(pages->rough, &page);
	uint32_t words = BLOCK_HEAD_WORDS + pages->rows->len;
	struct segment *segment = find_room(pages, words);
	uint32_t block = pages->filling * ROW_SEGMENT_WORDS + segment->words;
	write_block(pages->maps.rows + block, pages->rows);
	if (bpf_map_update_elem(pages->maps.code_pages_fd, &page, &block, BPF_ANY) != 0)
		return;
	segment->words += words;
	segment->pages[segment->page_count] = page;
	if (pages->is_rough)
		g_hash_table_add(pages->rough, &segment->pages[segment->page_count]);
	g_hash_table_add(pages->published, &segment->pages[segment->page_count++]);
}

void rule_pages_publish(RulePages *pages, Unwinder *unwinder, const struct table_request *request,
			uint64_t address)
{
	const struct mapping *mapping = request->mapping;
	uint64_t offset = address - mapping->start + mapping->pgoff;
	if (!mapping_has_file(mapping) || offset > UINT32_MAX - CODE_PAGE_SIZE)
		return;
	struct code_page page = { rule_pages_module(pages, &mapping->module),
				  offset >> CODE_PAGE_BITS };
	if (!g_hash_table_contains(pages->published, &page) ||
	    g_hash_table_contains(pages->rough, &page))
		publish_page(pages, unwinder, request, page);
}

bool rule_pages_are_full(const RulePages *pages)
{
	return g_hash_table_size(pages->rules) == WALK_RULES_MAX ||
	       g_hash_table_size(pages->modules) >= MODULES_MAX;
}

void rule_pages_clear(RulePages *pages)
{
	for (unsigned i = 0; i < ROW_SEGMENTS; i++)
		empty_segment(pages, &pages->segments[i]);
	g_hash_table_remove_all(pages->modules);
	g_hash_table_remove_all(pages->rules);
	rule_number(pages, &(struct walk_rule){ WALK_RULE_COPY });
}
