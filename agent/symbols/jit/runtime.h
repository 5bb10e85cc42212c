/* The JIT code of one process between execs: reads its log in step with its samples. */
#pragma once

#include "agent/symbols/jit/generation.h"
#include "agent/symbols/jit/jit_clock.h"

/* What all runtimes of a recording share. */
struct runtime_host {
	void *context;
	struct module_id (*new_module)(void *context);
	void (*send)(void *context, const struct module_id *part, GBytes *file);
	int64_t *reading_left; /* in records; NULL lifts every limit on reading */
};

typedef struct runtime Runtime;

/* pid is for messages. */
Runtime *runtime_new(const struct runtime_host *host, uint32_t pid);

/* Sends what is left, and takes back the names that unread records might have corrected. */
void runtime_free(Runtime *runtime);

/* Takes fd, and reads it in place of any earlier log from the next look on. */
void runtime_use_log(Runtime *runtime, int fd, enum code_format format);

/* NULL until there is one. */
const CodeLog *runtime_log(const Runtime *runtime);

/* Sees how far the log has grown by clock->now. With finished, the process has ended. */
void runtime_look(Runtime *runtime, const struct jit_clock *clock, bool finished);

/* In place of a look that has to wait. */
void runtime_miss_look(Runtime *runtime);

/* Reads what happened up to time. False if the log is ahead of the reading, or unreadable. */
bool runtime_advance(Runtime *runtime, uint64_t time);

/* After runtime_advance(), and before a sample's frames. Returns the generation that they get. */
Generation *runtime_begin_sample(Runtime *runtime, uint64_t time);
struct code_place runtime_place(Runtime *runtime, uint64_t address, uint64_t time);

/*
 * Unlike the others, this may come between the frames of a sample. Names stay back while unread
 * records might correct them. With last, those in doubt are taken back and all others go.
 */
void runtime_send(Runtime *runtime, bool last);

/* Takes back every name, if the log has no times. */
void runtime_disown_untimed(Runtime *runtime);

/* The functions that it holds, and a way to hold fewer. */
size_t runtime_size(const Runtime *runtime);
void runtime_shrink(Runtime *runtime);
