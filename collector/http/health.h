/* What load balancers and supervisors ask. */
#pragma once

#include "collector/http/request.h"

/* The process answers. */
route_handler route_healthz;

/* The catalog answers too. */
route_handler route_readyz;
