/* Parses jit-PID.dump, as perf's jitdump-specification.txt lays it out. */
#pragma once

#include "agent/runtimes/jit/code.h"
#include "shared/error.h"

/* All zero before the file's header. */
struct jitdump {
	bool has_header, swapped;
	bool counter_stamps; /* the hardware counter, and not CLOCK_MONOTONIC */
};

/*
 * Parses the header or record that input starts with, and sets *size to its size: 0 if too little
 * of it is there. That may pass the input's end, since code and debug data are not read.
 */
struct error *jitdump_parse(struct jitdump *dump, struct span input, struct code_event *event,
			    size_t *size);

/* A runtime announces its jitdump by mapping it. The pid in such a path; 0 for any other. */
uint32_t jitdump_marker_pid(const char *path);
