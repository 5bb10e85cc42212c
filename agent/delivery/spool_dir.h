/*
 * Reads, writes and locks the files of the spool's directory, which several agents may use at once.
 * No call waits for a lock.
 */
#pragma once

#include "agent/delivery/payload.h"

typedef struct spool_dir SpoolDir;

/* A NULL path is the default one. */
struct error *spool_dir_open(const char *path, SpoolDir **dir);
void spool_dir_free(SpoolDir *dir);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SpoolDir, spool_dir_free)

const char *spool_dir_path(const SpoolDir *dir);

/* After success the file is whole and durable; it is never seen in part. */
struct error *spool_dir_write(SpoolDir *dir, const char *name, const struct payload *content);

/* Follows no link. The caller closes content->fd. */
struct error *spool_dir_open_file(SpoolDir *dir, const char *name, struct payload *content);

struct error *spool_dir_rename(SpoolDir *dir, const char *from, const char *to);

/* A file that is gone already is no failure. */
struct error *spool_dir_remove(SpoolDir *dir, const char *name);

/* An empty file without a name, on the spool's disk or in memory. */
struct error *spool_dir_scratch(SpoolDir *dir, bool in_memory, int *fd);

typedef void spool_file_handler(void *context, const char *name, uint64_t size, int64_t mtime_ns);

/* Lists the regular files, and removes the half-written ones of writers that have died. */
struct error *spool_dir_scan(SpoolDir *dir, spool_file_handler *handler, void *context);

/* Whether another agent has changed the directory since the last scan began. */
bool spool_dir_changed(SpoolDir *dir);

/* A claim tells other agents that this one looks after a stream or a module. Death ends it. */
void spool_dir_claim(SpoolDir *dir, const char *key, bool claimed);
bool spool_dir_claimed_by_other(const SpoolDir *dir, const char *key);
