/* Decides which symbol files a token with a scope may download. Thread-safe. */
#pragma once

#include "collector/api/service.h"
#include "shared/module_id.h"

typedef struct own_modules OwnModules;

OwnModules *own_modules_new(void);
void own_modules_free(OwnModules *modules);

/* Whether a stored sample of the request's scope has a frame in the module. */
struct error *own_modules_have(struct service *service, const Request *request,
			       const struct module_id *module, bool *has);
