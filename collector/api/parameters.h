/*
 * Reads a request's parameters into the plain values that the query engine takes. Errors are
 * ERROR_USAGE or ERROR_LIMIT, and name the parameter.
 */
#pragma once

#include "collector/api/service.h"
#include "collector/http/request.h"
#include "collector/query/exec/query.h"

/* Which of choices (NULL-ended) a parameter names, in any letter case. If absent, the first. */
struct error *parameters_read_choice(const Request *request, const char *name,
				     const char *const *choices, unsigned *index);

/* Reads a parameter that is 0, 1, false or true. */
struct error *parameters_read_flag(const Request *request, const char *name, bool if_absent,
				   bool *flag);

/* Reads a whole number from least to most. If the parameter is absent, *count keeps its value. */
struct error *parameters_read_count(const Request *request, const char *name, uint64_t least,
				    uint64_t most, uint64_t *count);

/*
 * Reads event, from, to, host, match, focus and inline, and adds the token's scope. Relative times
 * count from now_ns.
 */
struct error *parameters_read_selection(const Request *request, int64_t now_ns,
					struct selection **selection);

/*
 * The same for the base of a diff. base_host, base_match and base_event each replace the parameter
 * without the prefix. Either of base_from and base_to replaces both from and to.
 */
struct error *parameters_read_base_selection(const Request *request, int64_t now_ns,
					     struct selection **selection);

/* Reads step, the length of a timeline's buckets. */
struct error *parameters_read_step(const Request *request, int64_t *step_ns);

/* Reads weight, which is period or field_NAME. */
struct error *parameters_read_weight(const Request *request, struct selection *selection);

/* Reads the selection and the weight, and plans a query for it. */
struct error *parameters_open_query(struct service *service, const Request *request,
				    struct query **query);
