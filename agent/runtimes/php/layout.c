#include "agent/runtimes/php/layout.h"

#include <glib.h>

/* By minor version. PHP keeps its layouts within one, since extensions depend on them. */
static const struct php_layout layouts[] = {
	/* current_frame, opcode_count, opcodes, file, placeholder */
	[0] = { 488, 68, 72, 144, 192 },  [1] = { 488, 68, 72, 144, 184 },
	[2] = { 488, 80, 88, 152, 184 },  [3] = { 488, 76, 80, 144, 184 },
	[4] = { 488, 96, 104, 168, 184 }, [5] = { 512, 96, 104, 168, 184 },
};

const struct php_layout *php_layout_of(const char *version)
{
	/* Layouts still change before the first release candidate. */
	if (!g_regex_match_simple("^8\\.\\d\\.(?!0-dev|0alpha|0beta)\\d", version, 0, 0))
		return NULL;
	size_t minor = version[2] - '0';
	return minor < G_N_ELEMENTS(layouts) ? &layouts[minor] : NULL;
}
