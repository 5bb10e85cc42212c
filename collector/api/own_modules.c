#include "collector/api/own_modules.h"

#include "collector/api/parameters.h"
#include "collector/query/exec/scope_scan.h"
#include "shared/units.h"

enum {
	SCOPES_KEPT = 64,
	KEPT_SECONDS = 600,
	/* Older samples may arrive late, so a search of all time holds only briefly. */
	COMPLETE_SECONDS = 60,
};

struct finding {
	SampledModules *modules;
	int64_t found_us;
	bool is_complete; /* the search went back to the oldest sample */
};

/* perf and gdb ask for one module after the other, and one search answers for most of them. */
struct own_modules {
	GMutex lock;
	GHashTable *findings; /* by scope */
};

static void finding_free(void *finding)
{
	sampled_modules_free(((struct finding *)finding)->modules);
	g_free(finding);
}

OwnModules *own_modules_new(void)
{
	OwnModules *modules = g_new(OwnModules, 1);

	g_mutex_init(&modules->lock);
	modules->findings = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, finding_free);
	return modules;
}

void own_modules_free(OwnModules *modules)
{
	if (!modules)
		return;
	g_hash_table_unref(modules->findings);
	g_mutex_clear(&modules->lock);
	g_free(modules);
}

/* Sets *is_complete if a module that was not found can only be in the latest samples. */
static bool was_found(OwnModules *own, const char *scope, const struct module_id *module,
		      bool *is_complete)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&own->lock);
	const struct finding *finding = g_hash_table_lookup(own->findings, scope);

	if (!finding)
		return false;

	int64_t seconds = (g_get_monotonic_time() - finding->found_us) / G_USEC_PER_SEC;
	*is_complete = finding->is_complete && seconds < COMPLETE_SECONDS;
	return seconds < KEPT_SECONDS && sampled_modules_have(finding->modules, module);
}

/* Takes modules. */
static void keep(OwnModules *own, const char *scope, SampledModules *modules, bool is_complete)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&own->lock);
	struct finding finding = { modules, g_get_monotonic_time(), is_complete };

	if (g_hash_table_size(own->findings) >= SCOPES_KEPT)
		g_hash_table_remove_all(own->findings);
	g_hash_table_insert(own->findings, g_strdup(scope), g_memdup2(&finding, sizeof(finding)));
}

struct error *own_modules_have(struct service *service, const Request *request,
			       const struct module_id *module, bool *has)
{
	/* Most downloads are of recent samples. 0 stands for all the rest. */
	static const int64_t hours_back[] = { 1, 6, 24, 72, 168, 336, 720, 0 };
	int64_t now_ns = catalog_now(service->catalog, NULL);
	g_autoptr(Selection) selection = NULL;
	g_autoptr(SampledModules) found = NULL;
	bool was_complete = false;

	TRY(parameters_read_selection(request, now_ns, &selection));
	*has = was_found(service->own_modules, request_scope(request), module, &was_complete);
	for (size_t i = 0; !*has && i < (was_complete ? 1 : G_N_ELEMENTS(hours_back)); i++) {
		selection->from_ns =
			hours_back[i] ? now_ns - hours_back[i] * NS_PER_HOUR : INT64_MIN;
		TRY(scope_find_modules(service_query_context(service, request), selection, &found));
		selection->to_ns = selection->from_ns;
		*has = sampled_modules_have(found, module);
	}
	if (found && (*has || !was_complete))
		keep(service->own_modules, request_scope(request), g_steal_pointer(&found),
		     selection->from_ns == INT64_MIN);
	return NULL;
}
