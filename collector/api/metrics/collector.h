/* Writes the collector's metrics about itself and its storage. */
#pragma once

#include "collector/api/service.h"
#include "collector/http/request.h"

/* Returns false if the catalog cannot be read, which the metric catalog_up also says. */
bool collector_metrics_put(struct service *service, const Request *request, GString *out);
