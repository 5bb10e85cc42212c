/*
 * The names of a JIT module come in parts, as its functions are sampled. Each part is a symbol file
 * of its own, whose id is the module's and then the part's number. So nothing stored ever changes,
 * and the parts may arrive in any order. Where two give different names, neither counts.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/module_id.h"

/* Takes back a name, by contradicting it. It names nothing itself. */
#define JIT_WITHDRAWN_NAME "[withdrawn]"

/* number counts from 1. */
static inline struct module_id jit_part_id(const struct module_id *module, uint32_t number)
{
	struct module_id part = *module;
	store_u32(part.bytes + MODULE_HASH_SIZE, GUINT32_TO_BE(number));
	part.size = MODULE_HASH_SIZE + sizeof(number);
	return part;
}
