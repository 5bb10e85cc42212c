/* GET openapi.json. The route table says what there is, and openapi.json what it means. */
#pragma once

#include "collector/http/routes.h"

/* Every route and parameter is in it, also those that openapi.json does not describe. */
json_t *openapi_document(const struct route *routes);

route_handler route_openapi;
