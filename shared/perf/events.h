/* The event table lists the events of one recording, and finds the event of a counter's id. */
#pragma once

#include "shared/bytes.h"
#include "shared/error.h"
#include "shared/perf/abi.h"

/* The letters that perf accepts after an event's name, as in cycles:upp. */
#define EVENT_MODIFIERS "ukhIGHpPSDWe"

enum {
	EVENTS_MAX = 4096,
	EVENT_NAME_MAX = 512,
	EVENT_FILTER_MAX = 2048,
	COUNTERS_MAX = 1 << 20,
};

/* One entry of ID_INDEX. */
struct counter {
	uint64_t id;
	uint64_t idx; /* of its ring */
	int64_t cpu;  /* -1 for any */
	int64_t tid;
};

/* What stock perf needs to print a tracepoint's fields. */
struct tracepoint {
	char *system; /* NULL unless the format is known */
	char *format; /* the text of its format file */
	bool big_endian;
	uint8_t long_size;
};

struct event {
	unsigned index; /* in its table */
	char *name;     /* as perf names it; may be NULL while a recording is being read */
	struct perf_event_attr attr;
	GArray *counters; /* struct counter */
	struct tracepoint tracepoint;
	char *filter; /* that its hits have passed, or NULL. Only a live event knows it. */
	/* The agent's own carrier of side-band records: its loss is not a loss of samples. */
	bool internal;
	bool more_counters; /* while reading: the next ATTR record goes on with its ids */
};

typedef struct event_table EventTable;

EventTable *event_table_new(void);
void event_table_free(EventTable *table);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(EventTable, event_table_free)

/* The event lives as long as the table and never moves. */
struct error *event_table_add(EventTable *table, const struct perf_event_attr *attr,
			      const char *name, struct event **event);

/* Adds an event with the name, tracepoint and counters of another table's, and this attr. */
struct error *event_table_add_copy(EventTable *table, const struct event *source,
				   const struct perf_event_attr *attr, struct event **event);

/* An id that the table has already stays with its event, and takes the new idx, cpu and tid. */
struct error *event_table_add_counter(EventTable *table, struct event *event,
				      struct counter counter);

unsigned event_table_count(const EventTable *table);
struct event *event_table_at(const EventTable *table, unsigned index);

/* Whether the test holds for the attr of at least one event. */
bool event_table_any(const EventTable *table, bool (*test)(const struct perf_event_attr *attr));

/* NULL if no event lists id. Id 0 means the first event, unless one lists it. */
struct event *event_table_find(const EventTable *table, uint64_t id);

void event_set_name(struct event *event, const char *name);
void event_set_tracepoint(struct event *event, const struct tracepoint *tracepoint);

/* The attr's one-bit flags as a word, for the bits that the header has no name for. */
uint64_t attr_flags(const struct perf_event_attr *attr);
void attr_set_flags(struct perf_event_attr *attr, uint64_t flags);

/* Reads a little-endian attr of any size: what is missing is 0, what is newer is left out. */
struct perf_event_attr attr_read(struct span bytes);

/* Whether the event's samples hold all that it takes to unwind their user stacks. */
static inline bool attr_copies_stacks(const struct perf_event_attr *attr)
{
	uint64_t fields = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
	return (attr->sample_type & fields) == fields;
}

/* Whether a BPF program of the agent supplies the user stacks of a live event's samples. */
static inline bool attr_walks_stacks(const struct perf_event_attr *attr)
{
	uint64_t fields = PERF_SAMPLE_CALLCHAIN | PERF_SAMPLE_REGS_USER;
	return (attr->sample_type & (fields | PERF_SAMPLE_STACK_USER)) == fields &&
	       attr->exclude_callchain_user;
}

static inline bool attr_reads_counters(const struct perf_event_attr *attr)
{
	return attr->sample_type & PERF_SAMPLE_READ;
}
