/*
 * Reads and writes the tables by which collectors coordinate, which only a shared catalog has:
 * their leases, retired objects, claims on objects, and the start times of periodic jobs (the
 * table chores).
 *
 * The epoch counts the commits that took objects out of the catalog. Each lease states the oldest
 * epoch that its process may still be reading.
 */
#pragma once

#include "collector/catalog/objects.h"

struct error *catalog_get_epoch(Transaction *transaction, int64_t *epoch);

/* Adds the lease if it is not there. */
struct error *catalog_renew_lease(Transaction *transaction, int64_t lease, int64_t now_ns,
				  int64_t epoch);
struct error *catalog_delete_lease(Transaction *transaction, int64_t lease);
struct error *catalog_expire_leases(Transaction *transaction, int64_t renewed_before_ns);
struct error *catalog_has_live_lease(Transaction *transaction, int64_t renewed_since_ns,
				     bool *found);
/* Whether any process may still be reading an object that was retired up to epoch. */
struct error *catalog_has_lease_before_epoch(Transaction *transaction, int64_t epoch, bool *found);

/* Starts a new epoch, in which these objects are retired. The lease's owner is to delete them. */
struct error *catalog_retire_objects(Transaction *transaction, int64_t lease,
				     const GArray *objects);

/* The retired objects that nobody reads any more: this lease's, and those of ended leases. */
struct error *catalog_list_deletable_objects(Transaction *transaction, int64_t lease,
					     unsigned limit, GPtrArray *names);
struct error *catalog_forget_retired_objects(Transaction *transaction, const GPtrArray *names);

/* Starts the job, unless any collector has done so within interval_ns. */
struct error *catalog_start_periodic_job(Transaction *transaction, const char *job, int64_t now_ns,
					 int64_t interval_ns, bool *started);

/*
 * Drops the claims of leases not renewed since renewed_since_ns. No other collector can claim
 * objects until the transaction ends.
 */
struct error *catalog_lock_claims(Transaction *transaction, int64_t now_ns,
				  int64_t renewed_since_ns);

/* Drops this lease's claims on the objects with these ids (int64_t). */
struct error *catalog_release_claims(Transaction *transaction, int64_t lease, const GArray *ids);

/* Whether any lease has claimed one of these objects, or one that arrived up to until_ns. */
struct error *catalog_has_claim_on(Transaction *transaction, const GArray *objects, bool *found);
struct error *catalog_has_claim_until(Transaction *transaction, int64_t until_ns, bool *found);

/* Claims unclaimed objects, after catalog_lock_claims(). */
struct error *catalog_claim_objects(Transaction *transaction, int64_t lease, const GArray *objects);
