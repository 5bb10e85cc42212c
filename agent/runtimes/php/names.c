#include "agent/runtimes/php/names.h"

enum {
	TEXT_SIZE = 8192, /* an anonymous class's name holds a path */
};

struct php_names {
	const char *texts[PHP_NAMES]; /* NULL for those that it lacks */
	char bytes[];
};

/* Gives PHP's hash of the bytes, and in *stated the one that the string holds. 0 if unreadable. */
static uint64_t read_string(struct memory *memory, uint64_t address, char text[TEXT_SIZE],
			    uint64_t *stated)
{
	struct php_string string;
	if (!memory_read(memory, address, &string, sizeof(string)) || string.length >= TEXT_SIZE ||
	    !memory_read(memory, address + sizeof(string), text, string.length))
		return 0;
	text[string.length] = '\0';
	*stated = string.hash;
	uint64_t hash = PHP_HASH_START;
	for (size_t i = 0; i < string.length; i++)
		hash = php_hash_byte(hash, text[i]);
	return hash | PHP_HASH_MARK;
}

/* Leaves the text empty if there is none. *hash is what it adds to the digest. */
static bool read_name(struct memory *memory, uint64_t word, enum php_name name,
		      char text[TEXT_SIZE], __u64 *hash)
{
	uint64_t address = php_word_address(word), stated = 0;
	*text = '\0';
	*hash = 0;
	if (!address)
		return true;
	if (name == PHP_NAME_CLASS)
		address = memory_u64(memory, address + PHP_CLASS_NAME);
	uint64_t actual = read_string(memory, address, text, &stated);
	if (!(word & PHP_TEXT_UNREAD)) {
		*hash = actual;
		return actual != 0;
	}
	if (actual && actual == stated)
		return true;
	*text = '\0';
	return name == PHP_NAME_FILE; /* that of eval() may have been too long to hash */
}

/* Makes the words that the BPF program would have made, had it read the function and no text. */
static bool read_function(const struct php_layout *layout, struct memory *memory, uint64_t function,
			  uint64_t words[PHP_NAMES])
{
	uint64_t name = memory_u64(memory, function + PHP_FUNCTION_NAME);
	const uint64_t addresses[PHP_NAMES] = {
		name,
		name ? memory_u64(memory, function + PHP_FUNCTION_CLASS) : 0,
		memory_u64(memory, function + layout->file),
	};
	for (int i = 0; i < PHP_NAMES; i++)
		words[i] = php_word_address(addresses[i]) | PHP_TEXT_UNREAD;
	return memory_u8(memory, function) > PHP_INTERNAL_FUNCTION;
}

static struct php_names *copy_names(char texts[PHP_NAMES][TEXT_SIZE], size_t *size)
{
	*size = sizeof(struct php_names);
	for (int i = 0; i < PHP_NAMES; i++)
		*size += strlen(texts[i]) + 1;
	struct php_names *names = g_malloc(*size);
	char *out = names->bytes;
	for (int i = 0; i < PHP_NAMES; i++) {
		names->texts[i] = *texts[i] ? out : NULL;
		out = stpcpy(out, texts[i]) + 1;
	}
	return names;
}

struct php_names *php_names_read(const struct php_layout *layout, struct memory *memory,
				 const struct managed_frame *frame, size_t *size)
{
	uint64_t words[PHP_NAMES] = { frame->code, frame->check, frame->detail };
	if (frame->code & PHP_FUNCTION_UNREAD &&
	    !read_function(layout, memory, php_word_address(frame->code), words))
		return NULL;
	char texts[PHP_NAMES][TEXT_SIZE];
	__u64 hashes[PHP_NAMES];
	for (int i = 0; i < PHP_NAMES; i++)
		if (!read_name(memory, words[i], i, texts[i], &hashes[i]))
			return NULL;
	for (int i = 0; i < PHP_NAMES; i++)
		if ((words[i] ^ php_digest_part(hashes, i)) >> PHP_ADDRESS_BITS)
			return NULL;
	return copy_names(texts, size);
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
