#include "shared/module_id.h"

#include <glib.h>
#include <string.h>
#include <xxhash.h>

struct module_id module_id_make(enum module_kind kind, const void *bytes, unsigned size)
{
	struct module_id id = { 0 };

	if (size == 0 || kind == MODULE_UNIDENTIFIED)
		return id;
	id.kind = kind;
	id.size = MIN(size, MODULE_ID_MAX);
	memcpy(id.bytes, bytes, id.size);
	return id;
}

const char *module_id_hex(const struct module_id *id, char hex[MODULE_HEX_SIZE])
{
	static const char digits[] = "0123456789abcdef";
	char *at = hex;

	for (unsigned i = 0; i < id->size; i++) {
		*at++ = digits[id->bytes[i] >> 4];
		*at++ = digits[id->bytes[i] & 0xf];
	}
	*at = '\0';
	return hex;
}

bool module_id_from_hex(const char *hex, struct module_id *id)
{
	size_t length = strlen(hex);
	uint8_t bytes[MODULE_ID_MAX];

	if (length == 0 || length % 2 || length >= MODULE_HEX_SIZE)
		return false;
	for (size_t i = 0; i < length; i += 2) {
		int high = g_ascii_xdigit_value(hex[i]);
		int low = g_ascii_xdigit_value(hex[i + 1]);
		if (high < 0 || low < 0)
			return false;
		bytes[i / 2] = high << 4 | low;
	}
	*id = module_id_make(MODULE_BUILD_ID, bytes, length / 2);
	return true;
}

unsigned module_id_hash(const void *id)
{
	return XXH3_64bits(id, sizeof(struct module_id));
}

int module_id_equal(const void *a, const void *b)
{
	return memcmp(a, b, sizeof(struct module_id)) == 0;
}
