/*
 * Puts back the return addresses that return probes have replaced, in the stacks that no BPF
 * program walks: copies, and the kernel's chains of frame pointers. For these, the probes write a
 * note to the rings at each call and each return.
 */
#pragma once

#include "agent/capture/counters.h"
#include "shared/perf/machine.h"

typedef struct return_addresses ReturnAddresses;

struct error *return_addresses_new(ReturnAddresses **addresses);
void return_addresses_free(ReturnAddresses *addresses);

/* The map of the events that take the notes, by CPU. */
int return_addresses_notes_fd(const ReturnAddresses *addresses);

/* Has the notes written to the counters' rings, if their events need that, and else nowhere. */
struct error *return_addresses_connect(ReturnAddresses *addresses, const Counters *counters);

/*
 * Call it for each live record, in time order. It is true for a note, which goes no further. A
 * sample is changed in place.
 */
bool return_addresses_take(ReturnAddresses *addresses, const EventTable *events, Machine *machine,
			   const struct record *record);
