/* Writes each agent's metrics. They come from the catalog, so every collector gives the same. */
#pragma once

#include "collector/api/service.h"
#include "collector/query/selection.h"

typedef struct agent_metrics AgentMetrics;

struct error *agent_metrics_read(struct service *service, const struct selection *selection,
				 AgentMetrics **metrics);
void agent_metrics_free(AgentMetrics *metrics);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(AgentMetrics, agent_metrics_free)

/* Appends the next lines, until out has about size bytes or none are left. */
void agent_metrics_put(AgentMetrics *metrics, GString *out, size_t size);
