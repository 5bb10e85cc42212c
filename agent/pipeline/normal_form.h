/* The events that chunks describe, and how a source's records become theirs. */
#pragma once

#include "agent/pipeline/pipeline.h"

typedef struct normal_form NormalForm;

struct error *normal_form_new(const struct pipeline_options *options, NormalForm **out);
void normal_form_free(NormalForm *form);

/* The source's events in the same order, then offcpu-time if it is derived. */
const EventTable *normal_form_events(const NormalForm *form);

/* offcpu-time if it is to be derived, else NULL. */
const struct event *normal_form_derived_offcpu(const NormalForm *form);

/* Whether the source has an offcpu-time of its own. */
bool normal_form_imports_offcpu(const NormalForm *form);

/* Takes on the counters that the source has gained. */
struct error *normal_form_refresh(NormalForm *form);

/* The chunk's event that lists id, or NULL. */
const struct event *normal_form_find(NormalForm *form, uint64_t id);

/*
 * Moves a source's sample to the chunk's event and to time. as_it_was tells whether its record
 * needs no change but for its misc.
 */
struct error *normal_form_sample(NormalForm *form, struct sample *sample, uint64_t time,
				 bool *as_it_was);

/* Any other record of the kernel. out is valid until the next call, and empty if too large. */
struct error *normal_form_record(NormalForm *form, const struct record *record, uint64_t time,
				 struct record *out);

/* A description, with an id and a time that a body can hold. Valid until the next call. */
struct error *normal_form_description(NormalForm *form, const struct record *record, uint64_t time,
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
struct origin normal_origin(const struct record *record);

/* The one record that buffer holds. */
struct record record_in(const GByteArray *buffer);
