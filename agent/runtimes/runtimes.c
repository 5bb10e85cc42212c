/* Lists the runtimes. A process that holds several gets the frames of the first. */
#include "agent/runtimes/runtime.h"

/* HotSpot */
extern const struct runtime hotspot_runtime;

/* V8 */
extern const struct runtime v8_runtime;

/* CPython */
extern const struct runtime cpython_runtime;

/* Ruby */
extern const struct runtime ruby_runtime;

/* PHP */
extern const struct runtime php_runtime;

const struct runtime *const runtimes[] = {
	/* HotSpot */
	&hotspot_runtime,

	/* V8 */
	&v8_runtime,

	/* CPython */
	&cpython_runtime,

	/* Ruby */
	&ruby_runtime,

	/* PHP */
	&php_runtime,

	NULL,
};
