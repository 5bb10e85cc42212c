#include "shared/chunk/fingerprint.h"

#include "shared/lower_bound.h"

#define HEX_DIGITS "0123456789abcdef"

enum {
	HASH_DIGITS = 8
};

Fingerprint *fingerprint_new(void)
{
	Fingerprint *fingerprint = g_new0(Fingerprint, 1);

	fingerprint->tips = g_array_new(false, false, sizeof(uint32_t));
	fingerprint->checkpoints = g_array_new(false, false, sizeof(uint32_t));
	return fingerprint;
}

Fingerprint *fingerprint_copy(const Fingerprint *fingerprint)
{
	Fingerprint *copy = g_memdup2(fingerprint, sizeof(*fingerprint));

	copy->tips = g_array_copy(fingerprint->tips);
	copy->checkpoints = g_array_copy(fingerprint->checkpoints);
	return copy;
}

void fingerprint_free(Fingerprint *fingerprint)
{
	if (!fingerprint)
		return;
	g_array_unref(fingerprint->tips);
	g_array_unref(fingerprint->checkpoints);
	g_free(fingerprint);
}

static json_t *pack_hashes(const GArray *hashes)
{
	g_autoptr(GString) text = g_string_new(NULL);

	for (unsigned i = 0; i < hashes->len; i++)
		g_string_append_printf(text, "%08x", g_array_index(hashes, uint32_t, i));
	return json_string(text->str);
}

json_t *fingerprint_to_json(const Fingerprint *fingerprint, bool with_checkpoints)
{
	return json_pack("{ss sb sI sI sI so so*}", "recording", fingerprint->recording,
			 "open_ended", fingerprint->open_ended, "records",
			 (json_int_t)fingerprint->records, "bytes", (json_int_t)fingerprint->bytes,
			 "digest", (json_int_t)fingerprint->digest, "tips",
			 pack_hashes(fingerprint->tips), "checkpoints",
			 with_checkpoints ? pack_hashes(fingerprint->checkpoints) : NULL);
}

static int compare_hashes(const void *first, const void *second)
{
	uint32_t a = *(const uint32_t *)first;
	uint32_t b = *(const uint32_t *)second;

	return (a > b) - (a < b);
}

static struct error *unpack_hashes(const char *key, const char *text, size_t most, GArray *hashes)
{
	size_t size = strlen(text);

	if (size % HASH_DIGITS || text[strspn(text, HEX_DIGITS)])
		return error_new(ERROR_INVALID, "its %s are not hashes of %d hex digits", key,
				 HASH_DIGITS);
	if (size / HASH_DIGITS > most)
		return error_new(ERROR_LIMIT, "it has more than %zu %s", most, key);
	g_array_set_size(hashes, size / HASH_DIGITS);
	for (unsigned i = 0; i < hashes->len; i++) {
		uint32_t hash = 0;

		for (unsigned digit = 0; digit < HASH_DIGITS; digit++)
			hash = hash << 4 | (uint32_t)g_ascii_xdigit_value(*text++);
		g_array_index(hashes, uint32_t, i) = hash;
	}
	g_array_sort(hashes, compare_hashes);
	return NULL;
}

struct error *fingerprint_from_json(json_t *object, Fingerprint **fingerprint)
{
	g_autoptr(Fingerprint) parsed = fingerprint_new();
	const char *recording = "", *tips = "", *checkpoints = "";
	json_int_t records = 0, bytes = 0, digest = 0;
	int open_ended = 0;
	json_error_t json_error;

	if (json_unpack_ex(object, &json_error, 0, "{ss sb sI sI sI ss s?s}", "recording",
			   &recording, "open_ended", &open_ended, "records", &records, "bytes",
			   &bytes, "digest", &digest, "tips", &tips, "checkpoints", &checkpoints))
		return error_new(ERROR_INVALID, "%s", json_error.text);
	if (strlen(recording) != FINGERPRINT_ID_SIZE || recording[strspn(recording, HEX_DIGITS)])
		return error_new(ERROR_INVALID, "its recording is not %d lower-case hex digits",
				 FINGERPRINT_ID_SIZE);
	if (!*tips)
		return error_new(ERROR_INVALID, "it has no tips");
	g_strlcpy(parsed->recording, recording, sizeof(parsed->recording));
	parsed->open_ended = open_ended;
	parsed->records = records;
	parsed->bytes = bytes;
	parsed->digest = digest;
	TRY(unpack_hashes("tips", tips, FINGERPRINT_FILES_MAX, parsed->tips));
	TRY(unpack_hashes("checkpoints", checkpoints, FINGERPRINT_CHECKPOINTS_MAX,
			  parsed->checkpoints));
	*fingerprint = g_steal_pointer(&parsed);
	return NULL;
}

bool fingerprint_may_begin(const Fingerprint *part, const Fingerprint *whole)
{
	if (!part->open_ended || !g_str_equal(part->recording, whole->recording))
		return false;
	if (part->records != whole->records)
		return part->records < whole->records;
	/* Event names and build-ids come after the records. */
	return part->digest == whole->digest && (!whole->open_ended || part->bytes <= whole->bytes);
}

static bool hash_is_below(const void *hash, const void *wanted)
{
	return compare_hashes(hash, wanted) < 0;
}

static bool has_checkpoint(const Fingerprint *fingerprint, uint32_t hash)
{
	const GArray *sorted = fingerprint->checkpoints;
	unsigned index = lower_bound(sorted, sizeof(hash), &hash, hash_is_below);

	return index < sorted->len && g_array_index(sorted, uint32_t, index) == hash;
}

bool fingerprint_begins(const Fingerprint *part, const Fingerprint *whole)
{
	if (!fingerprint_may_begin(part, whole))
		return false;
	for (unsigned i = 0; i < part->tips->len; i++)
		if (!has_checkpoint(whole, g_array_index(part->tips, uint32_t, i)))
			return false;
	return true;
}
