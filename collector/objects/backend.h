/* The functions that a back end provides to objects.c. objects.h describes each. */
#pragma once

#include "collector/objects/objects.h"

/* Names and folders have been checked. */
struct objects_backend {
	void (*free)(Objects *objects);
	struct error *(*put)(Objects *objects, const char *name, const struct span *parts,
			     size_t count);
	struct error *(*put_file)(Objects *objects, const char *name, int fd);
	struct error *(*open)(Objects *objects, const char *name, int *fd);
	struct error *(*remove)(Objects *objects, const char *name);
	struct error *(*list)(Objects *objects, const char *folder, object_visitor *visit,
			      void *context);

	/* These may be NULL. */
	struct error *(*move_file)(Objects *objects, const char *name, int fd);
	struct error *(*open_file)(Objects *objects, const char *name, ObjectFile **file);

	/* Only a remote store has these. */
	void (*evict)(Objects *objects, const char *name);
	struct error *(*check)(Objects *objects);
	void (*get_stats)(Objects *objects, struct objects_stats *stats);
};

/* A back end's own file starts with this. A range is inside the object, and not empty. */
struct object_file {
	uint64_t size;
	struct error *(*read)(ObjectFile *file, uint64_t position, void *out, size_t size);
	void (*close)(ObjectFile *file);
};

/* A back end's own struct starts with this. */
struct objects {
	const struct objects_backend *backend;
};
