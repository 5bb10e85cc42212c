#include "agent/symbols/kallsyms.h"

#include <errno.h>
#include <stdio.h>

#include "agent/symbols/access.h"
#include "shared/files.h"
#include "shared/symbols/symbol_file.h"

enum {
	LINE_SIZE = 1024, /* the kernel's names end at 512 bytes */
	NAME_BLOCK = 256 << 10,
	SYMBOLS_MAX = 1 << 21,
	SMALLEST_PAGE = 4096,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

/* "ADDRESS TYPE NAME", and for what is not in the image a tab and "[OWNER]". */
struct line {
	uint64_t address;
	bool is_code;
	const char *name, *owner;
	char text[LINE_SIZE];
};

static struct error *kallsyms_open(const char *path, FILE **file)
{
	g_auto(Fd) fd = access_open_regular(path);
	*file = fd < 0 ? NULL : fdopen(fd, "r");
	if (!*file)
		return error_new(ERROR_NOT_FOUND, "%s cannot be read", path);
	fd = -1;
	return NULL;
}

static bool line_read(FILE *file, struct line *line)
{
	while (fgets_unlocked(line->text, sizeof(line->text), file)) {
		char *at;
		line->address = strtoull(line->text, &at, 16);
		if (at[0] != ' ' || !at[1] || at[2] != ' ')
			continue;
		line->is_code = strchr("tTwW", at[1]);
		line->name = at + 3;
		at += 3 + strcspn(line->name, "\t\n");
		line->owner = at[0] == '\t' && at[1] == '[' ? at + 2 : NULL;
		*at = '\0';
		if (line->owner)
			at[2 + strcspn(line->owner, "]")] = '\0';
		return true;
	}
	return false;
}

/* Records what line says about the image's text; false once that has ended. */
static bool text_follow(struct kernel_text *text, const struct line *line)
{
	if (line->owner)
		return false;
	if (strcmp(line->name, "_text") == 0)
		*text = (struct kernel_text){ "_text", line->address };
	else if (!text->start_symbol && strcmp(line->name, "_stext") == 0)
		*text = (struct kernel_text){ "_stext", line->address };
	text->end = line->address;
	return strcmp(line->name, "_etext") != 0;
}

static struct error *text_check(const struct kernel_text *text, const char *path)
{
	if (!text->start_symbol)
		return error_new(ERROR_NOT_FOUND, "%s does not say where the kernel starts", path);
	if (!text->start)
		return error_new(ERROR_DENIED, "%s hides its addresses", path);
	return NULL;
}

struct error *kallsyms_find_text(const char *path, bool with_end, struct kernel_text *text)
{
	g_autoptr(FILE) file = NULL;
	TRY(kallsyms_open(path, &file));
	*text = (struct kernel_text){ 0 };
	struct line line;
	while (line_read(file, &line) && text_follow(text, &line))
		if (text->start_symbol &&
		    (!text->start || (!with_end && line.address > text->start)))
			break;
	return text_check(text, path);
}

char *kallsyms_name_at(const char *path, uint64_t address)
{
	g_autoptr(FILE) file = NULL;
	g_autoptr(Error) err = kallsyms_open(path, &file);
	struct line line;
	while (!err && line_read(file, &line))
		if (line.address == address)
			return g_strdup(line.name);
	return NULL;
}

static void symbols_add(GArray *symbols, GStringChunk *names, const struct line *line)
{
	/* Names with a '$' first mark code and data on Arm. */
	if (!line->is_code || line->name[0] == '$' || symbols->len >= SYMBOLS_MAX)
		return;
	struct symbol symbol = { line->address, 0, g_string_chunk_insert(names, line->name) };
	g_array_append_val(symbols, symbol);
}

/* Each symbol reaches to the next. So of several at one address the last counts, as in perf. */
static struct error *symbols_write(GArray *symbols, uint64_t start, uint64_t end,
				   struct symbol_file *file, int fd)
{
	struct symbol *all = (struct symbol *)symbols->data;
	for (guint i = 0; i < symbols->len; i++) {
		uint64_t next = i + 1 < symbols->len ? MIN(all[i + 1].start, end) : end;
		if (all[i].start >= start && all[i].start < next)
			all[file->count++] =
				(struct symbol){ all[i].start - start, next - start, all[i].name };
	}
	if (!file->count)
		return error_new(ERROR_NOT_FOUND, "the kernel lists none of its functions");
	file->symbols = all;
	return symbol_file_write(file, fd);
}

static struct error *kallsyms_check_read(FILE *file, const char *path)
{
	return ferror(file) ? error_errno(errno, "reading %s", path) : NULL;
}

struct error *kallsyms_visit_image(const char *path,
				   void (*visit)(void *context, uint64_t address, const char *name),
				   void *context)
{
	g_autoptr(FILE) file = NULL;
	TRY(kallsyms_open(path, &file));
	struct kernel_text text = { 0 };
	struct line line;
	for (bool more = true;
	     more && line_read(file, &line) && (text.start || !text.start_symbol);) {
		more = text_follow(&text, &line);
		if (line.is_code && !line.owner && line.name[0] != '$')
			visit(context, line.address, line.name);
	}
	TRY(kallsyms_check_read(file, path));
	return text_check(&text, path);
}

struct error *kallsyms_write_image(const char *path, const struct module_id *module, int fd)
{
	g_autoptr(FILE) file = NULL;
	TRY(kallsyms_open(path, &file));
	g_autoptr(GArray) symbols = g_array_new(FALSE, FALSE, sizeof(struct symbol));
	g_autoptr(GStringChunk) names = g_string_chunk_new(NAME_BLOCK);
	struct kernel_text text = { 0 };
	struct line line;
	while (line_read(file, &line) && text_follow(&text, &line))
		symbols_add(symbols, names, &line);
	TRY(kallsyms_check_read(file, path));
	TRY(text_check(&text, path));
	return symbols_write(symbols, text.start, text.end,
			     &(struct symbol_file){ .module = *module, .kernel_image = true }, fd);
}

static int symbol_compare(gconstpointer a, gconstpointer b)
{
	const struct symbol *left = a, *right = b;
	return (left->start > right->start) - (left->start < right->start);
}

struct error *kallsyms_write_module(const char *path, const char *name, uint64_t start,
				    uint64_t end, const struct module_id *module, int fd)
{
	g_autoptr(FILE) file = NULL;
	TRY(kallsyms_open(path, &file));
	g_autoptr(GArray) symbols = g_array_new(FALSE, FALSE, sizeof(struct symbol));
	g_autoptr(GStringChunk) names = g_string_chunk_new(NAME_BLOCK);
	uint64_t last = start;
	struct line line;
	while (line_read(file, &line)) {
		if (g_strcmp0(line.owner, name) != 0 || line.address < start || line.address >= end)
			continue;
		symbols_add(symbols, names, &line);
		if (line.is_code)
			last = MAX(last, line.address);
	}
	TRY(kallsyms_check_read(file, path));
	g_array_sort(symbols, symbol_compare);
	/* Nothing tells where the last function ends: it gets the rest of its page and one more. */
	end = MIN(end, (last | (SMALLEST_PAGE - 1)) + 1 + SMALLEST_PAGE);
	return symbols_write(symbols, start, end, &(struct symbol_file){ .module = *module }, fd);
}
