/* What passes from one stage of the pipeline to the next. */
#pragma once

#include "shared/perf/sample.h"
#include "shared/units.h"

enum item_kind {
	ITEM_SAMPLE,
	ITEM_RECORD,      /* any other record that a body may hold */
	ITEM_DESCRIPTION, /* see pipeline_describe() */
	ITEM_STACK,       /* CALLCHAIN_DEFERRED */
	ITEM_FOREIGN,
};

/* Borrowed until the call returns. All but a foreign record are in normal form. */
struct item {
	enum item_kind kind;
	uint64_t time;
	/* Of a sample, empty once it differs from the source's record in more than its misc. */
	struct record record;
	const struct sample *sample;
};

/* The next stage. */
struct sink {
	struct error *(*take)(void *stage, const struct item *item);
	void *stage;
};

static inline struct error *sink_take(const struct sink *sink, const struct item *item)
{
	return sink->take(sink->stage, item);
}

static inline struct error *sink_take_sample(const struct sink *sink, const struct sample *sample)
{
	struct item item = { .kind = ITEM_SAMPLE, .time = sample->time, .sample = sample };
	return sink_take(sink, &item);
}

/* The time from start to end, or 0 if a straggler has put them the other way round. */
static inline uint64_t time_between(uint64_t start, uint64_t end)
{
	return end > start ? end - start : 0;
}
