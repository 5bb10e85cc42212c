/*
 * The object store holds immutable objects under names such as "packs/NAME", in a local directory
 * or in S3. Thread-safe.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

/* In a data directory. */
#define OBJECTS_FOLDER "objects"

enum {
	OBJECT_MOVE_STEP = 64 << 10
};

typedef struct objects Objects;

struct error *objects_open_directory(const char *path, Objects **objects);
void objects_free(Objects *objects);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Objects, objects_free)

/* "FOLDER/" and a name that no object has had or will have. The caller frees it. */
char *objects_new_name(const char *folder);

/* Writes the parts as one object, atomically. It is durable once this succeeds. */
struct error *objects_put(Objects *objects, const char *name, const struct span *parts,
			  size_t count);

/* The same from a file, from its start to its end. */
struct error *objects_put_file(Objects *objects, const char *name, int fd);

/* The same, but it may empty the file as it goes, to need only OBJECT_MOVE_STEP bytes more room. */
struct error *objects_move_file(Objects *objects, const char *name, int fd);

bool objects_are_remote(const Objects *objects);

/* A descriptor of a local file with the object's bytes, readable even after a delete. */
struct error *objects_open(Objects *objects, const char *name, int *fd);

/*
 * An object of which only parts are wanted. A remote store fetches them as they are read, so the
 * object must not be deleted meanwhile. Threads may share one.
 */
typedef struct object_file ObjectFile;

struct error *objects_open_file(Objects *objects, const char *name, ObjectFile **file);
/* Takes fd. */
struct error *object_file_from_fd(int fd, ObjectFile **file);
void object_file_close(ObjectFile *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ObjectFile, object_file_close)

uint64_t object_file_size(const ObjectFile *file);
/* A range past the end is ERROR_INVALID. */
struct error *object_file_read(ObjectFile *file, uint64_t position, void *out, size_t size);

/* Drops the cached copy, so that the next reader fetches the object. False for a directory. */
bool objects_evict(Objects *objects, const char *name);

/* An object that is gone already is no error. */
struct error *objects_delete(Objects *objects, const char *name);

/* A listing includes half-written files, so that what a crash left can be counted and deleted. */
typedef struct error *object_visitor(void *context, const char *name, uint64_t size,
				     int64_t written_ns);
struct error *objects_list(Objects *objects, const char *folder, object_visitor *visit,
			   void *context);

/* The folders of packs, segments, rollup files and symbol files. The list ends with NULL. */
extern const char *const objects_data_folders[];

/* Visits every object in them, whether the catalog refers to it or not. */
struct error *objects_list_data(Objects *objects, object_visitor *visit, void *context);

/* ERROR_UNAVAILABLE while a remote store is down. */
struct error *objects_check(Objects *objects);

enum object_request {
	OBJECT_GET,
	OBJECT_PUT,
	OBJECT_DELETE,
	OBJECT_LIST,
	OBJECT_REQUEST_KINDS,
};

/* The traffic with a remote store since it was opened. */
struct objects_stats {
	uint64_t requests[OBJECT_REQUEST_KINDS]; /* each attempt is one */
	uint64_t failures;                       /* of attempts */
	uint64_t sent_bytes, received_bytes;     /* of objects */
	uint64_t cache_hits, cache_misses;       /* of reads */
	uint64_t cache_bytes;
	uint64_t renewal_failures; /* of attempts to get keys */
	int64_t keys_left_us;      /* if keys_expire */
	bool keys_expire;
	bool down;
};

/* Returns false for a directory, which keeps none. */
bool objects_get_stats(Objects *objects, struct objects_stats *stats);
