/*
 * Recognises a file's text that its process has copied to other memory at the same address, to get
 * huge pages. The kernel then reports anonymous, memfd or hugetlbfs memory there.
 *
 * No record tells of munmap(), so lying where a file lay is not enough: JIT code may take the
 * address of an unloaded library. The file must be the program, or still be loaded around it.
 */
#pragma once

#include "shared/perf/machine.h"

/* The pipeline's hooks of the same names. */
struct moved_text_hooks {
	void *context;
	void (*identify)(void *context, struct mmap_record *mmap);
	int (*open)(void *context, uint32_t pid, const struct mapping *mapping, int *debug_fd);
};

typedef struct moved_text MovedText;

MovedText *moved_text_new(struct moved_text_hooks hooks);
void moved_text_free(MovedText *moved);

bool mmap_may_hold_moved_text(const struct mmap_record *mmap);

/*
 * The parts of such a mapping that are a file's text, as struct mmap_record of those files. They
 * are valid until the next call. process, which may be NULL, is as it was before the record.
 */
const GArray *moved_text_find(MovedText *moved, const struct process *process,
			      const struct mmap_record *mmap);
