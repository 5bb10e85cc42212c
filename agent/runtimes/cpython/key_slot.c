#include "agent/runtimes/cpython/key_slot.h"

enum {
	WORD = sizeof(uint64_t),
	THREADS_TRIED = 8,
	PTHREAD_SIZE_MAX = 4096,

	/* glibc has 32 tables of 32 values, each with a sequence number before it. */
	GLIBC_TABLES = 32,
	GLIBC_TABLE_SIZE = 32 * 2 * WORD,
	MUSL_TABLE_SIZE = 128 * WORD,
};

#ifdef __aarch64__
enum {
	MUSL_TABLE = 112,
	MUSL_PTHREAD = -200,
	TLS_ALIGNMENT_MAX = 4096,
};

/*
 * The thread pointer is the end of glibc's struct pthread, whose size changes between releases. The
 * word there points to the list of TLS blocks, and the first block follows the thread pointer.
 */
static bool find_glibc_pthread(struct memory *memory, uint64_t pthread,
			       struct cpython_key_slot *slot)
{
	for (uint32_t size = slot->table & ~15U; size < PTHREAD_SIZE_MAX; size += 2 * WORD) {
		uint64_t blocks = memory_u64(memory, pthread + size);
		uint64_t gap =
			blocks ? memory_u64(memory, blocks + 2 * WORD) - (pthread + size) : 0;
		if (gap >= 2 * WORD && gap <= TLS_ALIGNMENT_MAX) {
			slot->pthread = -(int32_t)size;
			return true;
		}
	}
	return false;
}
#else
enum {
	MUSL_TABLE = 128,
	MUSL_PTHREAD = 0,
};

static bool find_glibc_pthread(struct memory *memory, uint64_t pthread,
			       struct cpython_key_slot *slot)
{
	slot->pthread = 0;
	return true;
}
#endif

/* Sets the slot's value. The lowest key counts: extensions that store the state come later. */
static bool search_table(struct memory *memory, uint64_t pthread, uint32_t size, uint64_t thread,
			 struct cpython_key_slot *slot)
{
	uint64_t table = memory_u64(memory, pthread + slot->table);
	for (slot->value = 0; table && slot->value < size; slot->value += WORD)
		if (memory_u64(memory, table + slot->value) == thread)
			return true;
	return false;
}

/* glibc's first table lies directly before the pointer to it. 0 for another library. */
static uint32_t find_glibc_tables(struct memory *memory, uint64_t pthread)
{
	for (uint32_t at = GLIBC_TABLE_SIZE; at < PTHREAD_SIZE_MAX; at += WORD) {
		uint64_t word;
		if (!memory_read(memory, pthread + at, &word, sizeof(word)))
			break;
		if (word == pthread + at - GLIBC_TABLE_SIZE)
			return at;
	}
	return 0;
}

static bool search_thread(struct memory *memory, uint64_t pthread, uint64_t thread,
			  struct cpython_key_slot *slot)
{
	uint32_t tables = find_glibc_tables(memory, pthread);
	if (!tables) {
		*slot = (struct cpython_key_slot){ MUSL_PTHREAD, MUSL_TABLE };
		return search_table(memory, pthread, MUSL_TABLE_SIZE, thread, slot);
	}
	for (unsigned i = 0; i < GLIBC_TABLES; i++) {
		slot->table = tables + i * WORD;
		if (search_table(memory, pthread, GLIBC_TABLE_SIZE, thread, slot))
			return find_glibc_pthread(memory, pthread, slot);
	}
	return false;
}

static bool search_interpreter(const struct cpython_layout *layout, struct memory *memory,
			       uint64_t interpreter, struct cpython_key_slot *slot)
{
	uint64_t thread = interpreter ? memory_u64(memory, interpreter + layout->threads) : 0;
	for (int i = 0; thread && i < THREADS_TRIED; i++) {
		uint64_t pthread = memory_u64(memory, thread + layout->frames.thread_id);
		if (pthread && search_thread(memory, pthread, thread, slot))
			return true;
		thread = memory_u64(memory, thread + layout->next_thread);
	}
	return false;
}

/* The newest interpreter may be idle, and the main one too. The pointer to that comes second. */
bool cpython_find_key_slot(const struct cpython_layout *layout, struct memory *memory,
			   uint64_t runtime, struct cpython_key_slot *slot)
{
	uint64_t newest = memory_u64(memory, runtime + layout->interpreters);
	uint64_t first = memory_u64(memory, runtime + layout->interpreters + WORD);
	return search_interpreter(layout, memory, first, slot) ||
	       (newest != first && search_interpreter(layout, memory, newest, slot));
}
