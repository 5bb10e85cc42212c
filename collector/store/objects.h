/* Immutable objects under names such as "packs/NAME". Thread-safe. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"

typedef struct objects Objects;

struct error *objects_open_directory(const char *path, Objects **objects);
void objects_free(Objects *objects);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Objects, objects_free)

/* "FOLDER/" and a name that no object has had or will have. The caller frees it. */
char *objects_new_name(const char *folder);

/* All parts or nothing, and durable once it succeeds. */
struct error *objects_put(Objects *objects, const char *name, const struct span *parts,
			  size_t count);

/* The same from a file, from its start to its end. */
struct error *objects_put_file(Objects *objects, const char *name, int fd);

/* A descriptor of a local file with the object's bytes, readable even after a delete. */
struct error *objects_open(Objects *objects, const char *name, int *fd);

/* An object that is gone already is no error. */
struct error *objects_delete(Objects *objects, const char *name);

/* A listing includes half-written files, so that what a crash left can be counted and deleted. */
typedef struct error *object_visitor(void *context, const char *name, uint64_t size,
				     int64_t written_ns);
struct error *objects_list(Objects *objects, const char *folder, object_visitor *visit,
			   void *context);
