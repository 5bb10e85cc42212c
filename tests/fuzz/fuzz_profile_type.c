/* The input is read as a type, and as an event, which must come back from its type. */
#include "collector/api/grafana/profile_type.h"

#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_autofree char *event = NULL;
	g_autoptr(Error) err = profile_type_event(text, &event);
	g_assert_true(!err != !event);

	g_autofree char *type = profile_type_of_event(text);
	g_autofree char *again = NULL;
	g_assert_null(profile_type_event(type, &again));
	g_assert_cmpstr(again, ==, text);
	g_assert_true(g_utf8_validate(type, -1, NULL) && !strpbrk(type, "\"\\"));
	return 0;
}
