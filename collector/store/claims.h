/*
 * Keeps track of the objects that background jobs are about to replace or roll up. A claim only
 * saves work: if two jobs take the same object after all, the second commit finds it changed.
 * store.h has the functions for jobs outside this folder. Thread-safe.
 */
#pragma once

#include "collector/catalog/objects.h"
#include "collector/store/store.h"

typedef struct claim_table ClaimTable;

/* lease is NULL unless the catalog is shared. */
ClaimTable *claim_table_new(Catalog *catalog, Lease *lease);
void claim_table_free(ClaimTable *table);

/* A turn to claim objects: no other job of any collector takes one until it is cleared. */
typedef struct claim_turn {
	ClaimTable *table;
	Transaction *transaction; /* in which to list candidates */
} ClaimTurn;

struct error *claim_turn_begin(ClaimTable *table, ClaimTurn *turn);
void claim_turn_clear(ClaimTurn *turn);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ClaimTurn, claim_turn_clear)

/* How many objects the jobs of this collector have, and whether this is one of them. */
unsigned claim_turn_count(const ClaimTurn *turn);
bool claim_turn_has(const ClaimTurn *turn, const struct stored_object *object);

/* Removes those from objects. The catalog's lists of candidates leave out other collectors'. */
void claim_turn_skip_claimed(const ClaimTurn *turn, GArray *objects);

/* Whether any job has an object that arrived up to until_ns. */
struct error *claim_turn_find_busy(const ClaimTurn *turn, int64_t until_ns, bool *busy);

/* Claims unclaimed objects, and ends the transaction. *claim stays NULL if the array is empty. */
struct error *claim_turn_commit(ClaimTurn *turn, const GArray *objects, Claim **claim);

/*
 * As claim_free(), but other collectors learn of it only from the next turn, which saves a commit.
 */
void claim_free_before_turn(Claim *claim);

/* Tells other collectors of the claims that have ended, if that has not been done yet. */
struct error *claim_table_flush(ClaimTable *table);
