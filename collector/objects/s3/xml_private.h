/* Walks the small XML documents with which S3 and STS answer. */
#pragma once

#include <stdbool.h>

#include "shared/bytes.h"

/*
 * Called at the end of each element. path is below the root, as in "/Contents/Key", and empty for
 * the root itself. text is what came since the last tag, and may be changed.
 */
typedef void xml_visitor(void *context, const char *root, const char *path, char *text);

/* Returns false for anything but a whole document. */
bool xml_walk(struct span xml, xml_visitor *visit, void *context);
