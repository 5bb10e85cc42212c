/* Describes a query's totals, loss and warnings in text, for the head of a report or an export. */
#pragma once

#include "collector/query/exec/query.h"

/* Appends lines that start with "# ". */
void summary_append(GString *text, const struct query *query);

/* Returns the same lines without their marks, for g_strfreev(). */
char **summary_lines(const struct query *query);
