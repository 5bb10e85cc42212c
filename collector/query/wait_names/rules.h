/* Declares the tables of names behind frame_traits.h. In a name, * stands for any characters. */
#pragma once

#include "collector/query/wait_names/frame_traits.h"

#define NAMES(...) ((const char *const[]){ __VA_ARGS__, NULL })

/* names may be NULL. */
bool names_match(const char *const *names, const char *text);

/* "queue.py" of "/usr/lib/python3.11/queue.py". NULL for a file outside the standard library. */
const char *python_library_file(const struct frame_text *text);

/* Finer than a reason, since a rule must know what it refines. */
enum wait_kind {
	KIND_UNKNOWN,
	KIND_SIGNAL,
	KIND_STOPPED, /* or frozen, in whatever call it was */
	KIND_FUTEX,   /* it may serve any purpose */
	KIND_LOCK,
	KIND_CONDVAR,   /* the C library's, which a runtime may use for any purpose */
	KIND_CONDITION, /* or a queue, as the program knows it */
	KIND_LATCH,
	KIND_JOIN,
	KIND_CHILD,
	KIND_SLEEP,
	KIND_POLL,
	KIND_SELECT,
	KIND_EVENT_LOOP,
	KIND_RECEIVE,
	KIND_NETWORK,
	KIND_PIPE,
	KIND_DISK,
	KIND_MEMORY,
	KIND_COUNT,
	KIND_SAME = KIND_COUNT, /* a rule leaves the kind as it is */
};

/* The innermost of a stack's strongest kernel functions decides. */
enum strength {
	PREEMPTS, /* if it calls the scheduler itself, the thread could have run on */
	WEAK,
	PLAIN,
	STRONG,
};

struct kernel_rule {
	enum strength strength;
	enum wait_kind kind;
	bool idle;
	const char *const *functions;
};

enum user_rule_flag {
	IDLE = 1 << 0,
	SETTLES = 1 << 1,  /* the callers change nothing more */
	ANYWHERE = 1 << 2, /* also among the callers of the program's own function */
};

struct user_rule {
	uint32_t from; /* has the bit 1 << kind for each kind that the rule refines */
	enum wait_kind to;
	unsigned flags;
	const char *const *functions;
	const char *const *dsos; /* for the frames that no rule names */
	/* Only for the program's own functions, without their files and template arguments. */
	const char *const *own_functions;
	/* Optional: what it makes of other kinds. That wait is not idle. */
	uint32_t else_from;
	enum wait_kind else_to;
};

/* A frame has the first rule that names it. These end with a zeroed rule. */
extern const struct kernel_rule kernel_rules[];
extern const struct user_rule user_rules[];

/* name is the function's as the rules spell it, or NULL. */
enum frame_rank rank_of_kernel_frame(const char *name);
enum frame_rank rank_of_user_frame(const struct frame_text *text, const char *name);
