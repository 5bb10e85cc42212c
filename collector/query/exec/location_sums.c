#include "collector/query/exec/location_sums.h"

enum {
	FIRST_ROWS = 64
};

void location_sums_clear(LocationSums *sums)
{
	g_free(sums->rows);
	g_free(sums->row_of_location);
	*sums = (LocationSums){ 0 };
}

void location_sums_reset(LocationSums *sums)
{
	for (uint32_t i = 0; i < sums->count; i++)
		sums->row_of_location[sums->rows[i].location] = 0;
	sums->count = 0;
}

size_t location_sums_memory(const LocationSums *sums)
{
	return sums->capacity * sizeof(*sums->rows) + sums->location_count * sizeof(uint32_t);
}

struct location_sum *location_sums_append(LocationSums *sums, uint32_t location)
{
	if (location >= sums->location_count) {
		uint32_t count = location + location / 2 + FIRST_ROWS;

		sums->row_of_location = g_renew(uint32_t, sums->row_of_location, count);
		memset(&sums->row_of_location[sums->location_count], 0,
		       (count - sums->location_count) * sizeof(uint32_t));
		sums->location_count = count;
	}
	if (sums->count == sums->capacity) {
		sums->capacity += sums->capacity / 4 + FIRST_ROWS;
		sums->rows = g_renew(struct location_sum, sums->rows, sums->capacity);
	}
	sums->rows[sums->count] = (struct location_sum){ location };
	sums->row_of_location[location] = ++sums->count;
	return &sums->rows[sums->count - 1];
}

struct path_entry {
	uint32_t location;
	uint64_t weight_before; /* of all nodes before this one */
};

static void pop_path(LocationSums *sums, enum total_kind kind, GArray *path, unsigned depth,
		     uint64_t weight)
{
	for (unsigned at = path->len; at > depth; at--) {
		const struct path_entry *entry = &g_array_index(path, struct path_entry, at - 1);
		struct location_sum *sum = location_sums_at(sums, entry->location);

		if (--sum->open == 0 || kind == TOTAL_FRAMES)
			sum->total += weight - entry->weight_before;
	}
}

void location_sums_add_tree(LocationSums *sums, enum total_kind kind, const struct tree_node *nodes,
			    size_t count)
{
	g_autoptr(GArray) path = g_array_new(false, false, sizeof(struct path_entry));
	uint64_t weight = 0;

	for (const struct tree_node *node = nodes; node < nodes + count; node++) {
		pop_path(sums, kind, path, node->depth, weight);
		g_array_index(g_array_set_size(path, node->depth + 1), struct path_entry,
			      node->depth) = (struct path_entry){ node->location, weight };

		struct location_sum *sum = location_sums_at(sums, node->location);
		sum->open++;
		sum_add(&sum->self, node->self.samples, node->self.period);
		weight += total_weight(kind, node->self);
	}
	pop_path(sums, kind, path, 0, weight);
}
