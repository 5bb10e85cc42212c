/* The INI half of options.h. */
#include "shared/options.h"

#include <ini.h>

#include "shared/files.h"

#define MAX_CONFIG_SIZE (1 << 20)
#define MAX_SECTION_NAME 49 /* inih cuts longer ones */

struct config_reader {
	const char *rest;
	int line;
	GHashTable *sections;
	config_handler *handler;
	void *context;
	struct error *err;
};

/* Windows tools save UTF-16 with a byte order mark; inih skips that of UTF-8. */
static struct error *read_text(const char *path, char **text)
{
	g_autoptr(GBytes) content = NULL;
	TRY(file_read(path, MAX_CONFIG_SIZE, &content));
	gsize size;
	const char *data = g_bytes_get_data(content, &size);
	if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0))
		*text = g_convert(data, (gssize)size, "UTF-8", "UTF-16", NULL, &size, NULL);
	else
		*text = g_strndup(size ? data : "", size);
	if (!*text || strlen(*text) != size)
		return error_new(ERROR_USAGE, "%s is not a text file: save it as UTF-8", path);

	/* Text pasted from a web page has no-break spaces, which would become part of a name. */
	GString *plain = g_string_new(*text);
	g_string_replace(plain, "\u00a0", " ", 0);
	g_free(*text);
	*text = g_string_free(plain, false);
	return NULL;
}

/* A handler sees only a section's name, so it would take two of one name for one. */
static struct error *check_section(struct config_reader *reader, const char *line)
{
	line += strspn(line, " \t\xef\xbb\xbf");
	if (*line != '[' || !strchr(line, ']'))
		return NULL;
	g_autofree char *name = g_strndup(line + 1, strcspn(line + 1, "]"));
	if (strlen(name) > MAX_SECTION_NAME)
		return error_new(ERROR_USAGE, "a section's name has at most %d bytes",
				 MAX_SECTION_NAME);
	if (!g_hash_table_add(reader->sections, g_ascii_strdown(g_strstrip(name), -1)))
		return error_new(
			ERROR_USAGE,
			"there is a section [%s] already: join the two, or give each a name of its own",
			name);
	return NULL;
}

/* inih's buffer holds a whole file, so no line is cut. */
static char *next_line(char *line, int capacity, void *stream)
{
	struct config_reader *reader = stream;
	if (!*reader->rest || reader->err)
		return NULL;
	size_t length = strcspn(reader->rest, "\r\n");
	snprintf(line, capacity, "%.*s", (int)length, reader->rest);
	reader->rest += length;
	reader->rest += *reader->rest == '\r';
	reader->rest += *reader->rest == '\n';
	reader->line++;
	reader->err = check_section(reader, line);
	return reader->err ? NULL : line;
}

/* Takes a value from between its quotes, or else up to a comment, which begins a word. */
static char *clean_value(const char *value)
{
	const char *closing = *value == '"' || *value == '\'' ? strchr(value + 1, *value) : NULL;
	if (closing && strchr(";#", closing[1 + strspn(closing + 1, " \t")]))
		return g_strndup(value + 1, closing - value - 1);

	size_t length = 0;
	while (value[length] && !(strchr(";#", value[length]) &&
				  (length == 0 || g_ascii_isspace(value[length - 1]))))
		length++;
	return g_strchomp(g_strndup(value, length));
}

static int take_key(void *stream, const char *section, const char *key, const char *value)
{
	struct config_reader *reader = stream;
	g_autofree char *section_name = g_strstrip(g_strdup(section));
	g_autofree char *name = clean_value(key);
	bool has_value = value && !strpbrk(key, ";#");
	g_autofree char *text = clean_value(has_value ? value : "true");
	if (strpbrk(name, " \t"))
		return 0;
	reader->err = reader->handler(reader->context, section_name, name, text);
	return !reader->err;
}

/* Debian's inih takes its dialect from these variables. */
static int parse_ini(struct config_reader *reader)
{
	static GMutex lock;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&lock);
	ini_allow_multiline = false;
	ini_allow_no_value = true;
	ini_allow_inline_comments = false; /* it would find them between quotes too */
	ini_stop_on_first_error = true;
	ini_use_stack = false;
	ini_allow_realloc = false;
	ini_initial_alloc = ini_max_line = (int)strlen(reader->rest) + 3;
	return ini_parse_stream(next_line, reader, take_key, reader);
}

struct error *config_read(const char *path, config_handler *handler, void *context)
{
	g_autofree char *text = NULL;
	struct error *err = read_text(path, &text);
	if (!err) {
		g_autoptr(GHashTable) sections =
			g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
		struct config_reader reader = { text, 0, sections, handler, context, NULL };
		if (parse_ini(&reader) && !reader.err)
			reader.err = error_new(ERROR_USAGE,
					       "expected KEY = VALUE, a [SECTION] or a # comment");
		err = error_wrap(reader.err, "%s, line %d", path, reader.line);
	}
	if (err)
		err->code = ERROR_USAGE;
	return err;
}
