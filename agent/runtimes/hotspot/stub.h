/* Names generated code that is no method, such as the intrinsic that copies arrays. */
#pragma once

#include "agent/runtimes/hotspot/layout.h"

typedef struct stub_blob StubBlob;

/* NULL if the frame's blob has been freed. */
StubBlob *stub_blob_read(const struct vm_layout *layout, struct memory *memory,
			 const struct managed_frame *frame, size_t *size);
void stub_blob_free(StubBlob *blob);

/* The name of the routine at a position, or else that of the whole blob. */
const char *stub_blob_name(const StubBlob *blob, uint32_t position);
