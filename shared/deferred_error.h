/*
 * A deferred error lets code that cannot return an error, such as a filter deep in a query, fail
 * the whole operation. Its owner checks it afterwards. It is thread-safe.
 */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

typedef struct deferred_error DeferredError;

DeferredError *deferred_error_new(void);
DeferredError *deferred_error_ref(DeferredError *deferred_error);
void deferred_error_unref(DeferredError *deferred_error);

/* Takes err. The first error stands, and NULL does nothing. */
void deferred_error_set(DeferredError *deferred_error, struct error *err);
bool deferred_error_is_set(DeferredError *deferred_error);

/* A copy of the error that stands, or NULL. */
struct error *deferred_error_check(DeferredError *deferred_error);
