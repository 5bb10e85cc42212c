/* Reads the name, the source file and the lines of a Java method from its VM. */
#pragma once

#include "agent/runtimes/hotspot/layout.h"
#include "shared/cursor.h"

typedef struct java_method JavaMethod;

/* address is that of a Method. NULL if there is none. The caller then checks that it still is. */
JavaMethod *java_method_read(const struct vm_layout *layout, struct memory *memory,
			     uint64_t address);

/* NULL unless the method that the frame was running is still there. */
JavaMethod *java_method_read_interpreted(const struct vm_layout *layout, struct memory *memory,
					 const struct managed_frame *frame, size_t *size);
void java_method_free(JavaMethod *method);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(JavaMethod, java_method_free)

size_t java_method_size(const JavaMethod *method);

/* The place of a bytecode index. A negative one stands for the method's entry. */
struct source_frame java_method_locate(const JavaMethod *method, int32_t index);

/* A number in the encoding of line tables and debug data, which HotSpot calls UNSIGNED5. */
uint32_t cursor_unsigned5(struct cursor *cursor, bool avoids_zero);
