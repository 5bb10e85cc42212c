#include "agent/runtimes/v8/scripts.h"

#include <xxhash.h>

#include "agent/runtimes/v8/script_list.h"
#include "shared/lower_bound.h"

enum {
	SCRIPT_LINE_OFFSET = 24,
	SAMPLED_BYTES = 256,
	SOURCE_PIECE = 64 << 10, /* characters */
	SOURCE_LENGTH_MAX = 128 << 20,
	LINES_MAX = 1 << 20,
	SCRIPTS_SIZE_KEPT = 8 << 20,
	SCRIPTS_SIZE_MAX = 2 * SCRIPTS_SIZE_KEPT,
};

struct v8_script {
	uint64_t key;
	V8Scripts *owner;
	char *file;
	int32_t line_offset;
	uint32_t list_hint;
	struct v8_characters source;
	uint32_t scanned; /* characters */
	bool is_stuck;    /* the rest is not tried until the script is found again */
	GArray *line_ends;
};

struct v8_scripts {
	GHashTable *by_key;
	size_t size;
	uint32_t list_hint;
};

static void free_script(void *pointer)
{
	V8Script *script = pointer;
	g_array_unref(script->line_ends);
	g_free(script->file);
	g_free(script);
}

V8Scripts *v8_scripts_new(void)
{
	V8Scripts *scripts = g_new0(V8Scripts, 1);
	scripts->by_key = g_hash_table_new_full(g_int64_hash, g_int64_equal, NULL, free_script);
	return scripts;
}

void v8_scripts_free(V8Scripts *scripts)
{
	g_hash_table_unref(scripts->by_key);
	g_free(scripts);
}

void v8_scripts_trim(V8Scripts *scripts)
{
	if (scripts->size <= SCRIPTS_SIZE_KEPT)
		return;
	g_hash_table_remove_all(scripts->by_key);
	scripts->size = 0;
}

/* A module's name is a URL. That of a `data:` URL holds the source, which must stay here. */
static char *file_of_name(char *name)
{
	if (!*name)
		return NULL;
	if (g_ascii_strncasecmp(name, "data:", strlen("data:")) == 0)
		return g_strdup("data:");
	if (!g_str_has_prefix(name, "file://"))
		return g_strdup(name);
	name[strcspn(name, "?#")] = '\0';
	char *path = g_filename_from_uri(name, NULL, NULL);
	return path ? path : g_strdup(name);
}

/*
 * Each isolate counts ids from 1, and an address may be used again, so the text counts too. A
 * source that has moved gets a new key, since the move may have spoiled the count of its lines.
 */
static uint64_t key_of_script(const struct v8_heap *heap, uint64_t object, const char *name,
			      struct v8_characters source, int32_t line_offset)
{
	uint8_t start[SAMPLED_BYTES] = { 0 };
	memory_read(heap->memory, source.address, start, MIN(sizeof(start), source.count));
	uint64_t parts[] = {
		v8_field_u32(heap, object, V8_SCRIPT_ID),
		source.address,
		source.count,
		source.width,
		(uint64_t)line_offset,
		XXH3_64bits(name, strlen(name)),
		XXH3_64bits(start, sizeof(start)),
	};
	return XXH3_64bits(parts, sizeof(parts));
}

/* It is empty for a source that is absent, or does not lie in one piece. */
static bool find_source(const struct v8_heap *heap, uint64_t object, struct v8_characters *out)
{
	uint64_t source = v8_field(heap, object, heap->layout->script_source);
	if (v8_flat_string(heap, source, out))
		return true;
	*out = (struct v8_characters){ 0 };
	return v8_is_string(heap, source) || v8_is_undefined(heap, source);
}

static V8Script *add_script(V8Scripts *scripts, V8Script script, char *name)
{
	scripts->size += 2 * sizeof(script) + strlen(name);
	script.file = file_of_name(name);
	script.line_ends = g_array_new(false, false, sizeof(uint32_t));
	V8Script *added = g_memdup2(&script, sizeof(script));
	g_hash_table_insert(scripts->by_key, &added->key, added);
	return added;
}

bool v8_scripts_is_in_heap(V8Scripts *scripts, const struct v8_heap *heap, uint64_t address)
{
	return v8_script_list_find(heap, address, &scripts->list_hint) != 0;
}

V8Script *v8_scripts_find(V8Scripts *scripts, const struct v8_heap *heap, uint64_t object)
{
	V8Script found = { .owner = scripts };
	if (v8_type(heap, object) != heap->layout->script_type ||
	    !find_source(heap, object, &found.source))
		return NULL;
	g_autofree char *name = v8_name(heap, v8_field(heap, object, heap->layout->script_name));
	if (!name)
		return NULL;
	found.line_offset = v8_field_smi(heap, object, SCRIPT_LINE_OFFSET);
	found.key = key_of_script(heap, object, name, found.source, found.line_offset);
	V8Script *script = g_hash_table_lookup(scripts->by_key, &found.key);
	uint64_t list = v8_script_list_find(heap, object, &scripts->list_hint);
	if (!v8_script_list_has(heap, list, object, script ? &script->list_hint : &found.list_hint))
		return NULL;
	if (!script)
		return add_script(scripts, found, name);
	script->is_stuck = false;
	return script;
}

const char *v8_script_file(const V8Script *script)
{
	return script->file;
}

static unsigned character_at(const uint8_t *text, size_t width, size_t index)
{
	return width == 1 ? text[index] : text[2 * index] | (unsigned)text[2 * index + 1] << 8;
}

static bool scan_piece(V8Script *script, const struct v8_heap *heap)
{
	if (script->line_ends->len > LINES_MAX || script->owner->size > SCRIPTS_SIZE_MAX)
		return false;
	size_t left = script->source.count - script->scanned, width = script->source.width;
	size_t count = MIN(left, SOURCE_PIECE), with_next = MIN(left, count + 1);
	g_autofree uint8_t *text = memory_dup(
		heap->memory, script->source.address + script->scanned * width, with_next * width);
	if (!text)
		return false;
	for (size_t i = 0; i < count; i++) {
		unsigned character = character_at(text, width, i);
		if (G_LIKELY(character > '\r' && character < 0x2028))
			continue;
		if (character == '\n' || character == 0x2028 || character == 0x2029 ||
		    (character == '\r' &&
		     (i + 1 == with_next || character_at(text, width, i + 1) != '\n'))) {
			uint32_t end = script->scanned + (uint32_t)i;
			g_array_append_val(script->line_ends, end);
			script->owner->size += sizeof(end);
		}
	}
	script->scanned += (uint32_t)count;
	return true;
}

static bool is_less(const void *item, const void *key)
{
	return *(const uint32_t *)item < *(const uint32_t *)key;
}

uint32_t v8_script_line(V8Script *script, const struct v8_heap *heap, int32_t position)
{
	uint32_t wanted = (uint32_t)position;
	if (script->source.count == 0 || wanted > MIN(script->source.count, SOURCE_LENGTH_MAX))
		return 0;
	while (script->scanned < wanted && !script->is_stuck)
		script->is_stuck = !scan_piece(script, heap);
	if (script->scanned < wanted)
		return 0;
	unsigned before = lower_bound(script->line_ends, sizeof(uint32_t), &wanted, is_less);
	return (uint32_t)MAX((int64_t)before + 1 + script->line_offset, 0);
}
