#include "agent/walk/space_mappings.h"

#include "shared/symbols/source_module.h"

enum {
	CONFIRMED_RANGES = 8,
	LISTED_MAX = 16 * SPACE_MAPPINGS, /* with more, they would not fit even when joined */
};

struct listing {
	struct space *space;
	RulePages *pages;
	size_t count;
};

/* False for a file that has no id, which is left to the agent. */
static bool describe(RulePages *pages, const struct mapping *mapping, struct space_mapping *out)
{
	*out = (struct space_mapping){ mapping->start, mapping->end };
	if (mapping->start >= SOURCE_ADDRESS_START)
		return false;
	if (!mapping_has_file(mapping))
		return mapping->module.kind == MODULE_JIT || mapping_is_anonymous(mapping) ||
		       g_str_has_prefix(mapping->path, "/memfd:");
	out->module = rule_pages_module(pages, &mapping->module);
	out->offset = mapping->pgoff;
	return mapping->pgoff + (mapping->end - mapping->start) <= UINT32_MAX;
}

static bool agree(const struct space_mapping *a, const struct space_mapping *b)
{
	return a->module == b->module &&
	       (!a->module || a->start - a->offset == b->start - b->offset);
}

/* They come in order. False if there is no room. */
static bool add(struct listing *listing, const struct mapping *mapping)
{
	struct space_mapping added;
	struct space_mapping *last =
		listing->count ? &listing->space->mappings[listing->count - 1] : NULL;
	if (!describe(listing->pages, mapping, &added))
		return true;
	if (last && last->end == added.start && agree(last, &added))
		last->end = added.end;
	else if (listing->count < SPACE_MAPPINGS)
		listing->space->mappings[listing->count++] = added;
	else
		return false;
	return true;
}

static bool add_all(struct listing *listing, const struct process *process)
{
	if (process->mappings.count > LISTED_MAX)
		return false;
	for (const struct mapping *at = NULL; (at = process_next_mapping(process, at));)
		if (!add(listing, at))
			return false;
	return true;
}

static void choose(GPtrArray *chosen, const struct process *process, uint64_t address)
{
	struct mapping *mapping = process_find_mapping(process, address);
	if (mapping && chosen->len < SPACE_MAPPINGS && !g_ptr_array_find(chosen, mapping, NULL))
		g_ptr_array_add(chosen, mapping);
}

static int compare_starts(const void *a, const void *b)
{
	uint64_t left = (*(const struct mapping *const *)a)->start;
	uint64_t right = (*(const struct mapping *const *)b)->start;
	return (left > right) - (left < right);
}

static void add_demanded(struct listing *listing, const struct process *process,
			 struct native_frames frames, const struct space *before)
{
	g_autoptr(GPtrArray) chosen = g_ptr_array_new();
	for (size_t i = 0; i < frames.count; i++)
		choose(chosen, process, native_frames_instruction(frames, i));
	for (size_t i = 0; before && i < SPACE_MAPPINGS; i++)
		choose(chosen, process, before->mappings[i].start);
	g_ptr_array_sort(chosen, compare_starts);
	listing->count = 0;
	for (unsigned i = 0; i < chosen->len; i++)
		add(listing, chosen->pdata[i]);
}

void space_mappings_list(struct space *space, RulePages *pages, const struct process *process,
			 struct native_frames frames, const struct space *before)
{
	struct listing listing = { space, pages };
	if (!add_all(&listing, process))
		add_demanded(&listing, process, frames, before);
	for (size_t i = listing.count; i < SPACE_MAPPINGS; i++)
		space->mappings[i] = (struct space_mapping){ INT64_MAX, INT64_MAX };
}

static const struct space_mapping *find(const struct space *space, uint64_t address)
{
	const struct space_mapping *at = space->mappings;
	for (size_t step = SPACE_MAPPINGS / 2; step; step /= 2)
		at += at[step].start <= address ? step : 0;
	return address >= at->start && address < at->end ? at : NULL;
}

bool space_mappings_cover(const struct space *space, RulePages *pages,
			  const struct process *process, struct native_frames frames)
{
	for (size_t i = 0; i < frames.count; i++) {
		uint64_t address = native_frames_instruction(frames, i);
		const struct mapping *mapping = process_find_mapping(process, address);
		const struct space_mapping *listed = find(space, address);
		struct space_mapping actual;
		if (mapping && describe(pages, mapping, &actual) &&
		    !(listed && agree(listed, &actual)))
			return false;
	}
	return true;
}

static bool range_holds(struct address_range range, uint64_t address)
{
	return address - range.start < range.end - range.start;
}

bool space_mappings_confirm(const struct space *space, RulePages *pages,
			    const struct process *process, struct native_frames *frames)
{
	/* Stacks go back and forth between a few mappings. */
	struct address_range right[CONFIRMED_RANGES];
	size_t found = 0, last = 0;
	for (size_t i = 0; i < frames->count; i++) {
		uint64_t address = native_frames_instruction(*frames, i);
		if (found && range_holds(right[last], address))
			continue;
		for (last = 0; last < found && !range_holds(right[last], address);)
			last++;
		if (last < found)
			continue;
		const struct mapping *mapping = address < SOURCE_ADDRESS_START
							? process_find_mapping(process, address)
							: NULL;
		const struct space_mapping *listed = find(space, address);
		struct space_mapping actual;
		if (!mapping ||
		    (listed && !(describe(pages, mapping, &actual) && agree(listed, &actual)))) {
			frames->count = MAX(i + !!mapping, 1);
			return false;
		}
		last = found < CONFIRMED_RANGES ? found++ : i % CONFIRMED_RANGES;
		right[last] = listed ? (struct address_range){ MAX(listed->start, mapping->start),
							       MIN(listed->end, mapping->end) }
				     : (struct address_range){ address, address + 1 };
	}
	return true;
}
