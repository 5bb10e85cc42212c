#include "agent/unwind/unwind_cache.h"

#include "shared/files.h"
#include "shared/log.h"

enum {
	ENTRY_MEMORY = 256,
	/* The next process that runs a missing file may live longer, or have more rights. */
	IMMEDIATE_RETRIES = 4,
	RETRY_SECONDS_MAX = 60,
};

struct entry {
	struct module_id module;
	GList in_order;
	Table *table; /* or NULL */
	uint64_t used;
	size_t refused_memory; /* of its table, which found no room */
	unsigned failures;
	uint64_t failed_time, failed_process;
};

struct unwind_cache {
	struct code_opener opener;
	GHashTable *entries; /* as a set by module */
	GQueue order;        /* the longest unused first */
	size_t memory, max_bytes;
	bool warned_full;
};

static void entry_free(void *data)
{
	struct entry *entry = data;
	table_free(entry->table);
	g_free(entry);
}

UnwindCache *unwind_cache_new(struct code_opener opener, size_t max_bytes)
{
	UnwindCache *cache = g_new0(UnwindCache, 1);
	cache->opener = opener;
	cache->entries = g_hash_table_new_full(module_id_hash, module_id_equal, entry_free, NULL);
	cache->max_bytes = max_bytes;
	return cache;
}

void unwind_cache_free(UnwindCache *cache)
{
	if (!cache)
		return;
	g_hash_table_unref(cache->entries);
	g_free(cache);
}

static uint64_t age(uint64_t then, uint64_t now)
{
	return now - MIN(then, now);
}

static bool evict_for(UnwindCache *cache, size_t size, uint64_t now)
{
	while (cache->memory + size > cache->max_bytes) {
		struct entry *oldest = g_queue_peek_head(&cache->order);
		if (!oldest || age(oldest->used, now) < TABLE_IN_USE_NS)
			return false;
		g_queue_unlink(&cache->order, &oldest->in_order);
		cache->memory -= ENTRY_MEMORY + (oldest->table ? oldest->table->memory : 0);
		g_hash_table_remove(cache->entries, oldest);
	}
	return true;
}

static bool is_due(const struct entry *entry, const struct table_request *request)
{
	if (entry->failures < IMMEDIATE_RETRIES &&
	    entry->failed_process != request->process->serial)
		return true;
	return age(entry->failed_time, request->time) >=
	       MIN(entry->failures, RETRY_SECONDS_MAX) * NS_PER_SECOND;
}

static Table *read_table(const UnwindCache *cache, const struct table_request *request)
{
	g_auto(Fd) debug_fd = -1;
	g_auto(Fd) fd = cache->opener.open(cache->opener.context, request->process->pid,
					   request->mapping, &debug_fd);
	return fd >= 0 ? table_read(fd, debug_fd, request->architecture) : NULL;
}

static void warn_full(UnwindCache *cache, const struct mapping *mapping)
{
	if (cache->warned_full)
		return;
	cache->warned_full = true;
	g_autofree char *printable = g_strescape(mapping->path, NULL);
	log_warning(
		"the unwinding rules in use fill their %zu MiB: stacks through further binaries, "
		"such as %s, follow frame pointers until there is room",
		cache->max_bytes >> 20, printable);
}

static void load(UnwindCache *cache, struct entry *entry, const struct table_request *request)
{
	if (!is_due(entry, request) || !evict_for(cache, entry->refused_memory, request->time))
		return;
	g_autoptr(Table) table = read_table(cache, request);
	if (!table) {
		entry->failures++;
		entry->failed_time = request->time;
		entry->failed_process = request->process->serial;
	} else if (evict_for(cache, table->memory, request->time)) {
		cache->memory += table->memory;
		entry->table = g_steal_pointer(&table);
	} else {
		entry->refused_memory = table->memory;
		warn_full(cache, request->mapping);
	}
}

/* An import may know a file by its inode alone. False for code that is in no file. */
static bool find_key(const struct mapping *mapping, struct module_id *key)
{
	*key = mapping->module;
	if (key->kind != MODULE_UNIDENTIFIED)
		return mapping_has_file(mapping);
	uint32_t inode[] = { mapping->major, mapping->minor, mapping->inode, mapping->inode >> 32,
			     mapping->inode_generation };
	G_STATIC_ASSERT(sizeof(inode) == sizeof(key->bytes));
	memcpy(key->bytes, inode, sizeof(inode));
	return mapping->inode != 0;
}

const Table *unwind_cache_find(UnwindCache *cache, const struct table_request *request)
{
	struct module_id key;
	if (!find_key(request->mapping, &key))
		return NULL;
	struct entry *entry = g_hash_table_lookup(cache->entries, &key);
	if (entry) {
		g_queue_unlink(&cache->order, &entry->in_order);
	} else if (evict_for(cache, ENTRY_MEMORY, request->time)) {
		entry = g_new(struct entry, 1);
		*entry = (struct entry){ key, .in_order.data = entry };
		g_hash_table_add(cache->entries, entry);
		cache->memory += ENTRY_MEMORY;
	} else {
		return NULL;
	}
	entry->used = request->time;
	g_queue_push_tail_link(&cache->order, &entry->in_order);
	if (!entry->table)
		load(cache, entry, request);
	return entry->table;
}
