/* Builds a source table from rows, scopes and strings. */
#pragma once

#include "collector/symbols/source_table.h"

typedef struct source_writer SourceWriter;

SourceWriter *source_writer_new(void);
void source_writer_free(SourceWriter *writer);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SourceWriter, source_writer_free)

/* Each gives equal things one number. A text that is NULL or empty is 0. */
uint32_t source_writer_text(SourceWriter *writer, const char *text);
uint32_t source_writer_scope(SourceWriter *writer, const struct source_scope *scope);

/*
 * Rows may come in any order, but take the fewest bytes where each starts at the end of the last.
 */
void source_writer_row(SourceWriter *writer, struct source_row row, uint32_t size);

void source_writer_finish(SourceWriter *writer, GByteArray *out);
