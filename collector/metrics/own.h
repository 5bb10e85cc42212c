/* The collector's metrics about itself and its storage. */
#pragma once

#include "collector/http/request.h"

/* False if the catalog cannot be read, which is then one of the figures. */
bool own_metrics_put(struct service *service, const Request *request, GString *out);
