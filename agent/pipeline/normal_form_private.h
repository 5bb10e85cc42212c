/* Shared by the events' and the records' half of the normal form. */
#pragma once

#include "agent/pipeline/normal_form.h"

struct normal_form {
	const EventTable *source;
	EventTable *events;
	unsigned *counters_taken; /* by event */
	const struct event *derived_offcpu;
	const struct event *imported_offcpu; /* the source's */
	struct pipeline_hooks hooks;
	GByteArray *buffer;
	bool describing; /* during normal_form_description() */
};
