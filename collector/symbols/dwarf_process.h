/*
 * Reads DWARF in a process of its own, which can open no file and has bounds on its memory and CPU
 * time. libdw has neither bound, and a small file can make it use any amount.
 */
#pragma once

#include "collector/symbols/layout.h"

struct dwarf_job {
	struct layout layout;
	uint64_t memory_max, table_max;
	bool has_supplement;
};

/*
 * *outcome tells of the table or of why there is none, and is the same whenever the job is run.
 * supplement_fd counts only if the job has one.
 */
struct error *dwarf_process_run(const struct dwarf_job *job, int fd, int supplement_fd,
				GBytes **outcome);

/* Gives the table, an ERROR_INVALID or ERROR_LIMIT, or both where the table lacks something. */
struct error *dwarf_outcome_read(GBytes *outcome, GBytes **table);

/* For main(). In such a process it does the job and exits; in any other it returns. */
void dwarf_process_enter(int argc, char **argv);
