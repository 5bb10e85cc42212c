#include "client/burst_text.h"

#include <inttypes.h>

#include "client/text_lines.h"

static void append_list(GString *text, json_t *list, const char *separator)
{
	for (size_t i = 0; i < json_array_size(list); i++)
		g_string_append_printf(text, "%s%s", i ? separator : "",
				       json_string_value(json_array_get(list, i)) ?: "");
}

char *burst_groups_text(json_t *groups)
{
	GString *text = g_string_new(NULL);
	size_t index;
	json_t *group;

	json_array_foreach(groups, index, group) {
		json_t *events = json_object_get(group, "events");
		const char *at = json_array_size(events) ? " at " : "";

		g_string_append(text, index ? ", " : "");
		append_list(text, events, ",");
		if (count_of(group, "frequency"))
			g_string_append_printf(text, "%s%" PRIu64 " Hz", at,
					       count_of(group, "frequency"));
		else if (count_of(group, "period"))
			g_string_append_printf(text, "%speriod %" PRIu64, at,
					       count_of(group, "period"));
	}
	return g_string_free(text, false);
}

char *burst_target_text(json_t *burst)
{
	GString *text = g_string_new(NULL);

	append_list(text, json_object_get(burst, "host"), " ");
	if (*text_of(burst, "match"))
		g_string_append_printf(text, "%s%s", text->len ? " " : "", text_of(burst, "match"));
	return g_string_free(text, false);
}

uint64_t burst_count(json_t *burst, enum order_state state)
{
	return count_of(json_object_get(burst, "counts"), order_state_name(state));
}

char *burst_counts_text(json_t *burst)
{
	GString *text = g_string_new(NULL);

	for (enum order_state state = 0; state < ORDER_STATE_COUNT; state++) {
		if (burst_count(burst, state))
			g_string_append_printf(text, "%s%" PRIu64 " %s", text->len ? ", " : "",
					       burst_count(burst, state), order_state_name(state));
	}
	return g_string_free(text->len ? text : g_string_append(text, "no hosts"), false);
}

char *burst_length_text(json_t *burst)
{
	double seconds = json_number_value(json_object_get(burst, "seconds"));

	if (seconds <= 0)
		return g_strdup("standing");
	if (seconds >= 3600)
		return g_strdup_printf("%.3gh", seconds / 3600);
	return seconds >= 120 ? g_strdup_printf("%.3gm", seconds / 60)
			      : g_strdup_printf("%gs", seconds);
}

char *burst_actor_text(json_t *burst, const char *act)
{
	g_autofree char *by_key = g_strconcat(act, "_by", NULL);
	g_autofree char *from_key = g_strconcat(act, "_from", NULL);
	const char *name = text_of(burst, by_key), *address = text_of(burst, from_key);

	if (*name && *address)
		return g_strdup_printf("%s (%s)", name, address);
	return g_strdup(*name ? name : *address ? address : "-");
}
