/* A report as lines of text: a table that reads like perf report, or CSV. */
#pragma once

#include "collector/query/report.h"

/* Both take report. */
void report_reply_text(Request *request, struct report *report);
void report_reply_csv(Request *request, struct report *report);
