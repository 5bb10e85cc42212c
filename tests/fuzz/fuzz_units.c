#include "shared/units.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	uint64_t number;
	int64_t ns = 0;
	bool flag;
	error_free(parse_count(text, 1, 1000, &number));
	error_free(parse_bool(text, &flag));
	error_free(parse_size(text, &number));
	error_free(parse_duration(text, &ns));
	g_assert_true(ns >= 0);

	g_autoptr(Error) err = parse_time(text, NS_PER_SECOND, &ns);
	if (!err) {
		g_autofree char *formatted = format_time(ns);
		int64_t again;
		g_assert_true(!parse_time(formatted, 0, &again) && again == ns);
	}
	return 0;
}
