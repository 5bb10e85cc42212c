/*
 * A way for code that cannot return an error, such as a filter deep in a query, to fail a request.
 * The server sends the error in place of whatever the handler replies. Thread-safe.
 */
#pragma once

#include <stdbool.h>

#include "shared/error.h"

typedef struct veto Veto;

Veto *veto_new(void);
Veto *veto_ref(Veto *veto);
void veto_unref(Veto *veto);

/* Takes err. The first error stands, and NULL does nothing. */
void veto_cast(Veto *veto, struct error *err);
bool veto_stands(Veto *veto);

/* A copy of the error that stands, or NULL. */
struct error *veto_check(Veto *veto);
