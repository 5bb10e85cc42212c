#include "collector/export/perf_data/wide_pids.h"

#include "collector/export/perf_data/chunk_cursor.h"
#include "collector/export/perf_data/pid_map.h"
#include "shared/lower_bound.h"

enum {
	PAGE_IDS = 16,
	HALF_STRIDE = PID_STRIDE / 2,
	STRIDE_PAGES = HALF_STRIDE / PAGE_IDS,
	PAGES_MAX = INT32_MAX / PID_STRIDE * STRIDE_PAGES,
};

/* The first id of a page, on its host and in the download. */
struct page {
	uint32_t own, merged;
};

struct wide_pids {
	GArray **pages; /* for each space: struct page, in order; or NULL */
	unsigned space_count;
	uint32_t taken_pages, kept_pages;
};

WidePids *wide_pids_new(unsigned space_count)
{
	WidePids *pids = g_new0(WidePids, 1);

	pids->pages = g_new0(GArray *, space_count);
	pids->space_count = space_count;
	return pids;
}

void wide_pids_forget(WidePids *pids, uint32_t space)
{
	GArray **pages = &pids->pages[space - 1];

	pids->kept_pages -= *pages ? (*pages)->len : 0;
	g_clear_pointer(pages, g_array_unref);
}

void wide_pids_free(WidePids *pids)
{
	if (!pids)
		return;
	for (unsigned space = 1; space <= pids->space_count; space++)
		wide_pids_forget(pids, space);
	g_free((void *)pids->pages);
	g_free(pids);
}

static bool page_is_before(const void *page, const void *own)
{
	return ((const struct page *)page)->own < *(const uint32_t *)own;
}

static uint32_t number_in_page(WidePids *pids, uint32_t space, uint32_t id)
{
	GArray **pages = &pids->pages[space - 1];
	struct page page = { .own = id - id % PAGE_IDS };

	*pages = *pages ?: g_array_new(false, false, sizeof(page));

	unsigned index = lower_bound(*pages, sizeof(page), &page.own, page_is_before);
	if (index == (*pages)->len || g_array_index(*pages, struct page, index).own != page.own) {
		page.merged = pids->taken_pages / STRIDE_PAGES * PID_STRIDE + HALF_STRIDE +
			      pids->taken_pages % STRIDE_PAGES * PAGE_IDS;
		g_array_insert_val(*pages, index, page);
		pids->taken_pages++;
		pids->kept_pages++;
	}
	return g_array_index(*pages, struct page, index).merged + id % PAGE_IDS;
}

static void renumber(WidePids *pids, uint32_t space, uint8_t *at, unsigned count)
{
	for (; count--; at += sizeof(uint32_t)) {
		uint32_t id = load_u32(at);

		if (id == 0 || id == PERF_NO_ID)
			continue;
		store_u32(at, space <= STRIDED_SPACES && id < HALF_STRIDE
				      ? id + (space - 1) * PID_STRIDE
				      : number_in_page(pids, space, id));
	}
}

/* How many pids and tids follow the header of a side-band record. */
static unsigned leading_ids(uint32_t type)
{
	switch (type) {
	case PERF_RECORD_FORK:
	case PERF_RECORD_EXIT:
		return 4;
	case PERF_RECORD_MMAP2:
	case PERF_RECORD_COMM:
	case PERF_RECORD_SWITCH_CPU_WIDE:
		return 2;
	default:
		return 0;
	}
}

struct error *wide_pids_renumber(WidePids *pids, uint32_t space, uint8_t *record)
{
	const struct record framed = normal_record_at(record);

	if (framed.type == PERF_RECORD_SAMPLE) {
		renumber(pids, space, record + NORMAL_SAMPLE_PID, 2);
	} else {
		renumber(pids, space, record + RECORD_HEADER_SIZE, leading_ids(framed.type));
		renumber(pids, space, record + framed.bytes.size - NORMAL_TRAILER_SIZE, 2);
	}
	if (pids->taken_pages > PAGES_MAX)
		return error_new(ERROR_LIMIT, "the selection has too many threads for one file; "
					      "select fewer hosts or less time");
	return NULL;
}

size_t wide_pids_memory(const WidePids *pids)
{
	/* An array may be half empty. */
	return pids->space_count * sizeof(*pids->pages) +
	       2 * sizeof(struct page) * pids->kept_pages;
}
