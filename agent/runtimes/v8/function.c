#include "agent/runtimes/v8/function.h"

enum {
	FIRST_FIELD = 8,
	DEBUG_INFO_SCRIPT = 24,
	SCRIPT_KIND = 48,
	SCRIPT_OF_WASM = 3,
	SCRIPT_FUNCTIONS = 88,
	BYTECODE_LINKS_MAX = 4,

	/* A ScopeInfo has a head, its variables, and then the parts that its flags announce. */
	SCOPE_FLAGS = 8,
	SCOPE_VARIABLE_COUNT = 24,
	SCOPE_START = 32, /* if the head has it */
	SCOPE_SHORT_HEAD = 3,
	SCOPE_INLINE_NAMES_LIMIT = 75, /* more names are one hash table */
	SCOPE_HAS_CLASS_VARIABLE = 1 << 10,
	SCOPE_HAS_NAME = 3 << 12,
	SCOPE_HAS_INFERRED_NAME = 1 << 14,
};

uint64_t v8_function_identity(const struct v8_heap *heap, uint64_t shared)
{
	const struct v8_config *config = &heap->layout->config;
	__u64 words[V8_SHARED_WORDS];
	if (v8_type(heap, shared) != config->shared_type ||
	    !memory_read(heap->memory, shared - V8_HEAP_TAG, words, sizeof(words)))
		return 0;
	uint64_t script = v8_shared_word(words, config->shared_script);
	return v8_identity(config, words, v8_field_u32(heap, script, V8_SCRIPT_ID));
}

/* A function without a name has the small integer 0. */
static char *read_name(const struct v8_heap *heap, uint64_t object)
{
	return object ? v8_name(heap, object) : g_strdup("");
}

static char *read_scope(const struct v8_heap *heap, uint64_t scope, int32_t *start)
{
	const struct v8_layout *layout = heap->layout;
	uint64_t word = v8_field(heap, scope, SCOPE_FLAGS);
	uint32_t flags = (uint32_t)(word >> V8_SMI_SHIFT | word); /* a small integer, or plain */
	uint64_t count = (uint32_t)v8_field_smi(heap, scope, SCOPE_VARIABLE_COUNT);
	uint64_t slot = 1 + (uint64_t)layout->scope_first_variable + count +
			(count < SCOPE_INLINE_NAMES_LIMIT ? count : 1) +
			!!(flags & SCOPE_HAS_CLASS_VARIABLE);
	uint64_t name = 0, inferred = 0;
	if (flags & SCOPE_HAS_NAME) {
		name = v8_field(heap, scope, 8 * slot);
		slot += 2;
	}
	if (flags & SCOPE_HAS_INFERRED_NAME)
		inferred = v8_field(heap, scope, 8 * slot++);
	*start = v8_field_smi(heap, scope,
			      layout->scope_first_variable > SCOPE_SHORT_HEAD ? SCOPE_START
									      : 8 * slot);
	char *text = read_name(heap, name);
	if (!text || *text)
		return text;
	g_free(text);
	return read_name(heap, inferred);
}

/* A live script lists its live functions by their numbers. Number 0 is its top level. */
static char *read_in_script(const struct v8_heap *heap, uint64_t shared, uint64_t script,
			    int32_t *start)
{
	const struct v8_layout *layout = heap->layout;
	uint32_t number = (uint32_t)v8_field_smi(heap, shared, layout->config.shared_flags);
	uint64_t listed = v8_element(heap, v8_field(heap, script, SCRIPT_FUNCTIONS), number);
	if (v8_forwarded(heap, listed) != shared)
		return NULL;
	if (number == 0)
		return g_strdup("");
	uint64_t scope = v8_field(heap, shared, layout->shared_name);
	return v8_type(heap, scope) == layout->scope_type ? read_scope(heap, scope, start) : NULL;
}

bool v8_function_read(const struct v8_heap *heap, V8Scripts *scripts, uint64_t shared,
		      struct v8_function *out)
{
	const struct v8_layout *layout = heap->layout;
	if (v8_type(heap, shared) != layout->config.shared_type)
		return false;
	*out = (struct v8_function){ 0 };
	uint64_t script = v8_field(heap, shared, layout->config.shared_script);
	if (v8_type(heap, script) == layout->debug_info_type)
		script = v8_field(heap, script, DEBUG_INFO_SCRIPT);

	if (v8_is_undefined(heap, script)) {
		out->name = read_name(heap, v8_field(heap, shared, layout->shared_name));
	} else if (v8_type(heap, script) == layout->script_type &&
		   v8_field_smi(heap, script, SCRIPT_KIND) == SCRIPT_OF_WASM) {
		out->name = g_strdup(""); /* an export's wrapper, whose name is a number */
	} else if ((out->script = v8_scripts_find(scripts, heap, script))) {
		int32_t start = 0;
		out->name = read_in_script(heap, shared, script, &start);
		out->first_line = out->name ? v8_script_line(out->script, heap, start) : 0;
	}
	return out->name != NULL;
}

uint64_t v8_bytecode_of(const struct v8_heap *heap, uint64_t object)
{
	const struct v8_layout *layout = heap->layout;
	for (int i = 0; i < BYTECODE_LINKS_MAX; i++) {
		uint32_t type = v8_type(heap, object);
		if (type == layout->bytecode_type)
			return object;
		if (type == layout->code_type) /* of the baseline compiler */
			object = v8_field(heap, object, layout->code_deoptimization);
		else if (type == layout->config.shared_type ||
			 type == layout->interpreter_data_type)
			object = v8_field(heap, object, FIRST_FIELD);
		else
			return 0;
	}
	return 0;
}
