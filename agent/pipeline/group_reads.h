/* Turns a sample that reads counters into one plain sample for each counter that moved. */
#pragma once

#include "agent/pipeline/item.h"
#include "agent/pipeline/normal_form.h"

typedef struct group_reads GroupReads;

/* With without_idle, a CPU-wide clock's sample does not stand for the ticks that it excludes. */
GroupReads *group_reads_new(const EventTable *source, NormalForm *form, bool without_idle,
			    struct sink next);
void group_reads_free(GroupReads *reads);

/* The stage's struct sink function. */
struct error *group_reads_take(void *stage, const struct item *item);
