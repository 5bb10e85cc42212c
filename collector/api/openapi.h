/*
 * Builds the OpenAPI document: the routes come from the route table, their texts from openapi.json.
 */
#pragma once

#include "collector/http/route.h"

/* The document lists every route and parameter, even one that openapi.json does not describe. */
json_t *openapi_document(const struct route *routes);
