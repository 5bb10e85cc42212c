/*
 * The processes whose paths cannot be believed. In a user namespace of its own, any process can
 * mount or chroot its file to the path of one that it may not read. Once it has ended, nothing in
 * /proc tells that, so it is noted beforehand.
 */
#pragma once

#include "shared/perf/record.h"

typedef struct disguises Disguises;

Disguises *disguises_new(void);
void disguises_free(Disguises *disguises);

/* A NAMESPACES record, which the kernel writes at every fork, unshare and setns. */
void disguises_follow(Disguises *disguises, const struct record *record);

/* For a process that may be older than the records. */
void disguises_look_at(Disguises *disguises, uint32_t pid);

/* After records were lost, no path is believed until /proc has been read again. */
void disguises_doubt_all(Disguises *disguises);

bool disguises_suspect(const Disguises *disguises, uint32_t pid);
