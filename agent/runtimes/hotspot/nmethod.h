/* Reads the debug data of compiled code, which tells the methods and bytecodes behind each call. */
#pragma once

#include "agent/runtimes/hotspot/method.h"

typedef struct nmethod Nmethod;

/* NULL if the frame's code has been freed. */
Nmethod *nmethod_read(const struct vm_layout *layout, struct memory *memory,
		      const struct managed_frame *frame, size_t *size);
void nmethod_free(Nmethod *nmethod);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Nmethod, nmethod_free)

/* As a runtime's locate(). It reads the names of inlined methods when they are first needed. */
int nmethod_locate(Nmethod *nmethod, const struct vm_layout *layout, struct memory *memory,
		   const struct managed_frame *frame,
		   struct source_frame places[INLINED_FRAMES_MAX]);
