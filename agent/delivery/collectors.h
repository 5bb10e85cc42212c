/*
 * Holds the addresses of the collectors, the token, and the pauses that they have asked for. All
 * calls are thread-safe.
 */
#pragma once

#include <stdatomic.h>

#include "agent/delivery/delivery.h"
#include "shared/endpoint.h"

struct collector_address {
	struct endpoint endpoint;
	_Atomic uint64_t quiet_until; /* on host_clock_now(), as its Retry-After asked */
	atomic_bool catching_up;      /* its latest Retry-After came with a 429 */
};

typedef struct collectors {
	struct collector_address *addresses;
	unsigned count;
	char *ca_file, *token_file;
	GMutex token_lock;
	char *token;
} Collectors;

/* *collectors is NULL if the options name none. */
struct error *collectors_new(const struct delivery_options *options, Collectors **collectors);
void collectors_free(Collectors *collectors);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Collectors, collectors_free)

/* The whole header line, or NULL without a token. The caller frees it. */
char *collectors_authorization(Collectors *collectors);

/* Reads the token file again after a refusal, since it may hold a new token. */
void collectors_reload_token(Collectors *collectors);

/* The time from which one of them takes requests again. */
uint64_t collectors_quiet_until(const Collectors *collectors);

/* Whether one of them has asked for a pause only because it has too much to do. */
bool collectors_are_catching_up(const Collectors *collectors);
