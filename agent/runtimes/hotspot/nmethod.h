/* Reads the debug data of compiled code, which tells the methods and bytecodes behind each call. */
#pragma once

#include "agent/runtimes/hotspot/method.h"

typedef struct nmethod Nmethod;

/*
 * NULL if the frame's code has been freed. It reads what every position needs, since a sample at a
 * new one does not wake the agent, and the code may be gone when its turn comes.
 */
Nmethod *nmethod_read(const struct vm_layout *layout, struct memory *memory,
		      const struct managed_frame *frame, size_t *size);
void nmethod_free(Nmethod *nmethod);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Nmethod, nmethod_free)

/* As a runtime's locate(). */
int nmethod_locate(const Nmethod *nmethod, const struct managed_frame *frame,
		   struct source_frame places[INLINED_FRAMES_MAX]);
