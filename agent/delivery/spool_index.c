#include "agent/delivery/spool_index.h"

#include "shared/chunk/chunk.h"

enum {
	BLOCK_SIZE = 4096,
	FRAME_HEADER_SIZE = 8, /* of a skippable frame: its magic and its size */
	KEY_MIN_SIZE = 8,
};

const char *spool_kind_ending(enum spool_kind kind)
{
	static const char *const endings[SPOOL_KIND_COUNT] = {
		[SPOOL_CHUNK] = ".lz4",       [SPOOL_TOMBSTONES] = ".dropped",
		[SPOOL_SYMBOLS] = ".symbols", [SPOOL_CLOCK] = ".clock",
		[SPOOL_REFUSED] = ".refused",
	};
	return endings[kind];
}

uint64_t spool_footprint(uint64_t size)
{
	return (size + BLOCK_SIZE - 1) / BLOCK_SIZE * BLOCK_SIZE;
}

static char *key_of(const char *name)
{
	return g_strndup(name, strcspn(name, "-."));
}

void spool_index_claim(struct spool_index *index, const char *name, int change)
{
	g_autofree char *key = key_of(name);
	int *count = g_hash_table_lookup(index->claims, key);
	if (!count) {
		count = g_new0(int, 1);
		g_hash_table_insert(index->claims, g_strdup(key), count);
		spool_dir_claim(index->dir, key, true);
	}
	*count += change;
	if (*count == 0) {
		spool_dir_claim(index->dir, key, false);
		g_hash_table_remove(index->claims, key);
	}
}

bool spool_index_claimed_by_other(const struct spool_index *index, const char *name)
{
	g_autofree char *key = key_of(name);
	return spool_dir_claimed_by_other(index->dir, key);
}

void spool_index_set_external(struct spool_index *index, struct spool_entry *entry, bool external)
{
	if (entry->external == external)
		return;
	entry->external = external;
	index->external[entry->kind] += external ? 1 : -1;
	spool_index_claim(index, entry->name, external ? -1 : 1);
}

static void entry_free(void *pointer)
{
	struct spool_entry *entry = pointer;
	g_bytes_unref(entry->memory);
	g_free(entry->name);
	g_free(entry);
}

/* It starts out external. */
static struct spool_entry *insert(struct spool_index *index, const struct spool_entry *values)
{
	struct spool_entry *entry = g_memdup2(values, sizeof(*values));
	entry->link = (GList){ .data = entry };
	entry->external = true;
	index->external[entry->kind]++;
	g_hash_table_insert(index->entries, entry->name, entry);
	g_queue_push_tail_link(&index->queues[entry->kind], &entry->link);
	if (entry->memory)
		index->memory_bytes += entry->size;
	else
		index->bytes[entry->kind] += spool_footprint(entry->size);
	return entry;
}

void spool_index_forget(struct spool_index *index, struct spool_entry *entry)
{
	spool_index_set_external(index, entry, true);
	index->external[entry->kind]--;
	if (entry->memory)
		index->memory_bytes -= entry->size;
	else
		index->bytes[entry->kind] -= spool_footprint(entry->size);
	g_queue_unlink(&index->queues[entry->kind], &entry->link);
	g_hash_table_remove(index->entries, entry->name);
}

struct spool_entry *spool_index_add(struct spool_index *index, const char *name,
				    enum spool_kind kind, uint64_t size, GBytes *memory)
{
	const struct spool_entry *newest = g_queue_peek_tail(&index->queues[kind]);
	int64_t now = g_get_real_time() * 1000;
	struct spool_entry values = {
		.name = g_strdup(name),
		.kind = kind,
		.size = size,
		.made_ns = newest ? MAX(now, newest->made_ns) : now,
		.memory = memory ? g_bytes_ref(memory) : NULL,
		.own = true,
	};
	struct spool_entry *replaced = spool_index_find(index, name);
	if (replaced)
		spool_index_forget(index, replaced);
	struct spool_entry *entry = insert(index, &values);
	spool_index_set_external(index, entry, false);
	return entry;
}

struct spool_entry *spool_index_find(const struct spool_index *index, const char *name)
{
	return g_hash_table_lookup(index->entries, name);
}

uint64_t spool_index_disk_bytes(const struct spool_index *index)
{
	uint64_t total = 0;
	for (int kind = 0; kind < SPOOL_KIND_COUNT; kind++)
		total += index->bytes[kind];
	return total;
}

static struct error *read_start(const struct payload *file, uint64_t size, GBytes **content)
{
	g_autofree uint8_t *data = g_malloc(size + 1);
	TRY(fd_read_at(file->fd, 0, data, size, "a file of the spool"));
	*content = g_bytes_new_take(g_steal_pointer(&data), size);
	return NULL;
}

struct error *spool_index_read(const struct spool_index *index, const struct spool_entry *entry,
			       GBytes **content)
{
	if (entry->memory) {
		*content = g_bytes_ref(entry->memory);
		return NULL;
	}
	struct payload file;
	TRY(spool_dir_open_file(index->dir, entry->name, &file));
	g_auto(Fd) fd = file.fd;
	if (file.size > CHUNK_MAX_SIZE)
		return error_new(ERROR_LIMIT, "it is larger than %d MiB", CHUNK_MAX_SIZE >> 20);
	return read_start(&file, file.size, content);
}

static struct error *read_first_frame(SpoolDir *dir, const char *name, GBytes **frame)
{
	struct payload file;
	TRY(spool_dir_open_file(dir, name, &file));
	g_auto(Fd) fd = file.fd;
	uint8_t header[FRAME_HEADER_SIZE];
	TRY(fd_read_at(fd, 0, header, sizeof(header), name));
	uint64_t size = sizeof(header) + MIN(load_u32(header + 4), (uint32_t)ENVELOPE_MAX_SIZE);
	return read_start(&file, MIN(size, file.size), frame);
}

struct error *spool_index_read_envelope(const struct spool_index *index,
					const struct spool_entry *entry, struct envelope **envelope)
{
	g_autoptr(GBytes) start = entry->memory ? g_bytes_ref(entry->memory) : NULL;
	if (!start)
		TRY(read_first_frame(index->dir, entry->name, &start));
	struct cursor input = cursor_over(span_of_bytes(start));
	return envelope_read(&input, envelope);
}

/* The directory may hold files of others: those of the spool have its names, or are chunks. */
static bool belongs_to_spool(const struct spool_index *index, struct spool_entry *file)
{
	while (file->kind < SPOOL_KIND_COUNT &&
	       !g_str_has_suffix(file->name, spool_kind_ending(file->kind)))
		file->kind++;
	if (file->kind == SPOOL_KIND_COUNT)
		return false;
	size_t digits = strspn(file->name, "0123456789abcdef");
	if (file->kind == SPOOL_SYMBOLS || file->kind == SPOOL_CLOCK)
		return digits >= KEY_MIN_SIZE;
	if (digits == STREAM_ID_SIZE)
		return true;
	g_autoptr(Envelope) envelope = NULL;
	g_autoptr(Error) err = spool_index_read_envelope(index, file, &envelope);
	return !err;
}

static void index_file(void *context, const char *name, uint64_t size, int64_t mtime_ns)
{
	struct spool_index *index = context;
	struct spool_entry *entry = spool_index_find(index, name);
	if (!entry) {
		struct spool_entry file = { .name = g_strdup(name),
					    .size = size,
					    .made_ns = mtime_ns };
		if (!belongs_to_spool(index, &file)) {
			g_free(file.name);
			return;
		}
		entry = insert(index, &file);
	}
	entry->seen = true;
}

static int compare_age(const void *a, const void *b, void *unused)
{
	const struct spool_entry *first = a;
	const struct spool_entry *second = b;
	if (first->made_ns != second->made_ns)
		return first->made_ns < second->made_ns ? -1 : 1;
	return strcmp(first->name, second->name);
}

struct error *spool_index_scan(struct spool_index *index)
{
	TRY(spool_dir_scan(index->dir, index_file, index));
	for (int kind = 0; kind < SPOOL_KIND_COUNT; kind++) {
		for (GList *link = index->queues[kind].head; link;) {
			struct spool_entry *entry = link->data;
			link = link->next;
			if (!entry->seen && !entry->memory) {
				spool_index_forget(index, entry);
				continue;
			}
			entry->seen = false;
			if (entry->external &&
			    (index->take_all || !spool_index_claimed_by_other(index, entry->name)))
				spool_index_set_external(index, entry, false);
		}
		g_queue_sort(&index->queues[kind], compare_age, NULL);
	}
	return NULL;
}

void spool_index_init(struct spool_index *index, SpoolDir *dir, bool take_all)
{
	*index = (struct spool_index){
		.dir = dir,
		.take_all = take_all,
		.entries = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, entry_free),
		.claims = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free),
	};
}

void spool_index_clear(struct spool_index *index)
{
	g_hash_table_destroy(index->entries);
	g_hash_table_destroy(index->claims);
}
