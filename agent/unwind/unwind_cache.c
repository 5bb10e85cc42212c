#include "agent/unwind/unwind_cache.h"

#include "agent/unwind/rule_source.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/token_bucket.h"

enum {
	ENTRY_MEMORY = 256,
	PAGE_MEMORY = 128, /* beyond its table */
	RECENT_PER_PAGE = 64,
	RECENT_MAX = 4096,
	/* Binaries with large lists of their own may take so many times the cache's size. */
	OVERDRAFT = 3,
	TABLES_SHARE = 4, /* and leave tables at least this fraction of it */
	/* The next process that runs a missing file may live longer, or have more rights. */
	IMMEDIATE_RETRIES = 4,
	RETRY_SECONDS_MAX = 60,
};

/* A binary has an entry for each processor and base register that walks ask for. */
struct key {
	struct module_id module;
	uint16_t elf_machine;
	uint8_t base;
};

struct entry {
	struct key key;
	GList in_order, in_open;
	RuleSource *source; /* or NULL */
	struct binary_rules rules;
	int fd; /* or -1 */
	uint64_t used, read;
	size_t memory;         /* without its tables */
	size_t refused_memory; /* of its source, which found no room */
	unsigned failures;
	uint64_t failed_time, failed_process;
};

struct unwind_cache {
	struct code_opener opener;
	GHashTable *entries; /* as a set by key */
	GQueue order;        /* the longest unused first */
	GQueue open;         /* the entries with a descriptor, the longest unread first */
	GQueue tables;       /* where each is pointed to from, the oldest first */
	size_t entry_memory, table_memory, max_bytes;
	struct token_bucket build_credit; /* in bytes */
	uint64_t generation;
	bool warned_full;
};

static guint key_hash(const void *key)
{
	return module_id_hash(&((const struct key *)key)->module);
}

static gboolean keys_equal(const void *first, const void *second)
{
	const struct key *a = first, *b = second;
	return a->elf_machine == b->elf_machine && a->base == b->base &&
	       module_id_equal(&a->module, &b->module);
}

UnwindCache *unwind_cache_new(struct code_opener opener, size_t max_bytes)
{
	UnwindCache *cache = g_new0(UnwindCache, 1);
	cache->opener = opener;
	cache->entries = g_hash_table_new(key_hash, keys_equal);
	cache->max_bytes = max_bytes;
	cache->build_credit = token_bucket_full(BUILD_BURST_BYTES, BUILD_BYTES_PER_SECOND);
	return cache;
}

static void close_file(UnwindCache *cache, struct entry *entry)
{
	if (entry->fd < 0)
		return;
	g_queue_unlink(&cache->open, &entry->in_open);
	close(entry->fd);
	entry->fd = -1;
}

static void drop_table(UnwindCache *cache, Table **slot)
{
	g_queue_unlink(&cache->tables, &(*slot)->in_cache);
	cache->table_memory -= PAGE_MEMORY + (*slot)->memory;
	g_clear_pointer(slot, table_free);
}

static void drop_entry(UnwindCache *cache, struct entry *entry)
{
	for (uint32_t page = 0; page < entry->rules.page_count; page++)
		if (entry->rules.pages[page])
			drop_table(cache, &entry->rules.pages[page]);
	close_file(cache, entry);
	g_queue_unlink(&cache->order, &entry->in_order);
	g_hash_table_remove(cache->entries, entry);
	cache->entry_memory -= entry->memory;
	cache->generation++;
	rule_source_free(entry->source);
	g_free(entry->rules.pages);
	g_free(entry->rules.recent);
	g_free(entry);
}

void unwind_cache_free(UnwindCache *cache)
{
	if (!cache)
		return;
	while (cache->order.head)
		drop_entry(cache, cache->order.head->data);
	g_hash_table_unref(cache->entries);
	g_free(cache);
}

size_t unwind_cache_memory(const UnwindCache *cache)
{
	return cache->entry_memory + cache->table_memory;
}

uint64_t unwind_cache_generation(const UnwindCache *cache)
{
	return cache->generation;
}

static uint64_t age(uint64_t then, uint64_t now)
{
	return now - MIN(then, now);
}

void unwind_cache_close_idle_files(UnwindCache *cache, uint64_t time)
{
	for (struct entry *oldest; (oldest = g_queue_peek_head(&cache->open));) {
		if (cache->open.length <= OPEN_FILES_MAX &&
		    age(oldest->read, time) < FILE_KEPT_OPEN_NS)
			return;
		close_file(cache, oldest);
	}
}

/* A table is quickly built again, so the oldest goes whether or not it is in use. */
static void make_room(UnwindCache *cache, size_t size, uint64_t now)
{
	while (unwind_cache_memory(cache) + size > cache->max_bytes) {
		struct entry *oldest = g_queue_peek_head(&cache->order);
		if (oldest && age(oldest->used, now) >= BINARY_IN_USE_NS)
			drop_entry(cache, oldest);
		else if (cache->table_memory > cache->max_bytes / TABLES_SHARE)
			drop_table(cache, g_queue_peek_head(&cache->tables));
		else
			return;
	}
}

static bool make_room_for_entry(UnwindCache *cache, size_t size, uint64_t now)
{
	make_room(cache, size, now);
	return cache->entry_memory + size <= OVERDRAFT * cache->max_bytes;
}

static bool is_due(const struct entry *entry, const struct table_request *request)
{
	if (entry->failures < IMMEDIATE_RETRIES &&
	    entry->failed_process != request->process->serial)
		return true;
	return age(entry->failed_time, request->time) >=
	       MIN(entry->failures, RETRY_SECONDS_MAX) * NS_PER_SECOND;
}

static void note_failure(struct entry *entry, const struct table_request *request)
{
	entry->failures++;
	entry->failed_time = request->time;
	entry->failed_process = request->process->serial;
}

/* debug_fd is as for the opener. */
static bool open_file(UnwindCache *cache, struct entry *entry, const struct table_request *request,
		      int *debug_fd)
{
	if (entry->fd >= 0) {
		g_queue_unlink(&cache->open, &entry->in_open);
	} else {
		if (!is_due(entry, request))
			return false;
		entry->fd = cache->opener.open(cache->opener.context, request->process->pid,
					       request->mapping, debug_fd);
		if (entry->fd < 0) {
			note_failure(entry, request);
			return false;
		}
	}
	entry->read = request->time;
	g_queue_push_tail_link(&cache->open, &entry->in_open);
	unwind_cache_close_idle_files(cache, request->time);
	return true;
}

static void warn_full(UnwindCache *cache, const struct mapping *mapping)
{
	if (cache->warned_full)
		return;
	cache->warned_full = true;
	g_autofree char *printable = g_strescape(mapping->path, NULL);
	log_warning("the binaries in use have more than %zu MiB of .debug_frame and lists of "
		    "functions: stacks through further ones, such as %s, follow frame pointers "
		    "until there is room",
		    OVERDRAFT * cache->max_bytes >> 20, printable);
}

static void adopt_source(UnwindCache *cache, struct entry *entry, RuleSource *source,
			 const struct table_request *request)
{
	uint32_t pages = rule_source_page_count(source);
	uint32_t recent = MIN(RECENT_PER_PAGE << g_bit_storage(pages / 2), RECENT_MAX);
	size_t memory =
		rule_source_memory(source) + pages * sizeof(Table *) + recent * sizeof(struct row);
	if (!make_room_for_entry(cache, memory, request->time)) {
		entry->refused_memory = memory;
		warn_full(cache, request->mapping);
		rule_source_free(source);
		close_file(cache, entry);
		return;
	}
	entry->source = source;
	entry->failures = 0;
	entry->rules =
		(struct binary_rules){ g_new0(Table *, pages), pages, recent - 1,
				       g_new0(struct row, recent), rule_source_is_go(source) };
	entry->memory += memory;
	cache->entry_memory += memory;
}

/* A process chooses its stacks, and could lead each through thousands of new files or pages. */
static bool has_build_credit(UnwindCache *cache, uint64_t now)
{
	token_bucket_refill(&cache->build_credit, now);
	return cache->build_credit.left > 0;
}

static void load(UnwindCache *cache, struct entry *entry, const struct table_request *request)
{
	g_auto(Fd) debug_fd = -1;
	if (!has_build_credit(cache, request->time) ||
	    !make_room_for_entry(cache, entry->refused_memory, request->time) ||
	    !open_file(cache, entry, request, &debug_fd))
		return;
	size_t cost = 0;
	RuleSource *source = rule_source_open(entry->fd, debug_fd, request->architecture, &cost);
	cache->build_credit.left -= (int64_t)cost;
	if (source) {
		adopt_source(cache, entry, source, request);
	} else {
		note_failure(entry, request);
		close_file(cache, entry);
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

static void mark_used(UnwindCache *cache, struct entry *entry, uint64_t time)
{
	entry->used = MAX(entry->used, time);
	g_queue_unlink(&cache->order, &entry->in_order);
	g_queue_push_tail_link(&cache->order, &entry->in_order);
}

struct binary_rules *unwind_cache_find(UnwindCache *cache, const struct table_request *request)
{
	struct key key = { .elf_machine = request->architecture->elf_machine,
			   .base = request->architecture->base };
	if (!find_key(request->mapping, &key.module))
		return NULL;
	struct entry *entry = g_hash_table_lookup(cache->entries, &key);
	if (!entry) {
		if (!make_room_for_entry(cache, ENTRY_MEMORY, request->time))
			return NULL;
		entry = g_new(struct entry, 1);
		*entry = (struct entry){
			key, { entry }, { entry }, .fd = -1, .memory = ENTRY_MEMORY
		};
		g_hash_table_add(cache->entries, entry);
		g_queue_push_tail_link(&cache->order, &entry->in_order);
		cache->entry_memory += ENTRY_MEMORY;
	}
	mark_used(cache, entry, request->time);
	if (!entry->source)
		load(cache, entry, request);
	return entry->source ? &entry->rules : NULL;
}

const Table *unwind_cache_page(UnwindCache *cache, struct binary_rules *rules,
			       const struct table_request *request, uint32_t offset)
{
	Table **slot = &rules->pages[offset >> TABLE_PAGE_BITS];
	if (*slot && !((*slot)->is_rough && request->exact))
		return *slot;
	struct entry *entry = (struct entry *)((char *)rules - offsetof(struct entry, rules));
	mark_used(cache, entry, request->time);
	if (!has_build_credit(cache, request->time) || !open_file(cache, entry, request, NULL))
		return NULL;
	entry->failures = 0;
	if (*slot)
		drop_table(cache, slot);
	size_t cost = 0;
	Table *table = rule_source_build(entry->source, entry->fd, offset >> TABLE_PAGE_BITS,
					 request->exact, &cost);
	cache->build_credit.left -= (int64_t)cost;
	make_room(cache, PAGE_MEMORY + table->memory, request->time);
	cache->table_memory += PAGE_MEMORY + table->memory;
	table->in_cache.data = slot;
	g_queue_push_tail_link(&cache->tables, &table->in_cache);
	return *slot = table;
}
