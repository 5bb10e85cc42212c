#include "collector/query/report_request.h"

#include "collector/query/choice.h"
#include "collector/query/selection.h"
#include "shared/units.h"

struct error *report_request_read(const Request *request, struct report_request *asked)
{
	static const char *const formats[] = { "json", "text", "csv", NULL };
	const char *limit = request_argument(request, "limit");

	*asked = (struct report_request){ request_argument(request, "by") ?: "comm,dso,symbol",
					  100 };
	TRY(request_choice(request, "format", formats, &asked->format));
	return limit ? error_wrap(parse_count(limit, 0, INT64_MAX, &asked->limit), "limit") : NULL;
}

json_t *report_value_json(const char *key, const char *value)
{
	return key_is_number(key) ? json_integer(g_ascii_strtoll(value, NULL, 10))
				  : json_text(value);
}
