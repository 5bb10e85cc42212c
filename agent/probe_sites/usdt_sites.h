/* Finds the sites of a USDT probe in a binary's .note.stapsdt. */
#pragma once

#include "agent/probe_sites/probe_name.h"
#include "agent/probe_sites/probed_binary.h"

/* Appends a struct probe_site, without its paths, for each note of that name. */
struct error *usdt_sites_find(const ProbedBinary *binary, const ProbeName *name, GArray *sites);
