#include "collector/api/own_modules.h"

#include "collector/api/parameters.h"
#include "collector/query/exec/scope_scan.h"
#include "shared/units.h"

enum {
	SCOPES_KEPT = 64,
	KEPT_SECONDS = 600,
};

struct finding {
	SampledModules *modules;
	int64_t until_us;
};

/* perf asks for one module after the other, and one search finds most of them. */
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

static bool was_found(OwnModules *own, const char *scope, const struct module_id *module)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&own->lock);
	const struct finding *finding = g_hash_table_lookup(own->findings, scope);

	return finding && g_get_monotonic_time() < finding->until_us &&
	       sampled_modules_have(finding->modules, module);
}

/* Takes modules. */
static void keep(OwnModules *own, const char *scope, SampledModules *modules)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&own->lock);
	struct finding finding = { modules, g_get_monotonic_time() +
						    (int64_t)KEPT_SECONDS * G_USEC_PER_SEC };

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

	TRY(parameters_read_selection(request, now_ns, &selection));
	*has = was_found(service->own_modules, request_scope(request), module);
	for (size_t i = 0; !*has && i < G_N_ELEMENTS(hours_back); i++) {
		g_autoptr(SampledModules) found = NULL;

		selection->from_ns =
			hours_back[i] ? now_ns - hours_back[i] * NS_PER_HOUR : INT64_MIN;
		TRY(scope_find_modules(service_query_context(service, request), selection, &found));
		selection->to_ns = selection->from_ns;
		*has = sampled_modules_have(found, module);
		if (*has)
			keep(service->own_modules, request_scope(request), g_steal_pointer(&found));
	}
	return NULL;
}
