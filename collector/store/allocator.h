/* Keeps the memory that the C library's allocator holds in reserve in proportion to --memory. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Call it before any thread starts. Without it, allocator_set_scarce() does nothing. */
void allocator_limit(uint64_t memory);

/* While memory is scarce, smaller blocks go back to the system too, at the cost of page faults. */
void allocator_set_scarce(bool scarce);
