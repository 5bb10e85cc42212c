/* Tells which hosts a selection takes, for a reader of the record of bursts. */
#pragma once

#include "collector/bursts/bursts.h"
#include "collector/query/selection.h"

typedef struct host_filter HostFilter;

/* *filter stays NULL if the selection takes every host. The selection must outlive it. */
struct error *host_filter_new(Bursts *bursts, Selection *selection, HostFilter **filter);
void host_filter_free(HostFilter *filter);

/* For another's burst, whose events may tell of whoever shares a host with the scope. */
void host_filter_want_whole_hosts(HostFilter *filter, bool wants);

/* A NULL filter takes every host. */
bool host_filter_takes(const HostFilter *filter, const char *host);
