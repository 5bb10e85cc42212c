#include "collector/catalog/pod_labels.h"

char *pod_label_name(const char *key)
{
	return g_strcanon(g_strdup(key), G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS, '_');
}

static int compare_names(const void *first, const void *second, void *unused)
{
	return strcmp(first, second);
}

static bool wins_name(const char *name, const char *key, const char *rival)
{
	return !rival || g_str_equal(key, name) ||
	       (!g_str_equal(rival, name) && strcmp(key, rival) < 0);
}

char *pod_labels_encode(json_t *labels)
{
	g_autoptr(GTree) keys = g_tree_new_full(compare_names, NULL, g_free, NULL);
	GString *text = g_string_new("");
	const char *key;
	json_t *value;

	json_object_foreach(labels, key, value) {
		g_autofree char *name = pod_label_name(key);

		if (wins_name(name, key, g_tree_lookup(keys, name)))
			g_tree_insert(keys, g_steal_pointer(&name), (char *)key);
	}
	for (GTreeNode *node = g_tree_node_first(keys); node; node = g_tree_node_next(node))
		g_string_append_printf(
			text, "\n%s=%s", (const char *)g_tree_node_key(node),
			json_string_value(json_object_get(labels, g_tree_node_value(node))));
	return g_string_free(text, false);
}

const char *pod_labels_find(const char *labels, const char *name, size_t *size)
{
	size_t length = strlen(name);

	for (const char *line = labels; (line = strchr(line, '\n'));) {
		if (strncmp(++line, name, length) == 0 && line[length] == '=') {
			*size = strcspn(line + length + 1, "\n");
			return line + length + 1;
		}
	}
	return NULL;
}

GStrv pod_labels_list_names(const char *labels)
{
	GStrv names = g_strsplit(labels + (*labels == '\n'), "\n", -1);

	for (char **name = names; *name; name++)
		(*name)[strcspn(*name, "=")] = '\0';
	return names;
}

static bool have_alike(const char *first, const char *second, const char *name)
{
	size_t first_size = 0;
	size_t second_size = 0;
	const char *first_value = pod_labels_find(first, name, &first_size);
	const char *second_value = pod_labels_find(second, name, &second_size);

	return first_value && second_value && first_size == second_size &&
	       memcmp(first_value, second_value, first_size) == 0;
}

char *pod_labels_diff(const char *before, const char *after)
{
	g_auto(GStrv) old_names = pod_labels_list_names(before);
	g_auto(GStrv) new_names = pod_labels_list_names(after);
	GString *changed = g_string_new("");

	if (!g_strv_equal((const char *const *)old_names, (const char *const *)new_names))
		g_string_append(changed, "\n" POD_LABEL_NAMES "=");
	for (char **name = old_names; *name; name++) {
		if (!have_alike(before, after, *name))
			g_string_append_printf(changed, "\n%s=", *name);
	}
	for (char **name = new_names; *name; name++) {
		if (!g_strv_contains((const char *const *)old_names, *name))
			g_string_append_printf(changed, "\n%s=", *name);
	}
	return g_string_free(changed, false);
}

char *pod_labels_intersect(const char *first, const char *second)
{
	g_auto(GStrv) names = pod_labels_list_names(first);
	GString *common = g_string_new("");
	size_t size = 0;

	for (char **name = names; *name; name++) {
		const char *value = pod_labels_find(first, *name, &size);

		if (have_alike(first, second, *name))
			g_string_append_printf(common, "\n%s=%.*s", *name, (int)size, value);
	}
	return g_string_free(common, false);
}
