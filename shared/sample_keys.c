#include "shared/sample_keys.h"

const struct sample_key_info sample_keys[SAMPLE_KEY_COUNT] = {
#define KEY(id, ...) { __VA_ARGS__ },
#include "shared/sample_keys.def"
#undef KEY
};

enum sample_key sample_key_find(const char *name, unsigned scopes)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (sample_keys[key].scope & scopes && g_str_equal(name, sample_keys[key].name))
			return key;
	}
	return SAMPLE_KEY_NONE;
}

static const char *name_after(const char *key, const char *prefix)
{
	return g_str_has_prefix(key, prefix) && key[strlen(prefix)] ? key + strlen(prefix) : NULL;
}

const char *key_field_name(const char *key)
{
	return name_after(key, FIELD_KEY_PREFIX);
}

const char *key_pod_label_name(const char *key)
{
	return name_after(key, POD_LABEL_KEY_PREFIX);
}

bool key_reads_pods(const char *key)
{
	return key_pod_label_name(key) || g_str_equal(key, SERVICE_NAME_KEY) ||
	       sample_key_has_flag(key, KEY_FROM_PODS);
}

bool sample_key_has_flag(const char *name, unsigned flag)
{
	/* Reports call this for every cell, so the flag is tested before the name. */
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (sample_keys[key].flags & flag && g_str_equal(name, sample_keys[key].name))
			return true;
	}
	return false;
}

void sample_key_list_add(struct sample_key_list *list, enum sample_key key)
{
	if (!g_strv_contains(list->names, sample_keys[key].name))
		list->names[list->count++] = sample_keys[key].name;
}

void sample_key_list_add_scopes(struct sample_key_list *list, unsigned scopes)
{
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (sample_keys[key].scope & scopes)
			sample_key_list_add(list, key);
	}
}

struct sample_key_list sample_key_list_for_tree(void)
{
	struct sample_key_list list = { 0 };

	sample_key_list_add(&list, SAMPLE_KEY_COMM);
	for (enum sample_key key = 0; key < SAMPLE_KEY_COUNT; key++) {
		if (*sample_keys[key].title)
			sample_key_list_add(&list, key);
	}
	list.names[list.count++] = "none";
	return list;
}

char *sample_key_list_join(const struct sample_key_list *list, const char *separator)
{
	return g_strjoinv(separator, (char **)list->names);
}
