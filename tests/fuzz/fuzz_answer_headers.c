/* The input is the lines of HTTP answers, as libcurl hands them over. */
#include <stdint.h>

#include "shared/answer_headers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct answer_headers headers = { 0 };
	for (size_t length; size; data += length, size -= length) {
		const uint8_t *end = memchr(data, '\n', size);
		length = end ? (size_t)(end - data) + 1 : size;
		answer_headers_take((const char *)data, 1, length, &headers);
		if (header_line_is_status((const char *)data, length))
			g_assert_null(answer_headers_get(&headers, "Date", 0));
	}
	const char *value;
	for (size_t i = 0; (value = answer_headers_get(&headers, "Date", i)); i++)
		g_assert_true(!strchr(value, '\n') && !g_ascii_isspace(*value));
	answer_headers_clear(&headers);
	return 0;
}
