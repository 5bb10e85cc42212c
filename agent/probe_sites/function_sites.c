#include "agent/probe_sites/function_sites.h"

#include "agent/probe_sites/calls.h"
#include "agent/probe_sites/near_misses.h"
#include "agent/probe_sites/return_hazards.h"
#include "agent/probe_sites/site.h"
#include "shared/symbols/demangle.h"

#define IDENTIFIER_CHARACTERS G_CSET_A_2_Z G_CSET_a_2_z G_CSET_DIGITS "_"

enum {
	IMPLEMENTATIONS_SHOWN = 12,
	SUGGESTED_NAMES_MAX = 1 << 18,
};

/* A compiler's copies and parts of a function. They take other arguments, or are never called. */
static const char *const derived_marks[] = { ".isra.", ".constprop.", ".part.", ".cold", NULL };

/* What keeps the names of static functions apart, and changes nothing else. */
static const char *const unique_marks[] = { ".lto_priv.", ".llvm.", ".__uniq.", ".abi0", NULL };

static const char *find_mark(const char *name, const char *const *marks)
{
	const char *first = NULL;
	for (; *marks; marks++) {
		const char *at = strstr(name, *marks);
		if (at && (!first || at < first))
			first = at;
	}
	return first;
}

static char *cut_at(const char *name, const char *end)
{
	return end ? g_strndup(name, end - name) : g_strdup(name);
}

/* Leaves out what stands in brackets, but for the type that a Rust method's name starts with. */
static char *without_brackets(const char *name, char open, char close)
{
	GString *plain = g_string_new(NULL);
	for (unsigned depth = 0; *name; name++) {
		if (*name == open && plain->len && !g_str_has_suffix(plain->str, "operator") &&
		    !g_str_has_suffix(plain->str, "operator<"))
			depth++;
		else if (*name == close && depth)
			depth--;
		else if (!depth)
			g_string_append_c(plain, *name);
	}
	return g_string_free(plain, false);
}

/* Without the tags of C++, such as [abi:cxx11], and the arguments of templates and generics. */
static char *short_name(const char *demangled)
{
	g_autofree char *untagged = without_brackets(demangled, '[', ']');
	char *plain = without_brackets(untagged, '<', '>');
	if (g_str_has_suffix(plain, "::"))
		plain[strlen(plain) - 2] = '\0';
	return g_strchomp(plain);
}

/* A piece of the name that its symbol holds, even mangled. It spares demangling all symbols. */
static char *literal_part(const char *wanted)
{
	if (strstr(wanted, "operator"))
		return g_strdup("");
	g_autofree char *called = without_brackets(wanted, '(', ')');
	g_autofree char *plain = short_name(called);
	const char *colon = strrchr(plain, ':');
	const char *start = colon ? colon + 1 : plain;
	start += strcspn(start, IDENTIFIER_CHARACTERS);
	return g_strndup(start, strspn(start, IDENTIFIER_CHARACTERS));
}

static bool equal_but_for_spaces(const char *a, const char *b)
{
	for (;; a++, b++) {
		a += strspn(a, " ");
		b += strspn(b, " ");
		if (*a != *b || !*a)
			return *a == *b;
	}
}

static bool has_name(const char *symbol, const char *wanted)
{
	g_autofree char *plain = cut_at(symbol, find_mark(symbol, unique_marks));
	g_autofree char *demangled = demangle_symbol(plain);
	g_autofree char *brief = short_name(demangled);
	g_autofree char *signature = strchr(wanted, '(') ? demangle_signature(plain) : NULL;
	return g_str_equal(plain, wanted) || equal_but_for_spaces(demangled, wanted) ||
	       g_str_equal(brief, wanted) || (signature && equal_but_for_spaces(signature, wanted));
}

struct matches {
	GPtrArray *functions; /* const struct binary_symbol *, one for each address, in order */
	const char *copy;     /* a copy that some callers call instead, or NULL */
	bool is_ifunc;
};

static void match_symbol(const ProbedBinary *binary, const struct binary_symbol *symbol,
			 const char *wanted, struct matches *matches)
{
	const char *mark = binary->is_go ? NULL : find_mark(symbol->name, derived_marks);
	g_autofree char *origin = cut_at(symbol->name, mark);
	bool exact = g_str_equal(symbol->name, wanted);
	if (!exact && !has_name(origin, wanted))
		return;
	if (mark && !exact) {
		if (!strstr(mark, ".cold"))
			matches->copy = symbol->name;
		return;
	}
	matches->is_ifunc |= symbol->type == STT_GNU_IFUNC;
	GPtrArray *found = matches->functions;
	const struct binary_symbol *last = found->len ? found->pdata[found->len - 1] : NULL;
	if (!last || last->address != symbol->address)
		g_ptr_array_add(found, (void *)symbol);
}

/*
 * An old version of a function often just calls the new one, and so does a wrapper that Go makes
 * for another ABI. A probe on both would count such a call twice.
 */
static bool wraps_namesake(const ProbedBinary *binary, const struct binary_symbol *symbol,
			   const GPtrArray *functions)
{
	if (functions->len == 1 || (symbol->local && !binary->is_go))
		return false;
	g_autoptr(GArray) targets = g_array_new(false, false, sizeof(uint64_t));
	calls_list(binary, probed_binary_extent(binary, symbol->address), targets);
	for (unsigned k = 0; k < targets->len; k++) {
		struct binary_symbol target;
		if (probed_binary_follow_stub(binary, g_array_index(targets, uint64_t, k), &target))
			g_array_index(targets, uint64_t, k) = target.address;
	}
	for (unsigned i = 0; i < functions->len; i++) {
		const struct binary_symbol *other = functions->pdata[i];
		if (!binary->is_go && !g_str_equal(other->name, symbol->name))
			continue;
		for (unsigned k = 0; k < targets->len; k++)
			if (g_array_index(targets, uint64_t, k) == other->address)
				return true;
	}
	return false;
}

static struct error *refuse_ifunc(const ProbedBinary *binary, const char *wanted)
{
	g_autofree char *prefix = g_strconcat("__", wanted, "_", NULL);
	g_autoptr(GString) names = g_string_new(NULL);
	for (unsigned i = 0, shown = 0; i < binary->functions->len && shown < IMPLEMENTATIONS_SHOWN;
	     i++) {
		const char *name = probed_binary_function(binary, i)->name;
		if (g_str_has_prefix(name, prefix) && !strstr(name, "_chk") &&
		    !strstr(name, "ifunc"))
			g_string_append_printf(names, "%s%s", shown++ ? ", " : ", such as ", name);
	}
	return error_new(
		ERROR_USAGE,
		"%s is an IFUNC, which only chooses an implementation when the file is "
		"loaded; probe the implementation that a CPU profile of this host shows%s%s",
		wanted, names->str,
		binary->has_all_names ? "" : ", after installing the file's debug symbols");
}

static char *suggest_functions(const ProbedBinary *binary, const char *wanted)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	for (unsigned i = 0; i < MIN(binary->functions->len, SUGGESTED_NAMES_MAX); i++) {
		const char *symbol = probed_binary_function(binary, i)->name;
		g_autofree char *name = demangle_symbol(symbol);
		if (!strstr(symbol, ".cold"))
			g_ptr_array_add(names, strchr(wanted, '(') ? demangle_signature(symbol)
								   : short_name(name));
	}
	return near_misses_suggest(wanted, names);
}

static struct error *explain_missing(const ProbedBinary *binary, const char *wanted,
				     const char *copy)
{
	if (copy)
		return error_new(ERROR_NOT_FOUND,
				 "the compiler has replaced %s by a copy whose arguments may "
				 "differ; probe %s",
				 wanted, copy);
	for (unsigned i = 0; i < binary->imports->len; i++)
		if (has_name(binary->imports->pdata[i], wanted))
			return error_new(
				ERROR_NOT_FOUND,
				"it only calls %s; name the library that defines it, as in "
				"uprobe:libc:malloc",
				wanted);
	g_autofree char *suggestion = suggest_functions(binary, wanted);
	return error_new(
		ERROR_NOT_FOUND, "it has no function %s%s %s", wanted, suggestion ?: ".",
		binary->has_all_names
			? "A function that is always inlined cannot be probed"
			: "It is stripped: install its debug symbols to probe the functions "
			  "that it does not export");
}

static struct error *find_addresses(const ProbedBinary *binary, const char *wanted,
				    GArray *addresses, char **warning)
{
	g_autoptr(GPtrArray) functions = g_ptr_array_new();
	struct matches matches = { functions };
	g_autofree char *literal = literal_part(wanted);
	for (unsigned i = 0; i < binary->functions->len; i++)
		if (strstr(probed_binary_function(binary, i)->name, literal))
			match_symbol(binary, probed_binary_function(binary, i), wanted, &matches);
	if (!functions->len)
		return explain_missing(binary, wanted, matches.copy);
	if (matches.is_ifunc)
		return refuse_ifunc(binary, wanted);
	if (functions->len > PROBE_FILE_SITES_MAX)
		return error_new(ERROR_LIMIT,
				 "%u functions are called %s, and at most %d can be probed; name "
				 "one by its template arguments or its mangled name",
				 functions->len, wanted, PROBE_FILE_SITES_MAX);
	for (unsigned i = 0; i < functions->len; i++) {
		const struct binary_symbol *symbol = functions->pdata[i];
		if (!wraps_namesake(binary, symbol, functions))
			g_array_append_val(addresses, symbol->address);
	}
	if (matches.copy)
		*warning = g_strdup_printf("calls that the compiler has sent to its copy %s are "
					   "not seen; probe that too",
					   matches.copy);
	return NULL;
}

struct error *function_sites_find(const ProbedBinary *binary, const ProbeName *name,
				  bool unsafe_returns, GArray *sites, char **warning)
{
	bool hooks_return = probe_kind_hooks_return(name->kind);
	if (hooks_return)
		TRY(return_hazards_check_binary(binary));
	g_autoptr(GArray) addresses = g_array_new(false, false, sizeof(uint64_t));
	TRY(find_addresses(binary, name->name, addresses, warning));
	if (hooks_return)
		TRY(return_hazards_check(binary, addresses, unsafe_returns));
	for (unsigned i = 0; i < addresses->len; i++) {
		uint64_t address = g_array_index(addresses, uint64_t, i);
		/* The names of Go's functions have a package. Those of cgo's C have none. */
		struct probe_site site = { .is_go = binary->is_go && strchr(name->name, '.') };
		if (site.is_go)
			address = calls_skip_go_stack_check(binary, address);
		if (probed_binary_offset(binary, address, true, &site.offset))
			g_array_append_val(sites, site);
	}
	return sites->len ? NULL
			  : error_new(ERROR_INVALID,
				      "it holds no code of %s; name the binary, not its debug file",
				      name->name);
}
