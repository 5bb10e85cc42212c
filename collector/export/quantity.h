/* What an event's periods count, for formats that have units. */
#pragma once

#include <stdbool.h>

enum quantity {
	QUANTITY_EVENTS,
	QUANTITY_CYCLES,
	QUANTITY_CPU_NS,
	QUANTITY_WAITING_NS,
};

/* event may have modifiers, and may be NULL. */
enum quantity quantity_of_event(const char *event);

static inline bool quantity_is_time(enum quantity quantity)
{
	return quantity == QUANTITY_CPU_NS || quantity == QUANTITY_WAITING_NS;
}
