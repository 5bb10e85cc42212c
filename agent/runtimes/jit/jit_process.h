/*
 * Follows the JIT code of one process between execs, by reading its perf map or jitdump in step
 * with its samples.
 */
#pragma once

#include "agent/runtimes/jit/generation.h"
#include "agent/runtimes/jit/jit_clock.h"

/* What all JIT processes of a recording share. */
struct jit_process_hooks {
	void *context;
	struct module_id (*new_module)(void *context);
	void (*send)(void *context, const struct module_id *part, GBytes *file);
	int64_t *read_tokens; /* in records; NULL lifts every limit on reading */
};

typedef struct jit_process JitProcess;

/* pid is for messages. */
JitProcess *jit_process_new(const struct jit_process_hooks *hooks, uint32_t pid);

/* Sends what is left, and takes back the names that unread records might have corrected. */
void jit_process_free(JitProcess *process);

/* Takes fd, and reads it in place of any earlier log from the next poll on. */
void jit_process_use_log(JitProcess *process, int fd, enum code_format format);

/* NULL until there is one. */
const CodeLog *jit_process_log(const JitProcess *process);

/* Sees how far the log has grown by clock->now. With finished, the process has ended. */
void jit_process_poll(JitProcess *process, const struct jit_clock *clock, bool finished);

/* Records that a poll had to be put off. */
void jit_process_skip_poll(JitProcess *process);

/* Reads what happened up to time. False if the log is ahead of the reading, or unreadable. */
bool jit_process_advance(JitProcess *process, uint64_t time);

/*
 * After jit_process_advance(), and before a sample's frames. Returns the generation that they get.
 */
Generation *jit_process_begin_sample(JitProcess *process, uint64_t time);
struct code_mapping jit_process_map_frame(JitProcess *process, uint64_t address, uint64_t time);

/*
 * Unlike the others, this may come between the frames of a sample. Names stay back while unread
 * records might correct them. With last, those in doubt are taken back and all others go.
 */
void jit_process_send(JitProcess *process, bool last);

/* Takes back every name, if the log has no times. */
void jit_process_withdraw_untimed(JitProcess *process);

/* The functions that it holds, and a way to hold fewer. */
size_t jit_process_size(const JitProcess *process);
void jit_process_shrink(JitProcess *process);
