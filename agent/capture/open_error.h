/* Says why the kernel refused a counter, and what to do about it. */
#pragma once

#include "agent/capture/counter_group.h"

struct error *open_error(int errnum, const struct event_spec *spec, bool group_member,
			 const struct site *site) __attribute__((returns_nonnull));
