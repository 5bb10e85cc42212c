/*
 * Gives each place in a program's source an address that stands for it in a callchain, and sends
 * the collector the names behind those addresses.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/runtimes/runtime.h"

typedef struct source_names SourceNames;

SourceNames *source_names_new(Delivery *delivery);
void source_names_free(SourceNames *names);

/* The same for a leaf and for a caller. A function of NULL stands for one without a name. */
uint64_t source_names_address(SourceNames *names, enum language language,
			      const struct source_frame *place);

/* Changes when the addresses given so far must not go into further samples. */
uint64_t source_names_epoch(const SourceNames *names);

/* Offers the names that wait. Call it before each chunk is delivered. */
void source_names_send(SourceNames *names, bool last);
