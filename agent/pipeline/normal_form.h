/*
 * Converts a source's events and records, whatever their layout, to the one normal form that chunks
 * hold. docs/internals/chunk-format.md defines it.
 */
#pragma once

#include "agent/pipeline/pipeline.h"

typedef struct normal_form NormalForm;

struct error *normal_form_new(const struct pipeline_options *options, NormalForm **out);
void normal_form_free(NormalForm *form);

/* The source's events in the same order, then offcpu-time if it is derived. */
const EventTable *normal_form_events(const NormalForm *form);

/* offcpu-time if it is to be derived, else NULL. */
const struct event *normal_form_derived_offcpu(const NormalForm *form);

/* The same if the stream is live, so that its samples have the details of shared/perf/wait.h. */
const struct event *normal_form_live_offcpu(const NormalForm *form);

/* Whether the source has an offcpu-time of its own. */
bool normal_form_imports_offcpu(const NormalForm *form);

/* Copies the counters that the source has gained. */
struct error *normal_form_refresh(NormalForm *form);

/* The chunk's event that lists id, or NULL. */
const struct event *normal_form_find(NormalForm *form, uint64_t id);

/*
 * Moves a source's sample to the chunk's event and to time. unchanged tells whether its record
 * needs no change but for its misc.
 */
struct error *normal_form_sample(NormalForm *form, struct sample *sample, uint64_t time,
				 bool *unchanged);

/* Converts another kernel record. out is valid until the next call, and empty if too large. */
struct error *normal_form_record(NormalForm *form, const struct record *record, uint64_t time,
				 struct record *out);

/* Gives a synthesized record an id and a time that a body can hold. Valid until the next call. */
struct error *normal_form_synthesized(NormalForm *form, const struct record *record, uint64_t time,
				      struct record *out);

/* A LOST record, valid until the next call. */
struct record normal_form_loss(NormalForm *form, uint64_t id, uint32_t cpu, uint64_t count,
			       uint64_t time);

static inline uint64_t event_first_id(const struct event *event)
{
	return g_array_index(event->counters, struct counter, 0).id;
}

/* How many frames the kernel gives a stack at most. Its default stands for an attr's 0. */
static inline size_t event_max_stack(const struct event *event)
{
	return event->attr.sample_max_stack ?: PERF_MAX_STACK_DEPTH;
}

/* The trailer of a record in normal form. */
struct sample_id normal_record_sample_id(const struct record *record);

/* The one record that buffer holds. */
struct record record_in(const GByteArray *buffer);
