#include "agent/probe_sites/usdt_sites.h"

#include "agent/probe_sites/near_misses.h"
#include "agent/probe_sites/usdt_arguments.h"

#define NOTE_OWNER "stapsdt"

enum {
	NOTE_TYPE = 3,
	NOTES_SIZE_MAX = 16 << 20,
};

struct usdt_note {
	uint64_t address, semaphore;
	const char *provider, *name, *arguments;
};

/* base is the address of .stapsdt.base, or 0. Tools such as prelink move it, and not the notes. */
static bool parse_note(struct span content, uint64_t base, struct usdt_note *note)
{
	struct cursor cursor = cursor_over(content);
	note->address = cursor_u64(&cursor);
	uint64_t linked_base = cursor_u64(&cursor);
	note->semaphore = cursor_u64(&cursor);
	note->provider = cursor_string(&cursor);
	note->name = cursor_string(&cursor);
	note->arguments = cursor_string(&cursor);
	uint64_t shift = base && linked_base ? base - linked_base : 0;
	note->address += shift;
	note->semaphore += note->semaphore ? shift : 0;
	return !cursor.overrun;
}

/* An array of struct usdt_note, whose strings live as long as elf. */
static GArray *read_notes(Elf *elf)
{
	GArray *notes = g_array_new(false, false, sizeof(struct usdt_note));
	GElf_Shdr header;
	uint64_t base = elf_section_named(elf, ".stapsdt.base", &header) ? header.sh_addr : 0;
	Elf_Scn *section = elf_section_named(elf, ".note.stapsdt", &header);
	Elf_Data *data =
		section && header.sh_size <= NOTES_SIZE_MAX ? elf_getdata(section, NULL) : NULL;
	GElf_Nhdr found;
	size_t owner, content;
	for (size_t at = 0; data && (at = gelf_getnote(data, at, &found, &owner, &content));) {
		const uint8_t *bytes = data->d_buf;
		struct usdt_note note;
		if (found.n_type == NOTE_TYPE && found.n_namesz == sizeof(NOTE_OWNER) &&
		    memcmp(bytes + owner, NOTE_OWNER, sizeof(NOTE_OWNER)) == 0 &&
		    parse_note((struct span){ bytes + content, found.n_descsz }, base, &note))
			g_array_append_val(notes, note);
	}
	return notes;
}

static bool find_variable(void *context, const char *name, uint64_t *address)
{
	const GArray *variables = context;
	bool found = false;
	for (unsigned i = 0; i < variables->len; i++) {
		const struct binary_symbol *symbol =
			&g_array_index(variables, struct binary_symbol, i);
		if (!g_str_equal(symbol->name, name))
			continue;
		if (found && symbol->address != *address)
			return false;
		found = true;
		*address = symbol->address;
	}
	return found;
}

static bool has_site(const GArray *sites, uint64_t offset)
{
	for (unsigned i = 0; i < sites->len; i++)
		if (g_array_index(sites, struct probe_site, i).offset == offset)
			return true;
	return false;
}

static struct error *add_site(const ProbedBinary *binary, const struct usdt_note *note,
			      GArray *sites)
{
	struct probe_site site = { 0 };
	/* A linker keeps the notes of code that it has discarded or folded. */
	if (!note->address || !probed_binary_offset(binary, note->address, true, &site.offset) ||
	    has_site(sites, site.offset))
		return NULL;
	if (sites->len == PROBE_FILE_SITES_MAX)
		return error_new(ERROR_LIMIT, "the probe has more than %d sites",
				 PROBE_FILE_SITES_MAX);
	if (note->semaphore &&
	    !probed_binary_offset(binary, note->semaphore, false, &site.semaphore_offset))
		return error_new(ERROR_INVALID,
				 "the probe's semaphore lies outside the file's data, where the "
				 "kernel cannot set it");
	struct usdt_context context = { binary->code.architecture.elf_machine, note->address,
					binary->variables, find_variable };
	usdt_arguments_parse(note->arguments, &context, &site);
	g_array_append_val(sites, site);
	return NULL;
}

static char *spell(const char *provider, const char *name)
{
	return provider ? g_strjoin(":", provider, name, NULL) : g_strdup(name);
}

static struct error *explain_missing(const GArray *notes, const ProbeName *name)
{
	if (!notes->len)
		return error_new(ERROR_NOT_FOUND,
				 "it was built without USDT probes; probe a function with uprobe:");
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	for (unsigned i = 0; i < notes->len; i++) {
		const struct usdt_note *note = &g_array_index(notes, struct usdt_note, i);
		g_ptr_array_add(names, spell(name->provider ? note->provider : NULL, note->name));
	}
	g_autofree char *suggestion = near_misses_suggest(name->name, names);
	g_autofree char *wanted = spell(name->provider, name->name);
	if (!suggestion)
		suggestion = near_misses_suggest(wanted, names);
	return error_new(ERROR_NOT_FOUND, "it has no USDT probe %s%s `readelf -n` lists its probes",
			 wanted, suggestion ?: ".");
}

struct error *usdt_sites_find(const ProbedBinary *binary, const ProbeName *name, GArray *sites)
{
	/* DTrace, and so many manuals, write "query-start" for query__start. */
	g_auto(GStrv) words = g_strsplit(name->name, "-", -1);
	g_autofree char *wanted = g_strjoinv("__", words);
	g_autoptr(GArray) notes = read_notes(binary->elf);
	for (unsigned i = 0; i < notes->len; i++) {
		const struct usdt_note *note = &g_array_index(notes, struct usdt_note, i);
		if ((g_str_equal(note->name, wanted) || g_str_equal(note->name, name->name)) &&
		    (!name->provider || g_str_equal(note->provider, name->provider)))
			TRY(add_site(binary, note, sites));
	}
	return sites->len ? NULL : explain_missing(notes, name);
}
