#include "collector/api/metrics/exposition.h"

#include <math.h>

static void begin(GString *out, const char *name, const char *help, const char *type)
{
	g_string_append_printf(out, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

void metric_begin(GString *out, const char *name, const char *help)
{
	begin(out, name, help, g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

void metric_begin_histogram(GString *out, const char *name, const char *help)
{
	begin(out, name, help, "histogram");
}

void metric_put(GString *out, const char *name, const char *labels, double value)
{
	char number[G_ASCII_DTOSTR_BUF_SIZE];

	if (isnan(value))
		return;
	g_string_append(out, name);
	if (labels)
		g_string_append_c(g_string_append(g_string_append_c(out, '{'), labels), '}');
	g_string_append_c(out, ' ');
	/* Every count up to 2^53 is exact in 16 digits, and 0.1 is still 0.1. */
	g_string_append(out, g_ascii_formatd(number, sizeof(number), "%.16g", value));
	g_string_append_c(out, '\n');
}

void metric_put_single(GString *out, const char *name, const char *help, double value)
{
	metric_begin(out, name, help);
	metric_put(out, name, NULL, value);
}

void metric_label_add(GString *labels, const char *name, const char *value)
{
	g_autofree char *valid = g_utf8_make_valid(value, -1);

	g_string_append_printf(labels, "%s%s=\"", labels->len ? "," : "", name);
	for (const char *c = valid; *c; c++) {
		if (*c == '\\' || *c == '"' || *c == '\n')
			g_string_append_c(labels, '\\');
		g_string_append_c(labels, *c == '\n' ? 'n' : *c);
	}
	g_string_append_c(labels, '"');
}
