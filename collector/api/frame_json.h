/* Describes a frame as the answers of tree and threads do. */
#pragma once

#include "collector/query/exec/symbolizer.h"
#include "shared/symbols/source_module.h"

/* Adds all but the name. */
static inline void frame_json_describe(json_t *frame, const struct location *location)
{
	json_object_set_new(frame, "dso", json_text(location->dso));
	if (source_module_path(location->language))
		json_object_set_new(frame, "language",
				    json_string(language_name(location->language)));
	if (location->in_kernel)
		json_object_set_new(frame, "kernel", json_true());
}
