#include "collector/query/unnamed.h"

enum {
	FILES_SHOWN = 10,
	COUNT_MEMORY = 64,
};

struct count_key {
	uint32_t host, place;
};

/* A frame counts once for each sample whose stack has it. */
struct count {
	struct count_key key;
	uint64_t frames;
};

struct census {
	GMutex mutex;
	struct interner keys;
	GArray *counts;
	Budget *budget;
};

static void count_add(struct interner *keys, GArray *counts, struct count count)
{
	uint32_t index = interner_add(keys, &count.key);

	if (index == counts->len)
		g_array_append_val(counts, count);
	else
		g_array_index(counts, struct count, index).frames += count.frames;
}

/* Going backwards meets a node after all that is below it. */
static void count_tree(uint32_t host, const struct visit *visits, size_t count, GArray *counts)
{
	g_auto(Interner) keys = interner_new(sizeof(struct count_key));
	g_autoptr(GArray) by_depth = g_array_new(false, true, sizeof(uint64_t));

	for (const struct visit *visit = visits + count; visit-- > visits;) {
		if (by_depth->len < visit->depth + 2)
			g_array_set_size(by_depth, visit->depth + 2);

		uint64_t *level = &g_array_index(by_depth, uint64_t, visit->depth);
		uint64_t samples = visit->self.samples + level[1];
		level[0] += samples;
		level[1] = 0;
		count_add(&keys, counts, (struct count){ { host, visit->place }, samples });
	}
}

static struct error *take_tree(void *context, uint32_t host, const struct visit *visits,
			       size_t count)
{
	struct census *census = context;
	g_autoptr(GArray) counts = g_array_new(false, false, sizeof(struct count));

	count_tree(host, visits, count, counts);

	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&census->mutex);
	unsigned known = census->counts->len;
	for (unsigned i = 0; i < counts->len; i++)
		count_add(&census->keys, census->counts, g_array_index(counts, struct count, i));
	return budget_charge(census->budget, (int64_t)(census->counts->len - known) * COUNT_MEMORY);
}

/* By host, and then the most frames first. */
static int compare_counts(const void *first, const void *second, void *context)
{
	const struct query *query = context;
	const struct count *a = first;
	const struct count *b = second;

	if (a->key.host != b->key.host)
		return strcmp(group_value(query->groups, a->key.host, 0),
			      group_value(query->groups, b->key.host, 0));
	if (a->frames != b->frames)
		return a->frames > b->frames ? -1 : 1;
	return place_compare(place_at(query->places, a->key.place),
			     place_at(query->places, b->key.place));
}

static json_t *file_json(const struct place *place, uint64_t frames)
{
	static const char *const causes[] = {
		[GAP_NO_MAPPING] = "no_mapping",
		[GAP_NO_ID] = "no_id",
		[GAP_NO_SYMBOL_FILE] = "no_symbol_file",
		[GAP_NO_SYMBOL] = "no_symbol",
	};

	return json_pack("{so ss? so ss}", "dso", json_text(place->dso), "build_id",
			 *place->name ? place->name : NULL, "frames", json_count(frames), "cause",
			 causes[place->gap]);
}

/* Of the counts from first up to past, which are one host's. */
static json_t *host_json(const struct query *query, const struct count *first,
			 const struct count *past)
{
	json_t *files = json_array();
	uint64_t frames = 0, unnamed = 0, file_count = 0;

	for (const struct count *count = first; count < past; count++) {
		const struct place *place = place_at(query->places, count->key.place);

		frames += count->frames;
		if (place->gap == GAP_NONE)
			continue;
		unnamed += count->frames;
		if (file_count++ < FILES_SHOWN)
			json_array_append_new(files, file_json(place, count->frames));
	}
	return json_pack("{so so so sf so so}", "name",
			 json_text(group_value(query->groups, first->key.host, 0)), "frames",
			 json_count(frames), "unnamed_frames", json_count(unnamed), "unnamed_share",
			 frames ? (double)unnamed / (double)frames : 0, "unnamed_file_count",
			 json_count(file_count), "unnamed_files", files);
}

static json_t *hosts_json(struct query *query, GArray *counts)
{
	json_t *hosts = json_array();
	const struct count *all = (const struct count *)(void *)counts->data;

	g_array_sort_with_data(counts, compare_counts, query);
	for (unsigned first = 0, past = 0; first < counts->len; first = past) {
		while (past < counts->len && all[past].key.host == all[first].key.host)
			past++;
		json_array_append_new(hosts, host_json(query, all + first, all + past));
	}
	return hosts;
}

struct error *unnamed_sum(struct query *query, json_t **hosts)
{
	static const char *const keys[] = { "host", NULL };
	g_autoptr(GArray) counts = g_array_new(false, false, sizeof(struct count));
	struct census census = { .keys = interner_new(sizeof(struct count_key)),
				 .counts = counts,
				 .budget = query->plan->budget };
	struct tree_consumer consumer = { take_tree, &census };

	g_mutex_init(&census.mutex);

	struct error *err = query_sum(query, &(struct query_options){ .all_events = true,
								      .keys = keys,
								      .place_detail = PLACE_GAP,
								      .consumer = &consumer });
	g_mutex_clear(&census.mutex);
	interner_clear(&census.keys);
	if (err && err->code == ERROR_LIMIT)
		return error_wrap(err, "counting frames without a name, which names=0 leaves out");
	TRY(err);
	*hosts = hosts_json(query, counts);
	return NULL;
}
