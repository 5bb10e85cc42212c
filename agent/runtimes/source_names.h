/*
 * Gives each place in a program's source an address that stands for it in a callchain, and sends
 * the collector the names behind those addresses.
 */
#pragma once

#include "agent/delivery/delivery.h"
#include "agent/runtimes/runtime.h"
#include "shared/perf/sideband.h"

typedef struct source_names SourceNames;

SourceNames *source_names_new(Delivery *delivery);
void source_names_free(SourceNames *names);

/*
 * The same for a leaf and for a caller. A function of NULL stands for one without a name. A new
 * function gets that address too while names come faster than they can be sent.
 */
uint64_t source_names_address(SourceNames *names, enum language language,
			      const struct source_frame *place);

bool source_address_is_unnamed(uint64_t address);

/* Changes when the addresses given so far must not go into further samples. */
uint64_t source_names_epoch(const SourceNames *names);

/*
 * Sets the range, module and path of the mapping that holds an address of any epoch. False if no
 * such address was given.
 */
bool source_names_find_module(const SourceNames *names, uint64_t address, struct mmap_record *mmap);

/* Counts a sample by its highest address, so that the names which many samples lack go first. */
void source_names_count_sample(SourceNames *names, uint64_t address);

/* Offers the names that wait. Call it before each chunk is delivered. */
void source_names_send(SourceNames *names, bool last);
