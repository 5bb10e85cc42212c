#include "collector/query/exec/scope_scan.h"

#include <inttypes.h>

#include "collector/query/exec/scan.h"
#include "collector/query/overlap.h"
#include "collector/query/presence.h"
#include "collector/query/scope.h"
#include "shared/symbols/source_module.h"

static struct selection *select_hosts_and_time(const struct selection *asked, bool with_hosts)
{
	struct selection *selection = selection_of_scope(asked);

	selection->from_ns = asked->from_ns;
	selection->to_ns = asked->to_ns;
	for (unsigned i = 0; with_hosts && i < asked->hosts->len; i++)
		g_ptr_array_add(selection->hosts, g_strdup(asked->hosts->pdata[i]));
	return selection;
}

static void copy_damage(void *name, void *reason, void *damaged)
{
	g_hash_table_insert(damaged, g_strdup(name), g_strdup(reason));
}

static struct error *mark_sampled_events(struct query *query, struct plan_needs needs)
{
	struct query_plan *plan = query->plan;
	struct filter filter = filter_make(query->selection, plan, query->groups, ALL_EVENTS);

	needs.whole_days = true;
	if (!scan_has_cells(query, &filter, NULL))
		TRY(query_plan_remake(plan, needs));
	for (unsigned i = 0; i < plan->streams->len; i++) {
		struct plan_stream *stream = plan->streams->pdata[i];

		/* A sample is the scope's even if another stream counts in its place. */
		g_clear_pointer(&stream->overlap, overlap_free);
		stream->sampled =
			g_new0(atomic_bool, json_array_size(stream->described_events) + 1);
	}
	query->totals = totals_new(plan->events->len, NULL);
	return scan_run(query, &(struct query_options){ .all_events = true }, query->totals);
}

/* Takes selection. */
static struct error *add_presence(struct query_context context, struct selection *selection,
				  struct plan_needs needs, GHashTable *damaged, Presence *presence)
{
	g_autoptr(Query) query = query_new(selection);

	selection->seeks_presence = true;
	query->event = ALL_EVENTS;
	TRY(query_plan_make_for(context, selection, needs, &query->plan));
	query->groups = groups_new(NULL, query->plan->budget);
	TRY(mark_sampled_events(query, needs));
	for (unsigned i = 0; i < query->plan->streams->len; i++) {
		const struct plan_stream *stream = query->plan->streams->pdata[i];
		struct stream_fields fields = { stream->host,
						stream->is_series ? NULL : stream->name,
						stream->labels, stream->described_events };

		presence_add(presence, &fields, stream->sampled);
	}
	if (damaged)
		g_hash_table_foreach(query->damaged, copy_damage, damaged);
	return NULL;
}

struct error *scope_find_presence(struct query_context context, struct selection *selection,
				  struct plan_needs needs, GHashTable *damaged)
{
	if (!selection->scopes_tasks)
		return NULL;
	presence_free(selection->presence);
	selection->presence = presence_new();
	TRY(add_presence(context, select_hosts_and_time(selection, true), needs, damaged,
			 selection->presence));
	/* If the named hosts have nothing, the warnings need to know what the others have. */
	if (!presence_is_empty(selection->presence) || selection->hosts->len == 0)
		return NULL;
	return add_presence(context, select_hosts_and_time(selection, false), needs, damaged,
			    selection->presence);
}

struct sampled_modules {
	GMutex mutex;
	GHashTable *locations; /* while they are found */
	GHashTable *names;     /* "ID" of a file, and "ID FUNCTION" of a source module */
};

void sampled_modules_free(SampledModules *modules)
{
	if (!modules)
		return;
	g_mutex_clear(&modules->mutex);
	g_hash_table_unref(modules->locations);
	g_hash_table_unref(modules->names);
	g_free(modules);
}

static struct error *note_locations(void *context, uint32_t group, const struct tree_node *nodes,
				    size_t count)
{
	SampledModules *modules = context;
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&modules->mutex);

	for (size_t i = 0; i < count; i++)
		g_hash_table_add(modules->locations, GUINT_TO_POINTER(nodes[i].location));
	return NULL;
}

static char *function_name(const char *module, uint64_t function)
{
	return g_strdup_printf("%s %" PRIu64, module, function);
}

static SampledModules *sampled_modules_new(void)
{
	SampledModules *modules = g_new0(SampledModules, 1);

	g_mutex_init(&modules->mutex);
	modules->locations = g_hash_table_new(NULL, NULL);
	modules->names = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	return modules;
}

struct error *scope_find_modules(struct query_context context, const struct selection *selection,
				 SampledModules **out)
{
	SampledModules *modules = *out = *out ?: sampled_modules_new();
	g_autoptr(Query) query = NULL;
	struct tree_consumer consumer = { note_locations, modules };

	TRY(query_open(context, select_hosts_and_time(selection, true), &query));
	TRY(query_sum(query, &(struct query_options){ .all_events = true,
						      .location_detail = LOCATION_MODULE,
						      .consumer = &consumer }));
	for (uint32_t i = 0; i < symbolizer_count(query->symbolizer); i++) {
		const struct location *location = location_at(query->symbolizer, i);

		if (g_hash_table_contains(modules->locations, GUINT_TO_POINTER(i)))
			g_hash_table_add(modules->names,
					 source_module_path(location->language)
						 ? function_name(location->name, location->offset)
						 : g_strdup(location->name));
	}
	g_hash_table_remove_all(modules->locations);
	return NULL;
}

bool sampled_modules_have(const SampledModules *modules, const struct module_id *module)
{
	char hex[MODULE_HEX_SIZE];

	return g_hash_table_contains(modules->names, module_id_hex(module, hex));
}

bool sampled_modules_have_function(const SampledModules *modules, const struct module_id *module,
				   uint64_t offset)
{
	char hex[MODULE_HEX_SIZE];
	g_autofree char *name =
		function_name(module_id_hex(module, hex), source_offset_function(offset));

	return g_hash_table_contains(modules->names, name);
}
