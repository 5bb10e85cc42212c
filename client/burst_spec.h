/* Turns the flags of `perfleet burst` into the order that the collector takes. */
#pragma once

#include "client/flags.h"
#include "shared/bursts/burst.h"

/* Its errors are ERROR_USAGE. */
struct error *burst_spec_from_flags(const struct flags *flags, BurstSpec **spec);
