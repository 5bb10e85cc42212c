/* Reads stored samples to learn what belongs to a selection's scope: see query/scope.h. */
#pragma once

#include "collector/query/plan.h"

/*
 * For a scope of tasks, sets the selection's presence for a plan with these needs. Until then, such
 * a selection takes no stream. damaged, which may be NULL, gets what could not be read.
 */
struct error *scope_find_presence(struct query_context context, struct selection *selection,
				  struct plan_needs needs, GHashTable *damaged);

/* The modules that have a frame in some samples. */
typedef struct sampled_modules SampledModules;

/*
 * Adds those of all of the scope's samples in the selection's hosts and time. If *modules is NULL,
 * it is made, also on failure.
 */
struct error *scope_find_modules(struct query_context context, const struct selection *selection,
				 SampledModules **modules);
void sampled_modules_free(SampledModules *modules);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SampledModules, sampled_modules_free)

/* Whether a frame lies in the module. A source module, which all processes share, never counts. */
bool sampled_modules_have(const SampledModules *modules, const struct module_id *module);

/* Whether a frame lies in the function at this offset of a source module. */
bool sampled_modules_have_function(const SampledModules *modules, const struct module_id *module,
				   uint64_t offset);
