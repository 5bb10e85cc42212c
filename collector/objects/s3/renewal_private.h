/* Holds an issuer's keys, and renews them on a thread of its own. Thread-safe. */
#pragma once

#include "collector/objects/s3/credentials_private.h"
#include "collector/objects/s3/issuer_private.h"

typedef struct renewal Renewal;

/*
 * Borrows issuer, and asks it once before it returns. Fails if that is refused; an issuer that is
 * away is only asked again later.
 */
struct error *renewal_start(const Issuer *issuer, int64_t timeout_us, Renewal **renewal);
void renewal_free(Renewal *renewal);

/* These three do as their s3_credentials_ namesakes. */
struct error *renewal_get_keys(Renewal *renewal, struct s3_keys *keys);
char *renewal_reject_keys(Renewal *renewal, const struct s3_keys *keys);
void renewal_get_stats(Renewal *renewal, struct objects_stats *stats);
