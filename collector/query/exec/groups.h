/* Gives an id to each combination of values of the keys that a query groups by, such as host. */
#pragma once

#include "collector/query/plan.h"

enum {
	GROUP_KEYS_MAX = 16
};

typedef struct groups Groups;

/* keys (NULL-ended, or NULL for one group of all) are names that a selector knows. */
Groups *groups_new(const char *const *keys, Budget *budget);
void groups_free(Groups *groups);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Groups, groups_free)

/* NULL after the last. */
const char *groups_key_name(const Groups *groups, unsigned key);
bool groups_use(const Groups *groups, enum sample_key key);

/* What a sample has for the keys. NULL stands for a value that is its stream's. */
struct group_values {
	char *of_keys[SAMPLE_KEY_COUNT];
	/* Of fields and the keys that come from pods, by the index among the groups' keys. */
	const char *by_index[GROUP_KEYS_MAX];
};

/* Numbers groups from 0. Thread-safe. */
struct error *groups_find(Groups *groups, const struct plan_stream *stream,
			  const struct group_values *own, uint32_t *group);

/* Call these only when no thread is finding groups. key is an index into the keys. */
uint32_t groups_count(const Groups *groups);
const char *group_value(const Groups *groups, uint32_t group, unsigned key);

/* Orders groups by their values, key after key. */
int groups_compare(const Groups *groups, uint32_t first, uint32_t second);
