/* Lists the runtimes. A process that holds several gets the frames of the first. */
#include "agent/runtimes/runtime.h"

/* HotSpot */

/* V8 */

/* CPython */
extern const struct runtime cpython_runtime;

/* Ruby */

/* PHP */

const struct runtime *const runtimes[] = {
	/* HotSpot */

	/* V8 */

	/* CPython */
	&cpython_runtime,

	/* Ruby */

	/* PHP */

	NULL,
};
