#include "agent/import/fingerprinter.h"

#include <inttypes.h>
#include <xxhash.h>

/*
 * A file has a checkpoint wherever the count of its records, from its first sample on, has at most
 * so many significant bits. With 5, the last one covers all but a sixteenth of them. The many files
 * of `perf record --threads` must make do with fewer.
 */
enum {
	CHECKPOINT_BITS = 5,
	THREAD_FILE_CHECKPOINT_BITS = 1,
};

struct fingerprinter {
	const Recording *recording;
	Fingerprint *fingerprint;
	bool has_thread_files;

	/* Of the file that is being read. */
	unsigned file_index;
	XXH3_state_t *hash;
	uint64_t count, next_checkpoint;
};

static void start_file(Fingerprinter *fingerprinter, unsigned index)
{
	fingerprinter->file_index = index;
	fingerprinter->count = 0;
	fingerprinter->next_checkpoint = 1;
	XXH3_128bits_reset(fingerprinter->hash);
}

Fingerprinter *fingerprinter_new(const Recording *recording)
{
	Fingerprinter *fingerprinter = g_new(Fingerprinter, 1);

	*fingerprinter =
		(Fingerprinter){ recording, fingerprint_new(), recording->metadata.has_thread_files,
				 .hash = XXH3_createState() };
	start_file(fingerprinter, 0);
	return fingerprinter;
}

void fingerprinter_free(Fingerprinter *fingerprinter)
{
	fingerprint_free(fingerprinter->fingerprint);
	XXH3_freeState(fingerprinter->hash);
	g_free(fingerprinter);
}

/* Only the first call counts. */
static void name_recording(Fingerprinter *fingerprinter)
{
	char *name = fingerprinter->fingerprint->recording;

	if (*name)
		return;

	XXH128_hash_t hash = XXH3_128bits_digest(fingerprinter->hash);
	g_snprintf(name, FINGERPRINT_ID_SIZE + 1, "%016" PRIx64 "%016" PRIx64, hash.high64,
		   hash.low64);
}

static void add_checkpoint(Fingerprinter *fingerprinter)
{
	Fingerprint *fingerprint = fingerprinter->fingerprint;
	uint64_t count = fingerprinter->count;
	unsigned bits =
		fingerprinter->has_thread_files ? THREAD_FILE_CHECKPOINT_BITS : CHECKPOINT_BITS;
	uint32_t hash = (uint32_t)XXH3_128bits_digest(fingerprinter->hash).low64;

	if (fingerprinter->file_index >= FINGERPRINT_FILES_MAX ||
	    fingerprint->checkpoints->len == FINGERPRINT_CHECKPOINTS_MAX)
		return;
	if (count > 1)
		g_array_set_size(fingerprint->tips, fingerprint->tips->len - 1);
	g_array_append_val(fingerprint->tips, hash);
	g_array_append_val(fingerprint->checkpoints, hash);
	fingerprinter->next_checkpoint += UINT64_C(1) << (MAX(g_bit_storage(count), bits) - bits);
}

static void end_file(Fingerprinter *fingerprinter)
{
	name_recording(fingerprinter);
	fingerprinter->fingerprint->digest += XXH3_128bits_digest(fingerprinter->hash).low64;
}

void fingerprinter_add(Fingerprinter *fingerprinter, const struct record *record)
{
	if (fingerprinter->file_index != fingerprinter->recording->file_index) {
		end_file(fingerprinter);
		start_file(fingerprinter, fingerprinter->recording->file_index);
	}
	XXH3_128bits_update(fingerprinter->hash, record->bytes.data, record->bytes.size);
	fingerprinter->fingerprint->records++;

	/*
	 * Any thread may be the first to write a sample, so what perf wrote before names them all.
	 */
	if (fingerprinter->has_thread_files && record->type == RECORD_FINISHED_INIT)
		name_recording(fingerprinter);
	if (!fingerprinter->count && record->type != PERF_RECORD_SAMPLE)
		return;
	name_recording(fingerprinter);
	if (++fingerprinter->count == fingerprinter->next_checkpoint)
		add_checkpoint(fingerprinter);
}

Fingerprint *fingerprinter_finish(Fingerprinter *fingerprinter)
{
	const Recording *recording = fingerprinter->recording;
	Fingerprint *fingerprint = fingerprinter->fingerprint;

	end_file(fingerprinter);
	fingerprint->bytes = recording->input->size;
	/* Nothing states where a pipe or a thread's file ends. */
	fingerprint->open_ended = recording->layout.records.open_ended ||
				  recording->layout.truncated || fingerprinter->has_thread_files;
	return fingerprint->tips->len ? g_steal_pointer(&fingerprinter->fingerprint) : NULL;
}
