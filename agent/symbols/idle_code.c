#include "agent/symbols/idle_code.h"

#include "agent/symbols/kallsyms.h"

/* The linker gathers such functions between two markers, whatever they are called. */
static const struct {
	const char *start, *end;
	enum idle_hint hint;
} sections[] = {
	{ "__cpuidle_text_start", "__cpuidle_text_end", IDLE_HINT_LOOP },
	{ "__irqentry_text_start", "__irqentry_text_end", IDLE_HINT_INTERRUPT },
	{ "__softirqentry_text_start", "__softirqentry_text_end", IDLE_HINT_INTERRUPT },
};

struct range {
	uint64_t start, end;
	unsigned hint;
};

struct idle_code {
	GArray *functions; /* struct range, in order; none has IDLE_HINT_OTHER */
	struct range sections[G_N_ELEMENTS(sections)];
	bool has_loop;
};

static bool add_marker(IdleCode *code, uint64_t address, const char *name)
{
	for (size_t i = 0; i < G_N_ELEMENTS(sections) && name[0] == '_'; i++) {
		if (g_str_equal(name, sections[i].start))
			code->sections[i].start = address;
		else if (g_str_equal(name, sections[i].end))
			code->sections[i].end = address;
		else
			continue;
		return true;
	}
	return false;
}

static void add_symbol(void *context, uint64_t address, const char *name)
{
	IdleCode *code = context;
	GArray *functions = code->functions;
	struct range *last =
		functions->len ? &g_array_index(functions, struct range, functions->len - 1) : NULL;

	if (last && !last->end && address > last->start)
		last->end = address;
	/* The marker of an empty section would lend its meaning to the function that follows. */
	unsigned hint =
		add_marker(code, address, name) ? IDLE_HINT_OTHER : idle_hint_of_function(name);
	code->has_loop |= hint == IDLE_HINT_LOOP;
	if (hint == IDLE_HINT_OTHER)
		return;
	if (last && !last->end)
		last->hint |= hint;
	else
		g_array_append_vals(functions, &(struct range){ address, 0, hint }, 1);
}

static struct error *read_file(const char *kallsyms, IdleCode **out)
{
	g_autoptr(IdleCode) code = g_rc_box_new0(IdleCode);

	code->functions = g_array_new(false, false, sizeof(struct range));
	TRY(kallsyms_visit_image(kallsyms, add_symbol, code));
	if (!code->has_loop)
		return error_new(ERROR_NOT_FOUND, "%s lists no idle loop", kallsyms);
	*out = g_steal_pointer(&code);
	return NULL;
}

/* The kernel is slow to list its symbols, and each burst starts streams that need them again. */
struct error *idle_code_read(const char *kallsyms, IdleCode **code)
{
	static IdleCode *running;
	if (!g_str_equal(kallsyms, KALLSYMS_PATH))
		return read_file(kallsyms, code);
	if (!running)
		TRY(read_file(kallsyms, &running));
	*code = g_rc_box_acquire(running);
	return NULL;
}

static void clear_code(void *code)
{
	g_array_unref(((IdleCode *)code)->functions);
}

void idle_code_free(IdleCode *code)
{
	if (code)
		g_rc_box_release_full(code, clear_code);
}

static int compare_with_range(const void *key, const void *item)
{
	uint64_t address = *(const uint64_t *)key;
	const struct range *range = item;

	return address < range->start ? -1 : address >= range->end;
}

unsigned idle_code_hint(const IdleCode *code, uint64_t address)
{
	for (size_t i = 0; i < G_N_ELEMENTS(sections); i++) {
		if (code->sections[i].start && !compare_with_range(&address, &code->sections[i]))
			return sections[i].hint;
	}

	const struct range *function =
		bsearch(&address, code->functions->data, code->functions->len, sizeof(struct range),
			compare_with_range);
	return function ? function->hint : IDLE_HINT_OTHER;
}
