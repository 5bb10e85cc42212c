/* Finds the registers or the memory in which a site has the fields of its probe. */
#pragma once

#include "agent/events/probe_spec.h"
#include "agent/probe_sites/site.h"

/* An ERROR_USAGE if the site lacks a field, or has it where it cannot be read. */
struct error *probe_locations_find(const struct probe_spec *probe, const struct probe_site *site,
				   struct probe_locations *locations);
