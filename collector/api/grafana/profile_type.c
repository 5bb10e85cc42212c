#include "collector/api/grafana/profile_type.h"

#include "collector/query/events.h"

/* The one type that Grafana draws in cores, and that ready-made dashboards ask for. */
#define CPU_NAME "process_cpu"
#define CPU_EVENT "cpu-clock"

static char *name_of_event(const char *event)
{
	if (g_str_equal(event, CPU_EVENT))
		return g_strdup(CPU_NAME);
	if (g_str_equal(event, CPU_NAME))
		return g_strdup("process%5Fcpu");

	/* Grafana splits a type at colons, and puts it between quotes unescaped. */
	g_autofree char *name = g_uri_escape_string(event, ":/=,#@+", true);
	return g_strdelimit(g_steal_pointer(&name), ":", '|');
}

char *profile_type_of_event(const char *event)
{
	static const char *const measures[] = {
		[QUANTITY_EVENTS] = "events:count",
		[QUANTITY_CYCLES] = "cycles:count",
		[QUANTITY_CPU_NS] = "cpu:nanoseconds",
		[QUANTITY_WAITING_NS] = "waiting:nanoseconds",
		[QUANTITY_WALL_NS] = "wall:nanoseconds",
		[QUANTITY_LATENCY_NS] = "latency:nanoseconds",
	};
	const char *measure = measures[event_quantity(event)];
	g_autofree char *name = name_of_event(event);

	return g_strjoin(":", name, measure, measure, NULL);
}

struct error *profile_type_event(const char *type, char **event)
{
	g_autofree char *name = g_strdelimit(g_strndup(type, strcspn(type, ":")), "|", ':');
	g_auto(GStrv) parts = g_strsplit(type, ":", -1);

	*event = g_strv_length(parts) != 5     ? NULL
		 : g_str_equal(name, CPU_NAME) ? g_strdup(CPU_EVENT)
					       : g_uri_unescape_string(name, NULL);
	if (!*event)
		return error_new(
			ERROR_USAGE,
			"'%.200s' is no profile type: choose one from the list, such as " CPU_NAME
			":cpu:nanoseconds:cpu:nanoseconds",
			type);
	return NULL;
}
