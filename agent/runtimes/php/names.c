#include "agent/runtimes/php/names.h"

enum {
	TEXT_SIZE = 8192, /* an anonymous class's name holds a path */
};

struct php_names {
	const char *texts[PHP_NAMES]; /* NULL for those that it lacks */
	char bytes[];
};

struct text {
	size_t length;
	union {
		char bytes[TEXT_SIZE];
		__u64 words[PHP_SHORT_TEXT_WORDS];
	};
};

static void free_copy(void *copy)
{
	g_string_free(copy, true);
}

GHashTable *php_copies_new(void)
{
	return g_hash_table_new_full(NULL, NULL, NULL, free_copy);
}

static void add_piece(GHashTable *copies, const struct managed_frame *frame,
		      const struct php_text_piece *piece)
{
	const uint64_t words[PHP_NAMES] = { frame->code, frame->check, frame->detail };
	void *address = GSIZE_TO_POINTER(php_word_address(words[piece->name % PHP_NAMES]));
	GString *copy = g_hash_table_lookup(copies, address);
	if (!copy)
		g_hash_table_insert(copies, address, copy = g_string_new(NULL));
	g_string_append_len(g_string_truncate(copy, piece->offset), piece->bytes,
			    MIN(piece->size, PHP_PIECE_SIZE));
}

void php_copies_take(GHashTable *copies, struct sampled_frames *frames)
{
	if (g_hash_table_size(copies))
		g_hash_table_remove_all(copies);
	size_t kept = 0;
	for (size_t i = 0; i < frames->managed_count; i++) {
		union php_entry entry = { frames->managed[i] };
		if (entry.frame.flags != PHP_TEXT_PIECE)
			frames->managed[kept++] = entry.frame;
		else if (kept)
			add_piece(copies, &frames->managed[kept - 1], &entry.piece);
	}
	frames->managed_count = kept;
}

static uint64_t hash_as_php(const struct text *text)
{
	uint64_t hash = PHP_HASH_START;
	for (size_t i = 0; i < text->length; i++)
		hash = php_hash_byte(hash, text->bytes[i]);
	return hash | PHP_HASH_MARK;
}

/* As the BPF program gives it. */
static uint64_t hash_text(const struct text *text)
{
	return text->length <= PHP_SHORT_TEXT_MAX ? php_hash_short_text(text->words, text->length)
						  : hash_as_php(text);
}

static bool read_string(struct memory *memory, uint64_t address, struct php_string *string,
			struct text *text)
{
	if (!memory_read(memory, address, string, sizeof(*string)) || string->length >= TEXT_SIZE)
		return false;
	text->length = string->length;
	return memory_read(memory, address + sizeof(*string), text->bytes, text->length);
}

/*
 * No digest vouches for such a text, so it must be one that PHP never frees. Any other string may
 * have taken a name's place, and may be the program's data. A freed one has half of a pointer
 * for its flags.
 */
static bool read_unhashed(struct memory *memory, uint64_t word, enum php_name name,
			  struct text *text)
{
	uint64_t address = php_word_address(word);
	if (word & PHP_OWNER_UNREAD)
		address = memory_u64(memory, address + PHP_CLASS_NAME);
	struct php_string string;
	if (!read_string(memory, address, &string, text))
		return false;
	if ((string.flags & ~PHP_OPTIONAL_FLAGS) == PHP_PERMANENT &&
	    string.hash == hash_as_php(text))
		return true;
	text->length = 0;
	return name == PHP_NAME_FILE; /* that of eval() may have been too long to hash */
}

/* Leaves the text empty if there is none. *hash is what it adds to the digest. */
static bool read_name(GHashTable *copies, struct memory *memory, uint64_t word, enum php_name name,
		      struct text *text, __u64 *hash)
{
	uint64_t address = php_word_address(word);
	memset(text->words, 0, sizeof(text->words));
	*hash = text->length = 0;
	if (!address)
		return true;
	if (word & PHP_TEXT_UNREAD)
		return read_unhashed(memory, word, name, text);
	const GString *copy = g_hash_table_lookup(copies, GSIZE_TO_POINTER(address));
	if (copy) {
		text->length = copy->len;
		memcpy(text->bytes, copy->str, copy->len);
	} else if (!read_string(memory, address, &(struct php_string){ 0 }, text)) {
		return false;
	}
	*hash = hash_text(text);
	return true;
}

/* Makes the words that the BPF program would have made, had it read the function and no more. */
static bool read_function(const struct php_layout *layout, struct memory *memory, uint64_t address,
			  uint64_t words[PHP_NAMES])
{
	g_autofree uint8_t *function = memory_dup(memory, address, layout->file + sizeof(uint64_t));
	if (!function || *function != PHP_USER_FUNCTION)
		return false;
	uint64_t name = load_u64(function + PHP_FUNCTION_NAME);
	const uint64_t addresses[PHP_NAMES] = {
		name,
		name ? load_u64(function + PHP_FUNCTION_CLASS) : 0,
		load_u64(function + layout->file),
	};
	for (int i = 0; i < PHP_NAMES; i++)
		words[i] = php_word_address(addresses[i]) | PHP_TEXT_UNREAD;
	words[PHP_NAME_CLASS] |= PHP_OWNER_UNREAD;
	return true;
}

static struct php_names *keep_names(const struct text texts[PHP_NAMES], size_t *size)
{
	size_t lengths[PHP_NAMES];
	*size = sizeof(struct php_names);
	for (int i = 0; i < PHP_NAMES; i++) {
		lengths[i] = strnlen(texts[i].bytes, texts[i].length);
		*size += lengths[i] + 1;
	}
	struct php_names *names = g_malloc0(*size);
	char *out = names->bytes;
	for (int i = 0; i < PHP_NAMES; out += lengths[i++] + 1)
		names->texts[i] = lengths[i] ? memcpy(out, texts[i].bytes, lengths[i]) : NULL;
	return names;
}

struct php_names *php_names_read(const struct php_layout *layout, GHashTable *copies,
				 struct memory *memory, const struct managed_frame *frame,
				 size_t *size)
{
	uint64_t words[PHP_NAMES] = { frame->code, frame->check, frame->detail };
	if (frame->code & PHP_OWNER_UNREAD &&
	    !read_function(layout, memory, php_word_address(frame->code), words))
		return NULL;
	struct text texts[PHP_NAMES];
	__u64 hashes[PHP_NAMES];
	for (int i = 0; i < PHP_NAMES; i++)
		if (!read_name(copies, memory, words[i], i, &texts[i], &hashes[i]))
			return NULL;
	for (int i = 0; i < PHP_NAMES; i++)
		if ((words[i] ^ php_digest_part(hashes, i)) >> PHP_ADDRESS_BITS)
			return NULL;
	return keep_names(texts, size);
}

static uint32_t find_line(struct memory *memory, const struct managed_frame *frame)
{
	if (!(frame->flags & PHP_LINE_UNREAD))
		return frame->position;
	uint64_t opcode = php_word_address(frame->detail) + (int32_t)frame->position;
	return memory_u32(memory, opcode + PHP_OPCODE_LINE);
}

bool php_names_locate(const struct php_names *names, struct memory *memory,
		      const struct managed_frame *frame, GString *scratch,
		      struct source_frame *place)
{
	const char *function = names->texts[PHP_NAME_FUNCTION];
	const char *class = names->texts[PHP_NAME_CLASS], *file = names->texts[PHP_NAME_FILE];
	*place = (struct source_frame){ function, file, frame->flags >> PHP_FIRST_LINE_SHIFT,
					find_line(memory, frame) };
	if (!function) {
		place->function = frame->flags & PHP_MAIN_SCRIPT ? "{main}" : file;
	} else if (file && g_str_has_suffix(function, "{closure}")) {
		/* Before 8.4 they all have that name. This is the form that 8.4 brought. */
		g_string_printf(scratch, "{closure:%s:%u}", file, place->first_line);
		place->function = scratch->str;
	} else if (class && *function != '{') {
		g_string_printf(scratch, "%s::%s", class, function);
		place->function = scratch->str;
	}
	return place->function;
}
