/*
 * Defines a burst as a user orders it, and reads and writes the body of POST bursts.
 * docs/reference/api.md has the fields.
 */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/json.h"
#include "shared/units.h"

enum {
	BURST_ID_SIZE = 12, /* lower-case hex digits */
	BURST_HOSTS_MAX = 1000,
	BURST_MATCH_MAX_SIZE = 16 << 10,
	BURST_NOTE_MAX_SIZE = 1024,
	BURST_GROUPS_MAX = 16,
	BURST_EVENTS_MAX = 32, /* in all groups together */
	BURST_EVENT_MAX_SIZE = 1024,
	BURST_FREQUENCY_MAX = 1000000,
};

#define BURST_PERIOD_MAX (INT64_C(1) << 53) /* JavaScript still holds it exactly */
#define BURST_DURATION_MIN_NS (100 * NS_PER_MS)
#define BURST_DURATION_MAX_NS NS_PER_DAY

/* What the client and the webhook order unless they are told otherwise. */
#define BURST_DEFAULT_DURATION_NS (30 * NS_PER_SECOND)
#define BURST_DEFAULT_FREQUENCY 999

#define BURST_OFFCPU_EVENT "offcpu-time"

/* Events at one speed. At most one of frequency and period is set; neither means the default. */
struct burst_group {
	char **events; /* NULL-ended, or NULL for the host's usual sampling events */
	uint64_t frequency, period;
};

/* An empty array of struct burst_group, which frees their events. */
GArray *burst_groups_new(void);
GArray *burst_groups_copy(const GArray *groups);

/* Copies events, which may be NULL. */
void burst_groups_add(GArray *groups, const char *const *events, uint64_t frequency,
		      uint64_t period);

static inline const struct burst_group *burst_group_at(const GArray *groups, unsigned index)
{
	return &g_array_index(groups, struct burst_group, index);
}

json_t *burst_groups_to_json(const GArray *groups);

/* Appends to groups. It refuses an empty list, and any field that it does not know. */
struct error *burst_groups_from_json(json_t *list, GArray *groups);

typedef struct burst_spec {
	GPtrArray *hosts;    /* patterns, which it frees; empty for any host that match takes */
	char *match;         /* a selector, or NULL. Only the collector checks its syntax. */
	int64_t duration_ns; /* 0 for a standing rule */
	GArray *groups;
	char *note; /* or NULL */
} BurstSpec;

/* With no hosts and no groups. */
BurstSpec *burst_spec_new(void);
void burst_spec_free(BurstSpec *spec);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BurstSpec, burst_spec_free)

/* Both are strict. An error is an ERROR_INVALID or ERROR_LIMIT that names the field. */
struct error *burst_spec_parse(struct span text, BurstSpec **spec);
struct error *burst_spec_from_json(json_t *object, BurstSpec **spec);

/* Has every field, with null for those that are not set. */
json_t *burst_spec_to_json(const BurstSpec *spec);

/* Checks a spec that was built by hand, as the parser would. */
struct error *burst_spec_check(const BurstSpec *spec);

struct error *burst_id_check(const char *id);

/* The state of a burst on one host. */
enum order_state {
	ORDER_WAITING,
	ORDER_RUNNING,
	ORDER_DONE, /* it has ended, and the collector has acknowledged its last chunk */
	ORDER_REFUSED,
	ORDER_UNREACHABLE, /* the collector concludes this from silence; no agent reports it */
	ORDER_STATE_COUNT
};

const char *order_state_name(enum order_state state);
bool order_state_find(const char *name, enum order_state *state);
