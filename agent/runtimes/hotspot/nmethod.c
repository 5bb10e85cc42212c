#include "agent/runtimes/hotspot/nmethod.h"

#include "shared/lower_bound.h"

enum {
	DEBUG_DATA_SIZE_MAX = 4 << 20, /* of each part */
	METADATA_MAX = 1 << 15,
	SCOPES_MAX = 1 << 17,
	NO_SCOPE = 0,
	LOOP_END_SIZE = 24,         /* a poll, a comparison and the jump back */
	METHODS_SIZE_MAX = 4 << 20, /* of the names and lines of all inlined methods */
};

/* One activation: of the compiled method itself, or of a method that was inlined. */
struct scope {
	uint32_t caller; /* an index in scopes, or NO_SCOPE */
	uint32_t method; /* an index in methods */
	int32_t bytecode;
};

struct pc_scope {
	uint32_t position;
	uint32_t scope : 31;
	uint32_t is_poll : 1;
};

struct nmethod {
	JavaMethod *own;
	GArray *pcs;          /* of struct pc_scope, by position */
	GArray *scopes;       /* of struct scope, each after its caller; the first is unused */
	JavaMethod **methods; /* own, an inlined one or NULL for each entry of the metadata */
	size_t metadata_count, inlined_size;
};

struct debug_parts {
	struct address_range metadata, scopes, pcs;
};

struct scope_parser {
	Nmethod *nmethod;
	struct span data;
	bool avoids_zero;
	GHashTable *indexes; /* of scopes, by their offset in data */
	size_t parsed;
};

/* A freed block keeps its contents until it is used again, and no compile id comes twice. */
static bool is_alive(const struct vm_layout *layout, struct memory *memory,
		     const struct managed_frame *frame)
{
	const struct hotspot_config *config = &layout->config;
	return memory_u8(memory, frame->code - config->block_header_size + config->block_used) &&
	       memory_u32(memory, frame->code + config->blob.compile_id) == frame->check &&
	       memory_u64(memory, frame->code + config->blob.method) == frame->detail;
}

/* Up to Java 22, the parts follow one another inside the nmethod. */
static struct debug_parts find_inner_parts(const struct debug_layout *at, const uint8_t *header,
					   uint64_t start)
{
	uint64_t scopes = load_u64(header + at->scopes), pcs = start + load_u32(header + at->pcs);
	return (struct debug_parts){
		.metadata = { start + load_u32(header + at->metadata), scopes },
		.scopes = { scopes, pcs },
		.pcs = { pcs, start + load_u32(header + at->pcs_end) },
	};
}

static struct debug_parts find_parts(const struct vm_layout *layout, const uint8_t *header,
				     uint64_t start)
{
	const struct debug_layout *at = &layout->debug;
	if (!at->immutable_data)
		return find_inner_parts(at, header, start);
	uint64_t data = load_u64(header + at->immutable_data);
	uint64_t scopes = data + load_u32(header + at->scopes);
	struct debug_parts parts = {
		.pcs = { data + load_u32(header + at->pcs), scopes },
		.scopes = { scopes, data + load_u32(header + at->immutable_size) },
	};
	if (at->mutable_data) {
		data = load_u64(header + at->mutable_data);
		parts.metadata.start = data + load_u32(header + at->metadata);
		parts.metadata.end = data + load_u32(header + at->mutable_size);
	} else {
		parts.metadata.start = start + load_u32(header + at->data) +
				       (uint16_t)load_u32(header + at->metadata);
		parts.metadata.end = start + load_u32(header + layout->config.blob.size);
	}
	return parts;
}

static GBytes *read_part(struct memory *memory, struct address_range part)
{
	uint64_t size = part.end - part.start;
	if (size > DEBUG_DATA_SIZE_MAX)
		return NULL;
	g_autofree uint8_t *data = g_malloc(size);
	for (uint64_t done = 0; done < size; done += MEMORY_READ_MAX)
		if (!memory_read(memory, part.start + done, data + done,
				 MIN(size - done, MEMORY_READ_MAX)))
			return NULL;
	return g_bytes_new_take(g_steal_pointer(&data), size);
}

/* Gives the scope's index, or NO_SCOPE if it is malformed or has too many callers. */
static uint32_t parse_scope(struct scope_parser *parser, uint32_t offset)
{
	GArray *scopes = parser->nmethod->scopes;
	struct {
		uint32_t offset;
		struct scope scope;
	} chain[INLINED_FRAMES_MAX];
	size_t count = 0;
	uint32_t index = NO_SCOPE;
	while (offset && !(index = GPOINTER_TO_UINT(g_hash_table_lookup(
				   parser->indexes, GUINT_TO_POINTER(offset))))) {
		struct cursor cursor = cursor_over(parser->data);
		cursor_span(&cursor, offset);
		uint32_t caller = cursor_unsigned5(&cursor, parser->avoids_zero);
		uint32_t method = cursor_unsigned5(&cursor, parser->avoids_zero) - 1;
		uint32_t bytecode = cursor_unsigned5(&cursor, parser->avoids_zero) - 1;
		if (cursor.overrun || count == INLINED_FRAMES_MAX ||
		    ++parser->parsed > SCOPES_MAX || method >= parser->nmethod->metadata_count)
			return NO_SCOPE;
		chain[count].offset = offset;
		chain[count++].scope =
			(struct scope){ .method = method, .bytecode = (int32_t)bytecode };
		offset = caller;
	}
	while (count--) {
		chain[count].scope.caller = index;
		index = scopes->len;
		g_array_append_val(scopes, chain[count].scope);
		g_hash_table_insert(parser->indexes, GUINT_TO_POINTER(chain[count].offset),
				    GUINT_TO_POINTER(index));
	}
	return index;
}

/* Most of the data describes variables, so only the scopes are kept. */
static void parse_pcs(Nmethod *nmethod, const struct vm_layout *layout, struct span pcs,
		      struct span scopes)
{
	const struct debug_layout *at = &layout->debug;
	g_autoptr(GHashTable) indexes = g_hash_table_new(NULL, NULL);
	struct scope_parser parser = { nmethod, scopes, layout->numbers_avoid_zero, indexes };
	for (size_t i = 0; i < pcs.size / at->pc_size; i++) {
		const uint8_t *desc = pcs.data + i * at->pc_size;
		uint32_t offset = load_u32(desc + at->pc_scope);
		if (!offset) /* the markers at both ends, and padding */
			continue;
		struct pc_scope pc = { load_u32(desc + at->pc_offset),
				       parse_scope(&parser, offset) };
		g_array_append_val(nmethod->pcs, pc);
	}
}

/* The classes of inlined methods stay loaded for as long as the nmethod lives. */
static void read_inlined(Nmethod *nmethod, const struct vm_layout *layout, struct memory *memory,
			 struct span metadata, uint64_t own_address)
{
	for (guint i = 1; i < nmethod->scopes->len && nmethod->inlined_size < METHODS_SIZE_MAX;
	     i++) {
		size_t index = g_array_index(nmethod->scopes, struct scope, i).method;
		uint64_t address = load_u64(metadata.data + index * sizeof(uint64_t));
		JavaMethod **method = &nmethod->methods[index];
		if (address == own_address)
			*method = nmethod->own;
		else if (!*method && (*method = java_method_read(layout, memory, address)))
			nmethod->inlined_size += java_method_size(*method);
	}
}

/* A safepoint poll is `test [register], eax`. */
static void mark_polls(GArray *pcs, struct memory *memory, uint64_t code_start)
{
	for (guint i = 0; i < pcs->len; i++) {
		struct pc_scope *pc = &g_array_index(pcs, struct pc_scope, i);
		uint32_t code = memory_u32(memory, code_start + pc->position);
		pc->is_poll = (code & 0xf8ffff) == 0x8541 || (code & 0xf8ff) == 0x85;
	}
}

static bool read_debug_data(Nmethod *nmethod, const struct vm_layout *layout, struct memory *memory,
			    const uint8_t *header, const struct managed_frame *frame)
{
	struct debug_parts parts = find_parts(layout, header, frame->code);
	g_autoptr(GBytes) metadata = read_part(memory, parts.metadata);
	g_autoptr(GBytes) scopes = read_part(memory, parts.scopes);
	g_autoptr(GBytes) pcs = read_part(memory, parts.pcs);
	if (!metadata || !scopes || !pcs)
		return false;
	nmethod->metadata_count = MIN(g_bytes_get_size(metadata) / sizeof(uint64_t), METADATA_MAX);
	nmethod->methods = g_new0(JavaMethod *, nmethod->metadata_count);
	parse_pcs(nmethod, layout, span_of_bytes(pcs), span_of_bytes(scopes));
	read_inlined(nmethod, layout, memory, span_of_bytes(metadata), frame->detail);
	const struct blob_layout *blob = &layout->config.blob;
	mark_polls(nmethod->pcs, memory,
		   blob->has_pointers ? load_u64(header + blob->code)
				      : frame->code + load_u32(header + blob->code));
	return true;
}

Nmethod *nmethod_read(const struct vm_layout *layout, struct memory *memory,
		      const struct managed_frame *frame, size_t *size)
{
	uint8_t header[BLOB_HEADER_MAX] = { 0 };
	if (!is_alive(layout, memory, frame) ||
	    !memory_read(memory, frame->code, header,
			 MIN(sizeof(header), layout->config.blob.nmethod_size)))
		return NULL;
	g_autoptr(Nmethod) nmethod = g_new0(Nmethod, 1);
	nmethod->pcs = g_array_new(false, false, sizeof(struct pc_scope));
	nmethod->scopes = g_array_new(false, true, sizeof(struct scope));
	g_array_set_size(nmethod->scopes, 1);
	nmethod->own = java_method_read(layout, memory, frame->detail);
	bool is_native_wrapper = header[layout->config.blob.level] == 0;
	if (!nmethod->own ||
	    (!is_native_wrapper && !read_debug_data(nmethod, layout, memory, header, frame)))
		return NULL;
	/* It may have been freed meanwhile, or reads may have begun to fail. */
	memory_refresh(memory);
	if (!is_alive(layout, memory, frame))
		return NULL;
	*size = sizeof(*nmethod) + java_method_size(nmethod->own) + nmethod->inlined_size +
		nmethod->pcs->len * sizeof(struct pc_scope) +
		nmethod->scopes->len * sizeof(struct scope) +
		nmethod->metadata_count * sizeof(JavaMethod *);
	return g_steal_pointer(&nmethod);
}

void nmethod_free(Nmethod *nmethod)
{
	if (!nmethod)
		return;
	for (size_t i = 0; i < nmethod->metadata_count; i++)
		if (nmethod->methods[i] != nmethod->own)
			java_method_free(nmethod->methods[i]);
	g_free(nmethod->methods);
	java_method_free(nmethod->own);
	g_array_unref(nmethod->pcs);
	g_array_unref(nmethod->scopes);
	g_free(nmethod);
}

static bool lies_before(const void *item, const void *key)
{
	return ((const struct pc_scope *)item)->position < *(const uint32_t *)key;
}

/*
 * By default only calls and polls have a PcDesc, and other code takes the next one. But a loop's
 * poll comes before its last instructions, and the next PcDesc belongs to what follows the loop.
 */
static const struct pc_scope *find_pc(const Nmethod *nmethod, uint32_t position)
{
	unsigned low = lower_bound(nmethod->pcs, sizeof(struct pc_scope), &position, lies_before);
	const struct pc_scope *pcs = (const struct pc_scope *)nmethod->pcs->data;
	bool has_next = low < nmethod->pcs->len;
	const struct pc_scope *next = has_next ? &pcs[low] : NULL;
	if (low == 0 || (has_next && next->position == position))
		return next;
	const struct pc_scope *before = &pcs[low - 1];
	return before->is_poll && position - before->position <= LOOP_END_SIZE ? before : next;
}

int nmethod_locate(const Nmethod *nmethod, const struct managed_frame *frame,
		   struct source_frame places[INLINED_FRAMES_MAX])
{
	bool in_body = !(frame->flags & (HOTSPOT_IN_PROLOGUE | HOTSPOT_IN_EPILOGUE));
	const struct pc_scope *pc = in_body ? find_pc(nmethod, frame->position) : NULL;
	if (frame->flags & HOTSPOT_AT_CALL && nmethod->pcs->len &&
	    (!pc || pc->position != frame->position))
		return -1;
	if (!pc) {
		places[0] = java_method_locate(nmethod->own, 0);
		places[0].line = frame->flags & HOTSPOT_IN_PROLOGUE ? places[0].line : 0;
		return 1;
	}
	int count = 0;
	for (uint32_t index = pc->scope; index != NO_SCOPE;) {
		const struct scope *scope = &g_array_index(nmethod->scopes, struct scope, index);
		const JavaMethod *method = nmethod->methods[scope->method];
		if (!method || count == INLINED_FRAMES_MAX)
			return -1;
		places[count++] = java_method_locate(method, scope->bytecode);
		index = scope->caller;
	}
	return count ?: -1;
}
