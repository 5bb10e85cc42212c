#include "collector/query/exec/groups.h"

#include "collector/segment/interner.h"

enum {
	GROUP_MEMORY = 128
};

struct group_key {
	const char *name;
	enum sample_key key; /* SAMPLE_KEY_NONE for a label or a field */
};

struct groups {
	struct group_key keys[GROUP_KEYS_MAX];
	unsigned key_count;
	Budget *budget;

	GMutex mutex;
	GStringChunk *texts;    /* interned, so that values compare by address */
	struct interner values; /* key_count strings each */
};

static size_t values_size(const Groups *groups)
{
	return MAX(groups->key_count, 1) * sizeof(char *);
}

Groups *groups_new(const char *const *keys, Budget *budget)
{
	Groups *groups = g_new0(Groups, 1);

	for (; keys && *keys; keys++) {
		g_assert(groups->key_count < GROUP_KEYS_MAX);

		struct group_key *key = &groups->keys[groups->key_count++];
		key->name = *keys;
		key->key = sample_key_find(*keys, KEY_OF_STREAM | KEY_OF_TASK);
	}
	groups->budget = budget;
	g_mutex_init(&groups->mutex);
	groups->texts = g_string_chunk_new(1 << 12);
	groups->values = interner_new(values_size(groups));
	return groups;
}

void groups_free(Groups *groups)
{
	if (!groups)
		return;
	g_mutex_clear(&groups->mutex);
	g_string_chunk_free(groups->texts);
	interner_clear(&groups->values);
	g_free(groups);
}

bool groups_use(const Groups *groups, enum sample_key key)
{
	for (unsigned i = 0; i < groups->key_count; i++) {
		if (groups->keys[i].key == key)
			return true;
	}
	return false;
}

const char *groups_key_name(const Groups *groups, unsigned key)
{
	return key < groups->key_count ? groups->keys[key].name : NULL;
}

struct error *groups_find(Groups *groups, const struct plan_stream *stream,
			  const struct group_values *own, uint32_t *group)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&groups->mutex);
	const char *values[GROUP_KEYS_MAX] = { 0 };
	uint32_t known = interner_count(&groups->values);
	size_t memory = GROUP_MEMORY;

	for (unsigned i = 0; i < groups->key_count; i++) {
		const struct group_key *key = &groups->keys[i];
		const char *value = own->by_index[i];

		if (!value && key->key != SAMPLE_KEY_NONE)
			value = own->of_keys[key->key];
		values[i] = g_string_chunk_insert_const(
			groups->texts, value ?: plan_stream_value(stream, key->name));
		memory += strlen(values[i]);
	}
	*group = interner_add_sized(&groups->values, values, values_size(groups));
	return *group < known ? NULL : budget_charge(groups->budget, (int64_t)memory);
}

uint32_t groups_count(const Groups *groups)
{
	return interner_count(&groups->values);
}

const char *group_value(const Groups *groups, uint32_t group, unsigned key)
{
	return *interner_at(&groups->values, const char *, (size_t)group * groups->key_count + key);
}

int groups_compare(const Groups *groups, uint32_t first, uint32_t second)
{
	int result = 0;

	for (unsigned key = 0; key < groups->key_count && result == 0; key++)
		result = strcmp(group_value(groups, first, key), group_value(groups, second, key));
	return result;
}
