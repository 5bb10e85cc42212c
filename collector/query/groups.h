/* What a query splits its samples by, beside their frames: host, labels, command, and so on. */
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

/* Or the stream's id: either tells apart the runs of a bundle. */
bool groups_use_host(const Groups *groups);
bool groups_use(const Groups *groups, enum sample_key key);

/* Numbers groups from 0. own has a value for each sample key in use. Thread-safe. */
struct error *groups_find(Groups *groups, const struct plan_stream *stream,
			  const char *const own[SAMPLE_KEY_COUNT], uint32_t *group);

/* Once no thread is finding groups any more. Values are in the order of the keys. */
uint32_t groups_count(const Groups *groups);
const char *group_value(const Groups *groups, uint32_t group, unsigned key);

/* By their values, key after key. */
int groups_compare(const Groups *groups, uint32_t first, uint32_t second);
