/*
 * Finds who ended the waits that are stored in pieces. Only a wait's last piece says so, and the
 * key waker is that of the whole wait.
 */
#pragma once

#include "collector/query/exec/filter.h"

void wakers_free(Wakers *wakers);

/* Reads the plan's time, and WAIT_FOLLOW_NS after it. Does nothing if the filter has no need. */
struct error *wakers_find(const struct query_plan *plan, const struct filter *filter,
			  Wakers **wakers);

/* WAKER_NAME_SIZE bytes, or NULL if nobody is known. */
const char *wakers_lookup(const Wakers *wakers, const struct wait_id *id);
