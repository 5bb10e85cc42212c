/* Watches entries of directories with one inotify descriptor, which many watchers share. */
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct entry_watches EntryWatches;

EntryWatches *entry_watches_new(void);
void entry_watches_free(EntryWatches *watches);

/* -1 until something is watched. */
int entry_watches_fd(const EntryWatches *watches);

/* Reads the waiting events, and tells the sets that they concern. */
void entry_watches_read(EntryWatches *watches);

/* The entries of one watcher. */
typedef struct entry_set EntrySet;

EntrySet *entry_set_new(EntryWatches *watches);
void entry_set_free(EntrySet *set);

/* The entry need not exist. A failure to watch it is logged. */
void entry_set_add(EntrySet *set, int directory, const char *name);

/* Whether an entry has been made, replaced or written since it was added. */
bool entry_set_has_changed(const EntrySet *set);
