#include "agent/probe_sites/near_misses.h"

#include "shared/options.h"

enum {
	SUGGESTIONS_MAX = 3
};

/* People leave out the namespace or package, which may be longer than any typo. */
static const char *find_qualified(const char *wanted, const GPtrArray *names)
{
	for (unsigned i = 0; i < names->len; i++) {
		const char *name = names->pdata[i];
		size_t size = strlen(name), own = strlen(wanted);
		if (size > own && g_str_has_suffix(name, wanted) &&
		    strchr(":./", name[size - own - 1]))
			return name;
	}
	return NULL;
}

static char *take_nearest(const char *wanted, GPtrArray *names)
{
	g_autofree const char **list = g_new0(const char *, names->len + 1);
	for (unsigned i = 0; i < names->len; i++)
		list[i] = names->pdata[i];
	char *nearest = g_strdup(find_qualified(wanted, names) ?: nearest_name(wanted, list));
	for (unsigned i = names->len; nearest && i--;)
		if (g_str_equal(names->pdata[i], nearest))
			g_ptr_array_remove_index_fast(names, i);
	return nearest;
}

char *near_misses_suggest(const char *wanted, GPtrArray *names)
{
	g_autoptr(GString) text = g_string_new(NULL);
	for (unsigned i = 0; i < SUGGESTIONS_MAX; i++) {
		g_autofree char *nearest = take_nearest(wanted, names);
		if (!nearest)
			break;
		g_string_append_printf(text, "%s%s", i ? " or " : "; did you mean ", nearest);
	}
	return text->len ? g_strconcat(text->str, "?", NULL) : NULL;
}
