/*
 * An attachment is the runtime of one process and of the children that it has forked. All reads of
 * their memory go through it, within a share of the agent's time.
 */
#pragma once

#include "agent/runtimes/builds.h"
#include "agent/runtimes/memory_reader.h"
#include "shared/token_bucket.h"

/* What all attachments share. */
struct reading {
	MemoryReader *reader;
	struct token_bucket time_ns;
	uint64_t instances;
};

struct reading reading_start(void);

/* Counted by reference. */
typedef struct attachment {
	struct reading *reading;
	Build *build;
	void *instance;
	uint64_t serial; /* of the instance, which is replaced if a job on it was abandoned */
	uint64_t bias;

	/* The mapping of the runtime's code. */
	struct module_id module;
	uint64_t code_address, code_offset;

	enum runtime_state state;
	uint64_t config[RUNTIME_CONFIG_SIZE / sizeof(uint64_t)];
	uint64_t attached_at, configure_at; /* the second is UINT64_MAX once nothing can change */
	bool has_answered;
	struct token_bucket time_ns;
} Attachment;

/* The build's version must be known. */
Attachment *attachment_new(struct reading *reading, Build *build, const struct mapping *code);
Attachment *attachment_ref(Attachment *attachment);
void attachment_unref(Attachment *attachment);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Attachment, attachment_unref)

/* Whether the process has the runtime's code at the same place. */
bool attachment_fits(const Attachment *attachment, const struct process *process);

/* Whether the runtime's BPF program can run with the config. */
static inline bool attachment_is_ready(const Attachment *attachment)
{
	return attachment->state == RUNTIME_CHANGING || attachment->state == RUNTIME_SETTLED;
}

/* Asks the runtime for its config, and sets configure_at. */
void attachment_configure(Attachment *attachment, uint32_t pid);

/* False if the job did not run, or not to its end. */
bool attachment_run(Attachment *attachment, uint32_t pid, memory_job *job, void *context);
