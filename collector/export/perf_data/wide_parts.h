/*
 * Cuts a wide download into parts, each of which is translated alone. A part is a span of time of
 * one pid space, and mostly one chunk. The parts of a pid space never overlap, so each can start
 * its processes afresh. The cuts depend on the chunks' times alone.
 */
#pragma once

#include "collector/export/perf_data/merge.h"

typedef struct wide_parts WideParts;

WideParts *wide_parts_new(const Prescan *prescan);
void wide_parts_free(WideParts *parts);

/* Parts are numbered in the order of their starts. */
uint32_t wide_parts_count(const WideParts *parts);
struct merge_part wide_parts_at(const WideParts *parts, uint32_t number);

/* The most that overlap at one time. */
uint32_t wide_parts_width(const WideParts *parts);

/* The numbers from first up to past, as uint32_t, in the order that is quickest to read. */
GArray *wide_parts_by_object(const WideParts *parts, uint32_t first, uint32_t past);

size_t wide_parts_memory(const WideParts *parts);
