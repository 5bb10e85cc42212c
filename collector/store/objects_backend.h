/* What a place must provide to hold objects. Only objects.c and the back ends include this. */
#pragma once

#include "collector/store/objects.h"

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
};

/* A back end's own struct starts with this. */
struct objects {
	const struct objects_backend *backend;
};
