#include "agent/probe_sites/entry_watches.h"

#include <errno.h>
#include <sys/inotify.h>

#include "agent/probe_sites/root.h"
#include "shared/cursor.h"
#include "shared/files.h"
#include "shared/log.h"

enum {
	READ_SIZE = 16 << 10,
	READS_MAX = 16, /* at a time, so that a busy directory cannot hold up the agent */
};

struct entry_watches {
	int fd;
	GHashTable *directories; /* by watch descriptor: a GPtrArray of struct entry */
	bool warned;
};

struct entry {
	EntrySet *set;
	int watch;
	char *name;
};

struct entry_set {
	EntryWatches *watches;
	GPtrArray *entries;
	bool changed;
};

EntryWatches *entry_watches_new(void)
{
	EntryWatches *watches = g_new(EntryWatches, 1);
	*watches = (EntryWatches){ -1, g_hash_table_new_full(NULL, NULL, NULL,
							     (GDestroyNotify)g_ptr_array_unref) };
	return watches;
}

void entry_watches_free(EntryWatches *watches)
{
	g_hash_table_unref(watches->directories);
	fd_close(watches->fd);
	g_free(watches);
}

int entry_watches_fd(const EntryWatches *watches)
{
	return watches->fd;
}

/* A name of NULL stands for all. */
static void note_change(const GPtrArray *entries, const char *name)
{
	for (unsigned i = 0; entries && i < entries->len; i++) {
		const struct entry *entry = entries->pdata[i];
		entry->set->changed |= !name || g_str_equal(entry->name, name);
	}
}

static void note_overflow(void *watch, void *entries, void *context)
{
	note_change(entries, NULL);
}

static void take_events(EntryWatches *watches, struct span events)
{
	for (struct cursor cursor = cursor_over(events); cursor_left(&cursor);) {
		struct inotify_event event;
		cursor_copy(&cursor, &event, sizeof(event));
		struct cursor name = cursor_over(cursor_span(&cursor, event.len));
		if (event.mask & IN_Q_OVERFLOW)
			g_hash_table_foreach(watches->directories, note_overflow, NULL);
		note_change(g_hash_table_lookup(watches->directories, GINT_TO_POINTER(event.wd)),
			    cursor_string(&name));
	}
}

void entry_watches_read(EntryWatches *watches)
{
	uint8_t events[READ_SIZE];
	ssize_t size;
	for (unsigned i = 0;
	     i < READS_MAX && watches->fd >= 0 && (size = read(watches->fd, events, READ_SIZE)) > 0;
	     i++)
		take_events(watches, (struct span){ events, size });
}

static void entry_free(void *data)
{
	struct entry *entry = data;
	EntryWatches *watches = entry->set->watches;
	GPtrArray *entries =
		g_hash_table_lookup(watches->directories, GINT_TO_POINTER(entry->watch));
	g_ptr_array_remove_fast(entries, entry);
	if (!entries->len) {
		inotify_rm_watch(watches->fd, entry->watch);
		g_hash_table_remove(watches->directories, GINT_TO_POINTER(entry->watch));
	}
	g_free(entry->name);
	g_free(entry);
}

EntrySet *entry_set_new(EntryWatches *watches)
{
	EntrySet *set = g_new(EntrySet, 1);
	*set = (EntrySet){ watches, g_ptr_array_new_with_free_func(entry_free) };
	return set;
}

void entry_set_free(EntrySet *set)
{
	if (!set)
		return;
	g_ptr_array_unref(set->entries);
	g_free(set);
}

static int watch_directory(EntryWatches *watches, int directory)
{
	if (watches->fd < 0)
		watches->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
	g_autofree char *path = descriptor_path(directory);
	int watch =
		watches->fd < 0
			? -1
			: inotify_add_watch(watches->fd, path,
					    IN_CREATE | IN_MOVED_TO | IN_CLOSE_WRITE | IN_ONLYDIR);
	if (watch < 0 && (errno == ENOSPC || errno == EMFILE) && !watches->warned) {
		watches->warned = true;
		log_warning("a probe will miss the first moments of an upgraded program: raise "
			    "fs.inotify.max_user_watches and fs.inotify.max_user_instances");
	}
	return watch;
}

void entry_set_add(EntrySet *set, int directory, const char *name)
{
	int watch = watch_directory(set->watches, directory);
	if (watch < 0)
		return;
	GPtrArray *entries = g_hash_table_lookup(set->watches->directories, GINT_TO_POINTER(watch));
	if (!entries) {
		entries = g_ptr_array_new();
		g_hash_table_insert(set->watches->directories, GINT_TO_POINTER(watch), entries);
	}
	struct entry *entry = g_new(struct entry, 1);
	*entry = (struct entry){ set, watch, g_strdup(name) };
	g_ptr_array_add(entries, entry);
	g_ptr_array_add(set->entries, entry);
}

bool entry_set_has_changed(const EntrySet *set)
{
	return set && set->changed;
}
