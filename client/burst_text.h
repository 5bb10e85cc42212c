/* Puts the collector's JSON of a burst into words. The caller frees each text. */
#pragma once

#include "shared/bursts/burst.h"

/* "999 Hz, offcpu-time", or "cpu-clock at 999 Hz". */
char *burst_groups_text(json_t *groups);

/* The patterns and the selector that were ordered. */
char *burst_target_text(json_t *burst);

/* "2 running, 1 refused", or "no hosts". */
char *burst_counts_text(json_t *burst);

/* "30s", "1.5h", or "standing". */
char *burst_length_text(json_t *burst);

/* The token's name and the address. act is "ordered" or "cancelled". */
char *burst_actor_text(json_t *burst, const char *act);

uint64_t burst_count(json_t *burst, enum order_state state);
