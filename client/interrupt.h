/* Defers SIGINT, SIGTERM and SIGHUP, so that the client can clean up before they end it. */
#pragma once

#include <stdbool.h>

/* From now on they only interrupt system calls, and make interrupted() true. */
void interrupt_defer(void);
bool interrupted(void);

/* Dies of the signal, if one came, so that a calling script stops too. */
void interrupt_deliver(void);
