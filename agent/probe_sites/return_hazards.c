#include "agent/probe_sites/return_hazards.h"

#include "agent/probe_sites/calls.h"
#include "shared/symbols/demangle.h"

enum {
	DECODED_BYTES_MAX = 4 << 20,
};

/* The patterns leave out the underscores that names start with. */
static const char *const return_twice[] = { "setjmp", "sigsetjmp", "getcontext", NULL };
static const char *const switch_stacks[] = { "swapcontext", "*_fcontext", "coroutine_transfer",
					     NULL };
static const char *const throwers[] = { "cxa_throw*",       "cxa_rethrow*",
					"cxa_bad_*",        "Unwind_RaiseException",
					"Unwind_*_Rethrow", "Unwind_ForcedUnwind",
					"pthread_exit",     NULL };
static const char *const read_caller[] = { "dlsym",    "dlvsym",        "mcount",
					   "fentry__", "Unwind_Resume", NULL };
static const char *const never_called[] = { "restore_rt", "dl_runtime_*", "*.cold", "*.cold.*",
					    NULL };
static const char *const load_for_caller[] = { "dlopen", "dlmopen", NULL };
static const char *const call_back[] = { "qsort",        "qsort_r",         "bsearch",
					 "pthread_once", "dl_iterate_phdr", NULL };
/* operator delete, std::terminate and the clocks. */
static const char *const never_throw[] = { "Zdl*", "Zda*", "ZSt9terminatev", "ZNSt6chrono*", NULL };

static const struct {
	const char *const *patterns;
	const char *reason;
	bool certain;
} hazards[] = {
	{ return_twice, "returns twice", true },
	{ switch_stacks, "switches stacks", true },
	{ throwers, "unwinds the stack", true },
	{ read_caller, "reads its return address", true },
	{ never_called, "is entered without a call", true },
	{ load_for_caller, "searches the library path of the file that it returns to", false },
	{ call_back, "calls back into code that may throw an exception", false },
};

static bool is_among(const char *name, const char *const *patterns)
{
	name += strspn(name, "_");
	for (; *patterns; patterns++)
		if (g_pattern_match_simple(*patterns, name))
			return true;
	return false;
}

static struct error *refuse(const char *what, const char *reason, bool certain)
{
	return error_new(ERROR_USAGE, "%s %s, so a return probe %s the program; use uprobe:%s",
			 what, reason, certain ? "would break" : "may break",
			 certain ? " instead"
				 : ", or pass " UNSAFE_RETURNS_FLAG
				   " if you know that this never happens");
}

struct error *return_hazards_check_binary(const ProbedBinary *binary)
{
	if (binary->is_go)
		return error_new(ERROR_USAGE,
				 "it is a Go program, and a return probe would crash it when a "
				 "goroutine's stack moves; use uprobe: instead");
	return NULL;
}

static struct error *check_names(const ProbedBinary *binary, uint64_t address, bool unsafe)
{
	if (address == binary->code.entry)
		return refuse("the entry point", "is entered without a call", true);
	for (unsigned i = probed_binary_search(binary, address);
	     i < binary->functions->len && probed_binary_function(binary, i)->address == address;
	     i++) {
		const char *name = probed_binary_function(binary, i)->name;
		for (unsigned k = 0; k < G_N_ELEMENTS(hazards); k++)
			if ((hazards[k].certain || !unsafe) && is_among(name, hazards[k].patterns))
				return refuse(name, hazards[k].reason, hazards[k].certain);
	}
	return NULL;
}

/* _ZGV starts the vector forms of C functions, as in libmvec. */
static bool is_mangled(const char *name)
{
	return (g_str_has_prefix(name, "_Z") && !g_str_has_prefix(name, "_ZGV")) ||
	       g_str_has_prefix(name, "_RN");
}

static bool is_unwinding_import(const char *name)
{
	return is_mangled(name) || g_str_has_prefix(name, "__cxa_throw") ||
	       g_str_equal(name, "_Unwind_RaiseException") || g_str_equal(name, "swapcontext");
}

/* Whether it has C++, Rust or coroutines. Plain C leaves a function by returning or by longjmp. */
static bool leaves_frames_behind(const ProbedBinary *binary)
{
	for (unsigned i = 0; i < binary->imports->len; i++)
		if (is_unwinding_import(binary->imports->pdata[i]))
			return true;
	for (unsigned i = 0; i < binary->functions->len; i++) {
		const char *name = probed_binary_function(binary, i)->name;
		if (is_mangled(name) || g_str_has_suffix(name, "jump_fcontext"))
			return true;
	}
	return false;
}

/* A search through all that some functions call, directly or not. */
typedef struct call_search {
	const ProbedBinary *binary;
	GHashTable *visited; /* addresses */
	GArray *pending;     /* uint64_t */
	uint64_t decoded;
} CallSearch;

static void call_search_clear(CallSearch *search)
{
	g_hash_table_unref(search->visited);
	g_array_unref(search->pending);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(CallSearch, call_search_clear)

static bool is_hazardous_callee(const char *name)
{
	return is_among(name, throwers) || is_among(name, switch_stacks) ||
	       is_among(name, call_back);
}

static char *describe_call(const char *name)
{
	g_autofree char *shown = demangle_symbol(name);
	return g_strconcat("a call of ", shown, NULL);
}

/* These return what may unwind or switch the stack, in words, or NULL. The caller frees it. */
static char *visit_stub(CallSearch *search, const struct binary_symbol *target)
{
	if (is_hazardous_callee(target->name) ||
	    (!target->address && is_mangled(target->name) && !is_among(target->name, never_throw)))
		return describe_call(target->name);
	/* A damaged file's stub could lead to itself. */
	if (target->address &&
	    !g_hash_table_contains(search->binary->stubs, GSIZE_TO_POINTER(target->address)))
		g_array_append_val(search->pending, target->address);
	return NULL;
}

static char *visit_function(CallSearch *search, uint64_t address)
{
	const ProbedBinary *binary = search->binary;
	struct function_extent function = probed_binary_extent(binary, address);
	if (function.size && !g_hash_table_add(search->visited, GSIZE_TO_POINTER(function.address)))
		return NULL;
	unsigned index = probed_binary_search(binary, function.address);
	const struct binary_symbol *symbol =
		index < binary->functions->len ? probed_binary_function(binary, index) : NULL;
	const char *name = symbol && symbol->address == function.address ? symbol->name : "";
	if (is_hazardous_callee(name))
		return describe_call(name);
	/* It only goes on with an exception that a callee has thrown. */
	if (g_str_equal(name, "_Unwind_Resume") || is_among(name, never_throw))
		return NULL;
	search->decoded += MIN(function.size, DECODED_BYTES_MAX);
	if (search->decoded > DECODED_BYTES_MAX)
		return g_strdup("more code than can be checked");
	return calls_list(binary, function, search->pending)
		       ? NULL
		       : g_strdup("a call or jump through a pointer");
}

static char *find_hazardous_call(const ProbedBinary *binary, const GArray *addresses)
{
	g_auto(CallSearch) search = { binary, g_hash_table_new(NULL, NULL),
				      g_array_copy((GArray *)addresses) };
	char *found = NULL;
	for (unsigned i = 0; !found && i < search.pending->len; i++) {
		uint64_t address = g_array_index(search.pending, uint64_t, i);
		struct binary_symbol target;
		found = probed_binary_follow_stub(binary, address, &target)
				? visit_stub(&search, &target)
				: visit_function(&search, address);
	}
	return found;
}

struct error *return_hazards_check(const ProbedBinary *binary, const GArray *addresses, bool unsafe)
{
	for (unsigned i = 0; i < addresses->len; i++)
		TRY(check_names(binary, g_array_index(addresses, uint64_t, i), unsafe));
	if (unsafe || !leaves_frames_behind(binary))
		return NULL;
	g_autofree char *call = find_hazardous_call(binary, addresses);
	if (!call)
		return NULL;
	g_autofree char *what = g_strconcat("the function can reach ", call, ", from where", NULL);
	return refuse(what, "an exception, a panic or a coroutine may leave it", false);
}
