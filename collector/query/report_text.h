/* A report as lines of text: a table that reads like perf report, or CSV. */
#pragma once

#include "collector/query/report.h"

/* Both take report. */
void report_reply_text(Request *request, struct report *report);
void report_reply_csv(Request *request, struct report *report);

/* The totals, loss and warnings, as lines that start with "# ". */
void report_add_summary(GString *text, const struct query *query);

/* The same lines without their marks, for g_strfreev(). */
char **report_summary_lines(const struct query *query);
