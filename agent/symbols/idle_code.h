/*
 * Classifies the running kernel's addresses as idle loop, interrupt entry or other code. See
 * shared/perf/idle.h.
 */
#pragma once

#include <stdint.h>

#include "shared/error.h"
#include "shared/perf/idle.h"

typedef struct idle_code IdleCode;

/*
 * Reads a kallsyms file, and that of the running kernel only once. Fails if it hides its addresses,
 * or lists no idle loop. Only one thread may call it.
 */
struct error *idle_code_read(const char *kallsyms, IdleCode **code);
void idle_code_free(IdleCode *code);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(IdleCode, idle_code_free)

unsigned idle_code_hint(const IdleCode *code, uint64_t address);
