/* Works out the state of a burst on each of its hosts, from their reports and from silence. */
#pragma once

#include "collector/bursts/host_filter.h"

/* After this long from a burst's end, time alone changes the state of none of its hosts. */
#define PROGRESS_SETTLES_NS (2 * NS_PER_MINUTE)

typedef struct progress_reader {
	Transaction *transaction;
	int64_t now_ns;
	const HostFilter *filter; /* or NULL for all hosts */
	GHashTable *live_hosts;   /* it fills this in when it needs it */
} ProgressReader;

void progress_reader_clear(ProgressReader *reader);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(ProgressReader, progress_reader_clear)

struct host_progress {
	char *host;
	enum order_state state;
	char *reason, *groups; /* or NULL; groups is JSON */
	int64_t started_ns, ended_ns;
};

struct progress {
	int64_t counts[ORDER_STATE_COUNT];
	int64_t host_count;
};

/* An array of struct host_progress, which frees their texts. */
GArray *host_progress_array_new(void);

/* Appends to hosts, in order of name, unless that is NULL. */
struct error *progress_read(ProgressReader *reader, const StoredBurst *burst,
			    struct progress *progress, GArray *hosts);

json_t *progress_counts_to_json(const struct progress *progress);

/* "running", "done" or "cancelled". */
const char *progress_state(const struct progress *progress, const StoredBurst *burst,
			   int64_t now_ns);
