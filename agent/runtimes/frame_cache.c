#include "agent/runtimes/frame_cache.h"

#include "agent/host/host_clock.h"

/* A frame that could not be named is tried again after this time. */
#define RETRY_NS (100 * NS_PER_MS)

enum {
	GENERATION_BYTES = 10 << 20,
	RECENT_LOCATIONS = 4096,
	ENTRY_OVERHEAD = 40, /* in a hash table and in the heap */
};

struct frame_key {
	uint64_t process, instance;
	uint64_t code, check, detail;
	uint32_t position, flags; /* 0 in the key of a code */
};

struct code {
	struct frame_key key;
	const struct runtime *runtime;
	void *data;
	size_t size;
};

struct location {
	struct frame_key key;
	uint64_t retry_at; /* 0 if it has a name */
	uint32_t count;
	uint64_t addresses[];
};

/* When the young generation is full the old one goes, and with it all that was not used since. */
struct generation {
	GHashTable *codes, *locations; /* sets by key */
	size_t bytes;
};

struct frame_cache {
	SourceNames *source;
	uint64_t epoch;
	struct generation young, old;
	GArray *places; /* struct frame_places; a missing one has no addresses */
	uint64_t unnamed_address, unnamed;
	const struct location *recent[RECENT_LOCATIONS]; /* named ones of the young, by hash */
};

/* The frames of one sample. */
struct naming {
	FrameCache *cache;
	const Attachment *attachment;
	uint64_t process;
	const struct managed_frame *frames;
	struct frame_places *places;
	size_t count;
};

static guint key_hash(const void *data)
{
	const struct frame_key *key = data;
	uint64_t sum = key->code + 3 * key->check + 5 * key->detail + (key->process << 40) +
		       ((uint64_t)key->position << 20) + key->flags;
	return ((sum ^ sum >> 32) * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
}

static gboolean keys_equal(const void *a, const void *b)
{
	const struct frame_key *x = a, *y = b;
	return x->code == y->code && x->position == y->position && x->check == y->check &&
	       x->detail == y->detail && x->flags == y->flags && x->process == y->process &&
	       x->instance == y->instance;
}

static void code_free(void *data)
{
	struct code *code = data;
	code->runtime->free_code(code->data);
	g_free(code);
}

static struct generation generation_make(void)
{
	return (struct generation){ g_hash_table_new_full(key_hash, keys_equal, code_free, NULL),
				    g_hash_table_new_full(key_hash, keys_equal, g_free, NULL) };
}

static void generation_clear(struct generation *generation)
{
	g_hash_table_unref(generation->codes);
	g_hash_table_unref(generation->locations);
}

static void age(FrameCache *cache)
{
	generation_clear(&cache->old);
	memset(cache->recent, 0, sizeof(cache->recent));
	cache->old = cache->young;
	cache->young = generation_make();
}

FrameCache *frame_cache_new(SourceNames *names)
{
	FrameCache *made = g_new(FrameCache, 1);
	*made = (FrameCache){ names, source_names_epoch(names), generation_make(),
			      generation_make(),
			      g_array_new(false, false, sizeof(struct frame_places)) };
	return made;
}

void frame_cache_free(FrameCache *cache)
{
	if (!cache)
		return;
	generation_clear(&cache->young);
	generation_clear(&cache->old);
	g_array_unref(cache->places);
	g_free(cache);
}

void frame_cache_clear(FrameCache *cache)
{
	age(cache);
	age(cache);
}

static struct frame_key key_of(const struct naming *naming, const struct managed_frame *frame)
{
	return (struct frame_key){ naming->process,
				   naming->attachment->serial,
				   frame->code,
				   frame->check,
				   frame->detail,
				   frame->position,
				   frame->flags & ~(MANAGED_OWN_FLAG - 1U) };
}

static void keep_code(FrameCache *cache, struct code *code)
{
	g_hash_table_add(cache->young.codes, code);
	cache->young.bytes += sizeof(*code) + ENTRY_OVERHEAD + code->size;
}

static void keep_location(FrameCache *cache, struct location *location)
{
	g_hash_table_add(cache->young.locations, location);
	cache->young.bytes +=
		sizeof(*location) + ENTRY_OVERHEAD + location->count * sizeof(uint64_t);
}

static const struct location *find_location(FrameCache *cache, const struct frame_key *key)
{
	const struct location **recent = &cache->recent[key_hash(key) % RECENT_LOCATIONS];
	if (G_LIKELY(*recent && keys_equal(&(*recent)->key, key)))
		return *recent;
	struct location *location = g_hash_table_lookup(cache->young.locations, key);
	if (!location &&
	    g_hash_table_steal_extended(cache->old.locations, key, (void **)&location, NULL))
		keep_location(cache, location);
	if (location && !location->retry_at)
		*recent = location;
	return location && location->retry_at && location->retry_at < host_clock_now() ? NULL
										       : location;
}

static void *find_code(const struct naming *naming, struct memory *memory,
		       const struct managed_frame *frame)
{
	FrameCache *cache = naming->cache;
	struct code added = { key_of(naming, frame), naming->attachment->build->runtime };
	added.key.position = added.key.flags = 0;
	struct code *code = g_hash_table_lookup(cache->young.codes, &added.key);
	if (code)
		return code->data;
	if (!g_hash_table_steal_extended(cache->old.codes, &added.key, (void **)&code, NULL)) {
		/* One sample may fill another generation, and no more. */
		if (cache->young.bytes < 2 * (size_t)GENERATION_BYTES)
			added.data = added.runtime->read_code(naming->attachment->instance, memory,
							      frame, &added.size);
		if (!added.data)
			return NULL;
		code = g_memdup2(&added, sizeof(added));
	}
	keep_code(cache, code);
	return code->data;
}

static const struct location *add_location(const struct naming *naming, struct memory *memory,
					   const struct managed_frame *frame)
{
	const struct runtime *runtime = naming->attachment->build->runtime;
	struct source_frame places[INLINED_FRAMES_MAX];
	void *code = find_code(naming, memory, frame);
	int count =
		code ? runtime->locate(naming->attachment->instance, memory, code, frame, places)
		     : -1;
	struct location *location = g_malloc(sizeof(*location) + MAX(count, 0) * sizeof(uint64_t));
	*location = (struct location){ key_of(naming, frame),
				       count < 0 ? host_clock_now() + RETRY_NS : 0, MAX(count, 0) };
	for (int i = 0; i < count; i++) {
		location->addresses[i] =
			source_names_address(naming->cache->source, runtime->language, &places[i]);
		/* Its name could not be sent for now. */
		if (places[i].function && *places[i].function &&
		    source_address_is_unnamed(location->addresses[i]))
			location->retry_at = host_clock_now() + RETRY_NS;
	}
	keep_location(naming->cache, location);
	return location;
}

static struct frame_places places_of(FrameCache *cache, const struct location *location)
{
	if (location && !location->retry_at)
		return (struct frame_places){ location->addresses, location->count };
	cache->unnamed++;
	return (struct frame_places){ &cache->unnamed_address, 1 };
}

static void read_missing(void *context, struct memory *memory)
{
	const struct naming *naming = context;
	for (size_t i = 0; i < naming->count; i++) {
		if (naming->places[i].addresses)
			continue;
		struct frame_key key = key_of(naming, &naming->frames[i]);
		const struct location *location =
			find_location(naming->cache, &key)
				?: add_location(naming, memory, &naming->frames[i]);
		naming->places[i] = places_of(naming->cache, location);
	}
}

static void drop_stale(FrameCache *cache)
{
	if (cache->epoch != source_names_epoch(cache->source)) {
		cache->epoch = source_names_epoch(cache->source);
		memset(cache->recent, 0, sizeof(cache->recent));
		g_hash_table_remove_all(cache->young.locations);
		g_hash_table_remove_all(cache->old.locations);
	}
	if (cache->young.bytes >= GENERATION_BYTES)
		age(cache);
}

const struct frame_places *frame_cache_find(FrameCache *cache, Attachment *attachment,
					    const struct process *process,
					    const struct managed_frame *frames, size_t count)
{
	drop_stale(cache);
	cache->unnamed_address = source_names_address(
		cache->source, attachment->build->runtime->language, &(struct source_frame){ 0 });
	struct frame_places *places =
		&g_array_index(g_array_set_size(cache->places, count), struct frame_places, 0);
	struct naming naming = { cache, attachment, process->serial, frames, places, count };
	bool missing = false;
	for (size_t i = 0; i < count; i++) {
		struct frame_key key = key_of(&naming, &frames[i]);
		const struct location *location = find_location(cache, &key);
		places[i] = location ? places_of(cache, location) : (struct frame_places){ 0 };
		missing |= !location;
	}
	if (missing && attachment_is_ready(attachment))
		attachment_run(attachment, process->pid, read_missing, &naming);
	for (size_t i = 0; missing && i < count; i++)
		if (!places[i].addresses)
			places[i] = places_of(cache, NULL);
	return places;
}

uint64_t frame_cache_unnamed(const FrameCache *cache)
{
	return cache->unnamed;
}
