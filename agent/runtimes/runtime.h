/*
 * The interface of a language runtime. Each has a folder here with a BPF program, which lists the
 * managed frames of a sample, and the code that names those frames later. One thread makes all
 * calls. docs/internals/runtimes.md describes the whole.
 */
#pragma once

#include <gelf.h>

#include "agent/bpf/managed_frame.h"
#include "agent/runtimes/memory.h"
#include "shared/bytes.h"
#include "shared/language.h"

enum {
	INLINED_FRAMES_MAX = 64,
	RUNTIME_VERSION_SIZE = 48,
};

/* A file that defines a runtime's marker. It is untrusted, and borrowed for the call. */
struct runtime_file {
	Elf *elf;
	int fd;
	const char *path;
};

enum runtime_state {
	RUNTIME_STARTING, /* the process has not got far enough: ask again */
	RUNTIME_CHANGING, /* the config is usable, and may change: ask again now and then */
	RUNTIME_SETTLED,
	RUNTIME_UNSUPPORTED, /* its memory shows that the layouts do not fit */
};

struct native_frame {
	uint64_t pc; /* a return address, except in the first frame */
	uint64_t sp;
};

/* The frames of one sample, each kind from the innermost on. */
struct sampled_frames {
	const struct native_frame *native;
	size_t native_count;
	bool native_whole;
	struct managed_frame *managed;
	size_t managed_count;
};

/* A place in a program's source. Its texts may hold any bytes. */
struct source_frame {
	const char *function;
	const char *file;          /* or NULL */
	uint32_t first_line, line; /* of the function, and of the place; 0 if unknown */
};

/* A BPF program as the agent's own code, which agent/walk/outside.h runs. */
typedef int outside_program(void *context);

struct runtime {
	const char *name; /* as `stats` shows it, such as "CPython" */
	enum language language;
	const char *marker;  /* a dynamic symbol that only this runtime's file defines */
	struct span program; /* its BPF object */
	outside_program *walk_outside;
	bool unwinds;            /* the program steps over frames on the native stack */
	bool generates_all_code; /* no managed frame ever runs in the runtime's own file */

	/*
	 * Learns what all processes of this file have in common, and frees it. NULL if the version
	 * is unknown. Either way it writes the version, as far as it can tell.
	 */
	void *(*inspect)(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE]);
	void (*free_build)(void *build);

	/*
	 * Makes an instance for a process that has the file's addresses plus bias, and frees it.
	 * Forked children share it, so it keeps nothing that can differ between them.
	 */
	void *(*attach)(const void *build, uint64_t bias);
	void (*free_instance)(void *instance);

	/* Fills the config of the BPF program, which has RUNTIME_CONFIG_SIZE zeroed bytes. */
	enum runtime_state (*configure)(void *instance, struct memory *memory, void *config);

	/*
	 * Optional. Sets the anchors that the BPF program could not know. It may also change flags,
	 * and drop frames. Anchors must not fall from one frame to the next.
	 */
	void (*anchor)(const void *instance, struct sampled_frames *frames);

	/*
	 * Reads what names the frame's code, and frees it. The result is cached by the frame's
	 * code, check and detail, and *size is the memory that it takes. NULL if the memory no
	 * longer holds that code: no name is better than a wrong one.
	 */
	void *(*read_code)(void *instance, struct memory *memory, const struct managed_frame *frame,
			   size_t *size);
	void (*free_code)(void *code);

	/*
	 * Lists the places that the frame stands for, the innermost inlined one first, and returns
	 * their number. 0 hides the frame, and -1 says that it cannot be named. The texts are
	 * copied before the next call. The result is cached by code, position and own flags.
	 */
	int (*locate)(void *instance, struct memory *memory, void *code,
		      const struct managed_frame *frame,
		      struct source_frame places[INLINED_FRAMES_MAX]);
};

/* Ends with NULL. */
extern const struct runtime *const runtimes[];
