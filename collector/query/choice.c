#include "collector/query/choice.h"

struct error *request_choice(const Request *request, const char *name, const char *const *choices,
			     unsigned *index)
{
	g_autofree char *given = g_strstrip(g_strdup(request_argument(request, name) ?: ""));

	for (*index = 0; choices[*index]; ++*index) {
		if (!*given || g_ascii_strcasecmp(given, choices[*index]) == 0)
			return NULL;
	}

	g_autofree char *all = g_strjoinv(", ", (char **)choices);
	return error_new(ERROR_USAGE, "%s: '%s' is none of %s", name, given, all);
}

struct error *request_flag(const Request *request, const char *name, bool if_absent, bool *flag)
{
	static const char *const choices[] = { "0", "1", "false", "true", NULL };
	unsigned index = 0;

	TRY(request_choice(request, name, choices, &index));
	*flag = request_argument(request, name) ? index % 2 : if_absent;
	return NULL;
}
