/* Prints a table that the collector lays out. */
#pragma once

#include "client/connection.h"
#include "client/terminal.h"

/* Adds the parameter format to uri. */
struct error *report_print(const struct flags *flags, Connection *connection, GString *uri,
			   line_styler *styler);
