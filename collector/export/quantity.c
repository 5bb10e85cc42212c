#include "collector/export/quantity.h"

#include <glib.h>

enum quantity quantity_of_event(const char *event)
{
	g_autofree char *name = event ? g_strndup(event, strcspn(event, ":/#")) : g_strdup("");

	if (g_str_equal(name, "cpu-clock") || g_str_equal(name, "task-clock"))
		return QUANTITY_CPU_NS;
	if (g_str_equal(name, "cycles") || g_str_equal(name, "cpu-cycles"))
		return QUANTITY_CYCLES;
	return g_str_equal(name, "offcpu-time") ? QUANTITY_WAITING_NS : QUANTITY_EVENTS;
}
