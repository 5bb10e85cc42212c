/*
 * Filters samples by a selection: its event, its time, its selector's matchers of sample keys, and
 * its focus. Each sample that passes gets the id of its group. The plan has already applied the
 * matchers of hosts and labels, to whole streams.
 */
#pragma once

#include "collector/query/exec/field_reader.h"
#include "collector/query/exec/groups.h"
#include "collector/query/exec/wait_stacks.h"
#include "collector/query/exec/waits.h"

/* The sample is of another event or time, or an overlapping stream counts in its place. */
#define GROUP_OUTSIDE UINT32_MAX
/* The sample is outside the selection's scope, so nothing may be made of it. */
#define GROUP_HIDDEN (UINT32_MAX - 1)
/* The selector or the focus rejects the sample. */
#define GROUP_UNMATCHED (UINT32_MAX - 2)

static inline bool group_is_selected(uint32_t group_id)
{
	return group_id < GROUP_UNMATCHED;
}

typedef struct wakers Wakers;

struct filter {
	const struct selection *selection;
	Groups *groups;
	int event;                              /* the plan's, or ALL_EVENTS */
	enum sample_key keys[SAMPLE_KEY_COUNT]; /* of tasks, that it matches or groups by */
	unsigned key_count;
	unsigned fields; /* the TASK_FIELD bits that those keys read */
	const char *field_keys[MATCHERS_MAX + GROUP_KEYS_MAX]; /* each field_NAME, once */
	unsigned field_key_count;
	const char *pod_keys[MATCHERS_MAX + GROUP_KEYS_MAX]; /* see key_reads_pods(); not in keys */
	unsigned pod_key_count;
	unsigned other_fields; /* the TASK_FIELD bits that it reads without those and the scope */
	const struct query_plan *plan;
	const Wakers *wakers; /* from wakers_find(), or NULL */
	Budget *budget;
};

/* If plan is NULL, each key that may be a label counts as one: see label_keys.h. */
struct filter filter_make(const struct selection *selection, const struct query_plan *plan,
			  Groups *groups, int event);

/* Its fields, less those of keys from pods whose place this stream's labels take. */
unsigned filter_stream_fields(const struct filter *filter, const struct plan_stream *stream);

/* Whether a folded cgroup has all that it reads of this stream's cgroups. */
bool filter_reads_folded_cgroups(const struct filter *filter, const struct plan_stream *stream);

/* Whether the filter uses a key that samples have and rollups lack. */
bool filter_needs_samples(const struct filter *filter);
bool filter_needs_strings(const struct filter *filter);

/* Whether it reads fields that only a block's extras have. */
bool filter_needs_extras(const struct filter *filter);

static inline bool filter_takes_event(const struct filter *filter, const struct plan_stream *stream,
				      uint32_t event)
{
	return filter->event == ALL_EVENTS || stream->events[event] == (uint32_t)filter->event;
}

static inline bool filter_takes_waits(const struct filter *filter, const struct plan_stream *stream)
{
	return stream->waits_event >= 0 && filter_takes_event(filter, stream, stream->waits_event);
}

/* Whether it asks what the stacks of this stream's waits mean. */
static inline bool filter_reads_waits(const struct filter *filter, const struct plan_stream *stream)
{
	return (filter->fields & TASK_FIELD_WAIT || filter->selection->hides_idle) &&
	       filter_takes_waits(filter, stream);
}

/* Where the samples come from. The dictionary may be NULL unless filter_needs_strings(). */
struct filter_input {
	const struct plan_stream *stream;
	const struct dictionary *dictionary;
	const bool *selected; /* see frame_names_selected() */
	const TimeSet *times; /* in which the samples count */
	Symbols *symbols;
	FrameNames *names; /* may be NULL unless filter_reads_waits() */
	/* Of the block being read, as in struct cut_block. filter_block() redacts them. */
	struct sample_extras *extras;
	struct wait *waits;
	GByteArray *redacted;
	const uint64_t *hits;    /* with a weight, see fields_weigh(); otherwise NULL */
	bool has_folded_cgroups; /* only if filter_reads_folded_cgroups() */
};

/* The group ids of the tasks of one stream and dictionary. */
typedef struct group_cache {
	struct interner task_keys;
	GArray *group_ids;    /* for each of task_keys */
	GHashTable *in_scope; /* whether a cgroup is, by its string and label_changes */
	FieldReader *fields;  /* at the sample that is being filtered, if the filter reads fields */
} GroupCache;

GroupCache group_cache_new(void);
void group_cache_reset(GroupCache *cache);
void group_cache_clear(GroupCache *cache);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(GroupCache, group_cache_clear)

/* What the keys read of a sample besides its task. What the filter does not use is zero. */
struct sample_traits {
	uint32_t cpu;
	uint32_t field_values; /* from field_reader_enter() */
	char waker[WAKER_NAME_SIZE];
	uint32_t wait;          /* enum wait_reason */
	uint32_t label_changes; /* see label_changes_count() */
};

/* Whether the selection's scope has the tasks of a cgroup, which is a string of the dictionary. */
struct error *filter_sees(const struct filter *filter, const struct filter_input *input,
			  GroupCache *cache, uint32_t cgroup, uint32_t label_changes, bool *sees);

/* Applies the selector to such samples of a task. Gives its group's id, or GROUP_UNMATCHED. */
struct error *filter_task(const struct filter *filter, const struct filter_input *input,
			  GroupCache *cache, const struct task *task,
			  const struct sample_traits *traits, uint32_t *group_id);

/*
 * Gives a group id for each sample. The block needs its times unless those of the input cover it,
 * and none of the stream's label_changes lies in it.
 */
struct error *filter_block(const struct filter *filter, const struct filter_input *input,
			   const struct block *block, uint32_t *group_ids);
