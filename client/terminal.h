/*
 * Prints the collector's text with colours, and replaces its control characters so that none
 * reaches a terminal.
 */
#pragma once

#include "client/flags.h"
#include "shared/bytes.h"
#include "shared/json.h"

#define STYLE_BOLD "\033[1m"
#define STYLE_DIM "\033[2m"
#define STYLE_RED "\033[31m"
#define STYLE_GREEN "\033[32m"
#define STYLE_YELLOW "\033[33m"
#define WIPE_LINE "\r\033[K"

/* Whether fd is a terminal that knows escape sequences. */
bool terminal_is_capable(int fd);

/* For standard output. */
bool terminal_uses_colour(enum colour_choice choice);

/* How many cells UTF-8 text takes. */
size_t terminal_width_of(const char *text);

/* Appends text, made printable and cut to width cells, in style unless that is NULL. */
void terminal_append(GString *out, const char *style, struct span text, size_t width);

/* Appends it as indented ASCII, which no name in it can make unsafe to print. */
void terminal_append_json(GString *out, json_t *value);

/* Picks the style of a line of text, or NULL. */
typedef const char *line_styler(const char *line);
line_styler comment_line_style, report_line_style, diff_line_style;

/* Prints text that comes in pieces to standard output, line by line. */
typedef struct printer {
	line_styler *styler; /* or NULL */
	bool exact;          /* for a program to read: the bytes stay as they are */
	GString *line;
} Printer;

struct error *printer_take(void *printer, struct span piece);

/* Prints what is left. */
void printer_clear(struct printer *printer);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Printer, printer_clear)
