/* Finds the sites of a function by the name that its source or a report gives it. */
#pragma once

#include "agent/probe_sites/probe_name.h"
#include "agent/probe_sites/probed_binary.h"

/*
 * Appends a struct probe_site, without its paths, for each function of that name. unsafe_returns is
 * as in return_hazards_check(). *warning, which the caller frees, may be set on success.
 */
struct error *function_sites_find(const ProbedBinary *binary, const ProbeName *name,
				  bool unsafe_returns, GArray *sites, char **warning);
