#include "shared/options.h"

#include <getopt.h>
#include <stdint.h>
#include <string.h>

#include "shared/files.h"

#define HELP_COLUMN 32
#define HELP_WIDTH 100
#define MAX_WORD 128

/* What getopt_long returns for an operand, and for the long flag of options[0]. */
#define OPERAND 1
#define FIRST_LONG_FLAG 256

/*
 * Edits that turn a into b, a swap of neighbours counting as one. Both are at most MAX_WORD long.
 */
static size_t edit_distance(const char *a, const char *b)
{
	size_t rows[3][MAX_WORD + 1] = { 0 };
	size_t a_length = strlen(a);
	size_t b_length = strlen(b);
	for (size_t i = 0; i <= a_length; i++) {
		size_t *row = rows[i % 3];
		const size_t *above = rows[(i + 2) % 3];
		const size_t *two_above = rows[(i + 1) % 3];
		for (size_t j = 0; j <= b_length; j++) {
			if (i == 0 || j == 0) {
				row[j] = i + j;
				continue;
			}
			size_t gap = MIN(above[j], row[j - 1]) + 1;
			row[j] = MIN(gap, above[j - 1] + (a[i - 1] != b[j - 1]));
			if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
				row[j] = MIN(row[j], two_above[j - 2] + 1);
		}
	}
	return rows[a_length % 3][b_length];
}

static char *fold_name(const char *name)
{
	return g_strdelimit(g_ascii_strdown(name, -1), "_ ", '-');
}

/* Lower is nearer, SIZE_MAX unrelated. A few typos rank before a name that was cut or extended. */
static size_t typo_distance(const char *word, const char *name)
{
	size_t shorter = MIN(strlen(word), strlen(name));
	size_t longer = MAX(strlen(word), strlen(name));
	if (longer > MAX_WORD)
		return SIZE_MAX;
	size_t distance = edit_distance(word, name);
	if (distance < shorter && distance <= CLAMP(shorter / 3, 1, 4))
		return distance;
	if (shorter >= 3 && (strstr(name, word) || g_str_has_prefix(word, name)))
		return MAX_WORD + distance;
	return SIZE_MAX;
}

const char *nearest_name(const char *word, const char *const *names)
{
	g_autofree char *folded_word = fold_name(word);
	const char *nearest = NULL;
	size_t best = SIZE_MAX;
	for (; *names; names++) {
		g_autofree char *folded_name = fold_name(*names);
		size_t score = typo_distance(folded_word, folded_name);
		if (score < best) {
			best = score;
			nearest = *names;
		}
	}
	return nearest;
}

struct error *unknown_command(const char *word, const char *const *commands)
{
	const char *nearest = nearest_name(word, commands);
	if (nearest)
		return error_new(ERROR_USAGE, "unknown command \"%s\"; did you mean %s?", word,
				 nearest);
	g_autofree char *all = g_strjoinv(", ", (char **)commands);
	return error_new(ERROR_USAGE, "unknown command \"%s\": start with one of %s", word, all);
}

static const char *nearest_option(const struct option_spec *options, const char *word)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new();
	for (; options->name; options++)
		g_ptr_array_add(names, (char *)options->name);
	g_ptr_array_add(names, NULL);
	return nearest_name(word, (const char *const *)names->pdata);
}

struct error *options_find_key(const struct option_spec *options, const char *key,
			       const struct option_spec **option)
{
	g_autofree char *name = fold_name(key);
	for (const struct option_spec *candidate = options; candidate->name; candidate++) {
		if (g_str_equal(candidate->name, name)) {
			*option = candidate;
			return NULL;
		}
	}
	const char *nearest = nearest_option(options, name + strspn(name, "-"));
	if (nearest)
		return error_new(ERROR_USAGE, "unknown key '%s'; did you mean '%s'?", key, nearest);
	return error_new(ERROR_USAGE, "unknown key '%s'; the keys are the long flags of --help",
			 key);
}

static const struct option_spec *find_letter(const struct option_spec *options, int letter)
{
	for (; letter && options->name; options++)
		if (options->letters && strchr(options->letters, letter))
			return options;
	return NULL;
}

static const struct option_spec *find_name(const struct option_spec *options, const char *name)
{
	for (; options->name; options++)
		if (g_str_equal(options->name, name))
			return options;
	return NULL;
}

static char *short_flags(const struct option_spec *options)
{
	/* "-" keeps operands in their place, and ":" tells a missing value from an unknown flag. */
	GString *flags = g_string_new("-:");
	for (; options->name; options++)
		for (const char *letter = options->letters; letter && *letter; letter++)
			g_string_append_printf(flags, "%c%s", *letter,
					       options->value_name ? ":" : "");
	return g_string_free(flags, FALSE);
}

static struct option *long_flags(const struct option_spec *options)
{
	GArray *flags = g_array_new(TRUE, TRUE, sizeof(struct option));
	for (int i = 0; options[i].name; i++) {
		struct option flag = { options[i].name,
				       options[i].value_name ? required_argument : no_argument,
				       NULL, FIRST_LONG_FLAG + i };
		g_array_append_val(flags, flag);
	}
	return (struct option *)(void *)g_array_free(flags, FALSE);
}

static struct error *unknown_flag(const struct option_spec *options, const char *flag,
				  const char *name)
{
	const char *nearest = nearest_option(options, name);
	if (nearest)
		return error_new(ERROR_USAGE, "unknown option %s; did you mean --%s?", flag,
				 nearest);
	return error_new(ERROR_USAGE, "unknown option %s; see --help", flag);
}

/* Handles what getopt_long returned for word. */
static struct error *handle_flag(const struct option_spec *options, const char *word, int code,
				 option_handler *handler, void *context)
{
	const struct option_spec *option;
	g_autofree char *flag = NULL;
	if (g_str_has_prefix(word, "--")) {
		/* By its whole name: an abbreviation would break when a flag is added. */
		flag = g_strndup(word, strcspn(word, "="));
		option = find_name(options, flag + 2);
	} else {
		int letter = code == '?' || code == ':' ? optopt : code;
		option = find_letter(options, letter);
		flag = option ? g_strdup_printf("-%c", letter) : g_strdup(word);
	}

	if (!option)
		return unknown_flag(options, flag, flag + strspn(flag, "-"));
	if (code == ':')
		return error_new(ERROR_USAGE, "%s needs a value: %s %s", flag, flag,
				 option->value_name);
	if (code == '?')
		return error_new(ERROR_USAGE, "%s takes no value", flag);
	return error_wrap(handler(context, option, option->value_name ? optarg : "true"), "%s",
			  flag);
}

struct error *options_parse(const struct option_spec *options, int argc, char **argv,
			    bool stop_at_operand, option_handler *handler, void *context,
			    GPtrArray *operands, char ***command)
{
	g_autofree char *letters = short_flags(options);
	g_autofree struct option *flags = long_flags(options);
	*command = NULL;
	optind = 0; /* makes getopt forget an earlier call */
	for (;;) {
		int position = MAX(optind, 1);
		if (position >= argc)
			return NULL;
		int code = getopt_long(argc, argv, letters, flags, NULL);
		if (code == -1) {
			*command = argv + position + 1; /* after "--" */
			return NULL;
		}
		if (code != OPERAND) {
			TRY(handle_flag(options, argv[position], code, handler, context));
		} else if (stop_at_operand) {
			*command = argv + position;
			return NULL;
		} else {
			g_ptr_array_add(operands, argv[position]);
		}
	}
}

/* Prints text from HELP_COLUMN on, wrapped between words. */
static void print_help_text(const char *text, int column, FILE *out)
{
	g_auto(GStrv) words = g_strsplit_set(text, " \n", -1);
	for (char **word = words; *word; word++) {
		int limit = word == words ? HELP_COLUMN - 2 : HELP_WIDTH - 1 - (int)strlen(*word);
		if (column > limit) {
			fputc('\n', out);
			column = 0;
		}
		column += fprintf(out, "%*s%s", MAX(HELP_COLUMN - column, 1), "", *word);
	}
	fputc('\n', out);
}

struct option_spec *options_in_scopes(const struct scoped_option *all, size_t count,
				      unsigned scopes)
{
	struct option_spec *options = g_new0(struct option_spec, count + 1);
	size_t taken = 0;

	for (size_t i = 0; i < count; i++) {
		if (all[i].scope & scopes)
			options[taken++] = all[i].option;
	}
	return options;
}

void options_print_help(const struct option_spec *options, FILE *out)
{
	for (; options->name; options++) {
		int column = fprintf(out, options->letters ? "  " : "      ");
		for (const char *letter = options->letters; letter && *letter; letter++)
			column += fprintf(out, "-%c, ", *letter);
		column += fprintf(out, "--%s", options->name);
		if (options->value_name)
			column += fprintf(out, " %s", options->value_name);
		print_help_text(options->help ? options->help : "", column, out);
	}
}

#define MAX_CONFIG_SIZE (1 << 20)
#define MAX_SECTION_NAME 49

#define UTF8_MARK "\xef\xbb\xbf"

struct config_reader {
	char *section;
	GHashTable *sections; /* in lower case */
	config_handler *handler;
	void *context;
};

/* Not by iconv, whose modules a host may lack. NULL if it is no text. */
static char *utf16_to_utf8(struct span bytes)
{
	size_t count = bytes.size / 2;
	g_autofree gunichar2 *units = g_memdup2(bytes.data, bytes.size);
	for (size_t i = 0; bytes.data[0] == 0xfe && i < count; i++)
		units[i] = GUINT16_FROM_BE(units[i]);
	glong read = 0;
	g_autofree char *text = g_utf16_to_utf8(units, (glong)count, &read, NULL, NULL);
	return (size_t)read * 2 == bytes.size ? g_steal_pointer(&text) : NULL;
}

/* Windows tools save UTF-16 with a byte order mark. */
static struct error *read_text(const char *path, char **text)
{
	g_autoptr(GBytes) content = NULL;
	TRY(file_read(path, MAX_CONFIG_SIZE, &content));
	gsize size;
	const char *data = g_bytes_get_data(content, &size);
	if (size >= 2 && (memcmp(data, "\xff\xfe", 2) == 0 || memcmp(data, "\xfe\xff", 2) == 0))
		*text = utf16_to_utf8(span_of_bytes(content));
	else if (!size || !memchr(data, '\0', size))
		*text = g_strndup(size ? data : "", size);
	if (!*text)
		return error_new(ERROR_USAGE, "%s is not a text file: save it as UTF-8", path);

	/* Text pasted from a web page has no-break spaces, which would become part of a name. */
	GString *plain = g_string_new(*text);
	g_string_replace(plain, "\u00a0", " ", 0);
	g_free(*text);
	*text = g_string_free(plain, false);
	return NULL;
}

static struct error *malformed_line(void)
{
	return error_new(ERROR_USAGE, "expected KEY = VALUE, a [SECTION] or a # comment");
}

/* A handler sees only a section's name, so it would take two of one name for one. */
static struct error *take_section(struct config_reader *reader, const char *line)
{
	if (!strchr(line, ']'))
		return malformed_line();
	g_free(reader->section);
	char *name = reader->section = g_strndup(line + 1, strcspn(line + 1, "]"));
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

static struct error *take_key(struct config_reader *reader, char *line)
{
	char *value = line;
	const char *key = strsep(&value, "=:");
	g_autofree char *name = clean_value(key);
	bool has_value = value && !strpbrk(key, ";#");
	g_autofree char *text = clean_value(has_value ? g_strchug(value) : "true");
	if (strpbrk(name, " \t"))
		return malformed_line();
	return reader->handler(reader->context, reader->section ?: "", name, text);
}

/* GKeyFile has no keys outside a section, and inih has this dialect only as Debian builds it. */
static struct error *take_lines(struct config_reader *reader, const char *path, const char *rest)
{
	if (g_str_has_prefix(rest, UTF8_MARK))
		rest += strlen(UTF8_MARK);
	for (int number = 1; *rest; number++) {
		size_t length = strcspn(rest, "\r\n");
		g_autofree char *line = g_strstrip(g_strndup(rest, length));
		rest += length;
		rest += *rest == '\r';
		rest += *rest == '\n';
		if (!*line || strchr(";#", *line))
			continue;
		TRY(error_wrap(*line == '[' ? take_section(reader, line) : take_key(reader, line),
			       "%s, line %d", path, number));
	}
	return NULL;
}

struct error *config_read(const char *path, config_handler *handler, void *context)
{
	g_autofree char *text = NULL;
	g_autoptr(GHashTable) sections =
		g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	struct config_reader reader = { NULL, sections, handler, context };
	struct error *err = read_text(path, &text) ?: take_lines(&reader, path, text);
	g_free(reader.section);
	if (err)
		err->code = ERROR_USAGE;
	return err;
}
