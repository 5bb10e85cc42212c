/* The catalog's rows of packs, segments and their runs. */
#pragma once

#include "collector/store/catalog.h"
#include "collector/store/objects.h"

/* Stored: never renumber. */
enum object_level {
	LEVEL_PACK = 0,
	LEVEL_SEGMENT = 1,
	LEVEL_FULL_SEGMENT = 2, /* its dictionary can take no other */
};

struct stored_object {
	int64_t id;
	char *name;
	enum object_level level;
	uint64_t size, samples;
	int64_t first_arrival, last_arrival;
};

struct stored_run {
	int64_t stream;
	char *kind; /* its stream's labels and events, as one text; NULL in a new run */
	uint64_t first_sequence, last_sequence;
	uint64_t position, size;
	int64_t start_ns, end_ns;
	GByteArray *digests;
	unsigned source; /* the caller's own */
};

/* What a statement given to inventory_objects() starts with. */
#define SELECT_OBJECTS                                                                             \
	"SELECT id, name, level, size, samples, first_arrival, last_arrival FROM objects "

/* Every object that the catalog refers to. */
#define SELECT_NAMES_IN_USE "SELECT name FROM objects UNION ALL SELECT object FROM symbol_files"

/* Where objects are stored. It ends with NULL. */
extern const char *const inventory_folders[];

/* Visits every object that is stored, whether the catalog refers to it or not. */
struct error *inventory_list_stored(Objects *objects, object_visitor *visit, void *context);

/*
 * In the transaction that first refers to an object. It makes that fail, at its commit at the
 * latest, if the writer has taken so long that a sweep has given the object up.
 */
struct error *inventory_admit(Transaction *transaction, const char *name);

/* Arrays that free what their rows hold. */
GArray *stored_objects_new(void);
GArray *stored_runs_new(void);

static inline struct stored_object *stored_object_at(const GArray *objects, unsigned index)
{
	return &g_array_index(objects, struct stored_object, index);
}

/* Both append. */
struct error *inventory_objects(Transaction *transaction, const char *sql,
				struct sql_arguments arguments, GArray *objects);
struct error *inventory_runs(Transaction *transaction, int64_t object, unsigned source,
			     GArray *runs);

/* Adds the object, whose id it sets, with its runs. */
struct error *inventory_add(Transaction *transaction, struct stored_object *object,
			    const GArray *runs);

/* With its runs and its uses of modules. ERROR_CONFLICT if it is gone already. */
struct error *inventory_remove(Transaction *transaction, const struct stored_object *object);

/* As objects_open_file(), but a listed object that is missing is ERROR_DAMAGED. */
struct error *stored_object_open(Objects *objects, const char *name, ObjectFile **file);

/* Reads a chunk's file from a pack into out, and checks it. */
struct error *pack_read_chunk(Objects *objects, const char *name, uint64_t position, uint64_t size,
			      uint64_t digest, GByteArray *out);

/* The digest of a run's first chunk. */
uint64_t first_digest(struct span digests);
