#pragma once

#include "collector/http/request.h"

/* Which of choices (NULL-ended) an argument names, in any letter case. If absent, the first. */
struct error *request_choice(const Request *request, const char *name, const char *const *choices,
			     unsigned *index);

/* An argument that is 0, 1, false or true. */
struct error *request_flag(const Request *request, const char *name, bool if_absent, bool *flag);
