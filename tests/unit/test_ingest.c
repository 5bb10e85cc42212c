/* Ingest below HTTP, on a SQLite catalog and a directory of objects. */
#include "collector/catalog/backend_private.h"
#include "collector/catalog/objects.h"
#include "collector/catalog/streams.h"
#include "collector/ingest/ingest.h"
#include "collector/store/data_directory.h"
#include "collector/store/stored_object.h"
#include "tests/unit/pipeline_rig.h"
#include "tests/unit/unit.h"

enum {
	CHUNKS = 8, /* in a stream; chunk N has N + 1 samples */
	STREAMS = 3,
	BATCH_MAX = 6,
};

/* Says which file to make. */
struct spec {
	unsigned sequence, stream;
	bool tombstone;
	bool variant; /* other content, or other counts in a tombstone */
	bool last;
	const char *host; /* by default, streams 0 and 1 share one */
	const char *zone;
};

enum fault {
	FAULT_NONE,
	FAULT_DISK_FULL, /* the commit does not happen */
	FAULT_SYNC,      /* the commit happens, and reports a failure */
};

struct fixture {
	char *directory;
	Rig *rig;
	DataDirectory *data;
	Store *store;
	Ingest *ingest;
	unsigned gates;
};

/* One upload, and what became of it. */
struct attempt {
	GByteArray *file;
	enum ingest_outcome outcome;
	struct error *err;
	GAsyncQueue *completed;
};

static const struct catalog_backend *real_backend;
static struct catalog_backend faulty_backend;
static _Thread_local enum fault next_fault;

static struct error *faulty_commit(Transaction *transaction)
{
	enum fault fault = next_fault;
	next_fault = FAULT_NONE;
	if (fault == FAULT_DISK_FULL)
		return error_new(ERROR_NO_SPACE, "injected");
	TRY(real_backend->commit(transaction));
	return fault == FAULT_SYNC ? error_new(ERROR_FAILED, "injected") : NULL;
}

static void open_ingest(struct fixture *fixture)
{
	assert_ok(data_directory_open(fixture->directory, DATA_CREATE, NULL, &fixture->data));
	Catalog *catalog = fixture->data->catalog;
	real_backend = catalog->backend;
	faulty_backend = *real_backend;
	faulty_backend.commit = faulty_commit;
	catalog->backend = &faulty_backend;
	assert_ok(store_open(catalog, fixture->data->objects,
			     &(struct store_options){ .directory = fixture->directory },
			     &fixture->store));
	fixture->ingest = ingest_new(catalog, fixture->data->objects, fixture->store);
}

static void close_ingest(struct fixture *fixture)
{
	g_clear_pointer(&fixture->ingest, ingest_free);
	g_clear_pointer(&fixture->store, store_free);
	g_clear_pointer(&fixture->data, data_directory_free);
}

static int set_up(void **state)
{
	struct fixture *fixture = *state = g_new0(struct fixture, 1);
	fixture->directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	Rig *rig = fixture->rig = rig_new_plain(1 << 20, UINT32_MAX);
	for (unsigned chunk = 0; chunk < CHUNKS; chunk++) {
		for (unsigned i = 0; i <= chunk; i++) {
			rig->time += 1000;
			rig_sample(rig,
				   (struct rig_sample){ .pid = 10, .callchain = WORDS(0x1000) });
		}
		rig_cut(rig);
	}
	rig_finish(rig);
	open_ingest(fixture);
	return 0;
}

static int tear_down(void **state)
{
	g_autofree struct fixture *fixture = *state;
	close_ingest(fixture);
	rig_free(fixture->rig);
	return unit_remove_directory(fixture->directory);
}

static void name_stream(unsigned stream, char id[STREAM_ID_SIZE + 1])
{
	g_snprintf(id, STREAM_ID_SIZE + 1, "%032x", stream);
}

static GByteArray *make_file(const struct fixture *fixture, struct spec spec)
{
	const struct chunk *chunk = rig_chunk(fixture->rig, spec.sequence % CHUNKS);
	g_autoptr(Envelope) envelope = envelope_copy(chunk->envelope);
	GByteArray *file = g_byte_array_new();

	g_free(envelope->host);
	envelope->host =
		spec.host ? g_strdup(spec.host) : g_strdup_printf("host-%u", spec.stream / 2);
	name_stream(spec.stream, envelope->stream_id);
	json_decref(envelope->labels);
	envelope->labels = json_pack("{ss}", "zone", spec.zone ?: "a");
	envelope->sequence = spec.sequence;
	envelope->last = spec.last;
	envelope->dropped = spec.tombstone;
	if (spec.tombstone) {
		struct envelope_event *event =
			&g_array_index(envelope->events, struct envelope_event, 0);
		event->chunk.lost_events += spec.variant;
		event->stream.lost_events += spec.variant;
		envelope_write(file, envelope);
	} else {
		envelope->anchor.counter += spec.variant;
		assert_ok(chunk_write(file, envelope, &chunk->parts));
	}
	return file;
}

static struct error *check(struct span file, Upload **upload)
{
	g_autoptr(Chunk) chunk = NULL;
	TRY(check_envelope(file, &chunk));
	return check_records(file, chunk, upload);
}

static void submit(struct fixture *fixture, const GByteArray *file, ingest_completion *complete,
		   void *context)
{
	Upload *upload = NULL;
	assert_ok(check(span_of_array(file), &upload));
	ingest_submit(fixture->ingest, upload, 0, complete, context);
}

static void record_outcome(void *context, const Upload *upload, enum ingest_outcome outcome,
			   struct error *err)
{
	struct attempt *attempt = context;
	attempt->outcome = outcome;
	attempt->err = err;
	g_async_queue_push(attempt->completed, attempt);
}

/* Holds ingest's thread inside a completion, so that all uploads meanwhile form one batch. */
struct gate {
	GAsyncQueue *reached, *opened;
	enum fault fault;
};

static void wait_at_gate(void *context, const Upload *upload, enum ingest_outcome outcome,
			 struct error *err)
{
	struct gate *gate = context;
	g_autoptr(GAsyncQueue) opened = g_async_queue_ref(gate->opened);
	g_assert_true(outcome == INGEST_STORED);
	next_fault = gate->fault;
	g_async_queue_push(gate->reached, gate);
	g_async_queue_pop(opened);
}

static void send_batch(struct fixture *fixture, const struct spec *specs, size_t count,
		       enum fault fault, struct attempt *attempts)
{
	g_autoptr(GAsyncQueue) completed = g_async_queue_new();
	g_autoptr(GAsyncQueue) opened = g_async_queue_new();
	g_autoptr(GByteArray) gate_file = make_file(
		fixture, (struct spec){ fixture->gates++, STREAMS, true, .host = "gate" });
	struct gate gate = { completed, opened, fault };

	submit(fixture, gate_file, wait_at_gate, &gate);
	g_async_queue_pop(completed);
	for (size_t i = 0; i < count; i++) {
		attempts[i] =
			(struct attempt){ make_file(fixture, specs[i]), .completed = completed };
		submit(fixture, attempts[i].file, record_outcome, &attempts[i]);
	}
	g_async_queue_push(opened, &gate);
	for (size_t i = 0; i < count; i++)
		g_async_queue_pop(completed);
	for (size_t i = 0; i < count; i++)
		g_clear_pointer(&attempts[i].file, g_byte_array_unref);
}

/* Sends one batch. expected has the first letter of each upload's outcome. */
static void expect_outcomes(struct fixture *fixture, const char *expected, const struct spec *specs,
			    enum fault fault)
{
	static const char letters[] = { [INGEST_STORED] = 'S',
					[INGEST_DUPLICATE] = 'D',
					[INGEST_CONFLICT] = 'C',
					[INGEST_BUSY] = 'B',
					[INGEST_FAILED] = 'F' };
	struct attempt attempts[BATCH_MAX];
	char outcomes[BATCH_MAX + 1] = "";
	size_t count = strlen(expected);

	send_batch(fixture, specs, count, fault, attempts);
	for (size_t i = 0; i < count; i++) {
		outcomes[i] = letters[attempts[i].outcome];
		assert_int_equal(!attempts[i].err, outcomes[i] == 'S' || outcomes[i] == 'D');
		error_free(attempts[i].err);
	}
	assert_string_equal(outcomes, expected);
}

#define EXPECT(outcomes, ...)                                                                      \
	expect_outcomes(*state, outcomes, (const struct spec[]){ __VA_ARGS__ }, FAULT_NONE)

static struct error *send_one(struct fixture *fixture, struct spec spec, enum fault fault)
{
	struct attempt attempt;
	send_batch(fixture, &spec, 1, fault, &attempt);
	return attempt.err;
}

#define EXPECT_CONFLICT(words, ...)                                                                \
	assert_fails(send_one(*state, (struct spec){ __VA_ARGS__ }, FAULT_NONE), ERROR_CONFLICT,   \
		     words)

static Transaction *begin_reading(const struct fixture *fixture)
{
	Transaction *transaction = NULL;
	assert_ok(transaction_begin(fixture->data->catalog, TRANSACTION_READ, &transaction));
	return transaction;
}

static int64_t select_number(const struct fixture *fixture, const char *sql)
{
	g_autoptr(Transaction) transaction = begin_reading(fixture);
	int64_t number = 0;
	assert_ok(transaction_get(transaction, sql, SQL_NO_ARGS, &number));
	return number;
}

static int64_t stored_samples(const struct fixture *fixture)
{
	return select_number(fixture, "SELECT SUM(samples) FROM objects");
}

static struct error *count_object(void *count, const char *name, uint64_t size, int64_t written_ns)
{
	++*(unsigned *)count;
	return NULL;
}

static unsigned count_pack_files(const struct fixture *fixture)
{
	unsigned count = 0;
	assert_ok(objects_list(fixture->data->objects, "packs", count_object, &count));
	return count;
}

static void a_new_chunk_lies_in_its_pack_as_it_came(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GArray) packs = stored_objects_new();
	g_autoptr(GArray) runs = stored_runs_new();

	EXPECT("SSS", { 0 }, { 1 }, { 2 });
	g_autoptr(Transaction) transaction = begin_reading(fixture);
	assert_ok(catalog_list_objects(transaction, packs));
	assert_int_equal(packs->len, 1);

	const struct stored_object *pack = stored_object_at(packs, 0);
	assert_int_equal(pack->samples, 1 + 2 + 3);
	assert_ok(catalog_list_runs(transaction, pack->id, 0, runs));
	assert_int_equal(runs->len, 3);
	for (unsigned i = 0; i < runs->len; i++) {
		const struct stored_run *run = &g_array_index(runs, struct stored_run, i);
		g_autoptr(GByteArray) sent =
			make_file(fixture, (struct spec){ run->first_sequence });
		g_autoptr(GByteArray) read = g_byte_array_new();
		assert_ok(stored_object_read_chunk(
			fixture->data->objects, pack->name, run->position, run->size,
			run_first_digest(span_of_array(run->digests)), read));
		assert_true(span_equal(span_of_array(read), span_of_array(sent)));
	}
}

static void a_duplicate_adds_nothing(void **state)
{
	EXPECT("SS", { 0 }, { 1 });
	EXPECT("DD", { 1 }, { 0 });
	assert_int_equal(stored_samples(*state), 1 + 2);
	assert_int_equal(count_pack_files(*state), 1);
}

static void a_conflict_says_why_and_adds_nothing(void **state)
{
	EXPECT("S", { 3 });
	EXPECT_CONFLICT("other content", 3, .variant = true);
	EXPECT_CONFLICT("another host", 4, .host = "other");
	EXPECT_CONFLICT("other labels", 4, .zone = "b");
	EXPECT_CONFLICT("has a later one", 2, .last = true);
	EXPECT("S", { 4, .last = true });
	EXPECT_CONFLICT("ended with an earlier one", 5);
	assert_int_equal(stored_samples(*state), 4 + 5);
}

static void late_chunks_fill_the_gaps(void **state)
{
	EXPECT("S", { 5, .last = true });
	EXPECT("S", { 2 });
	assert_int_equal(select_number(*state, "SELECT COUNT(*) FROM gaps"), 2);
	EXPECT("SSSD", { 0 }, { 4 }, { 1 }, { 2 });
	EXPECT("S", { 3 });
	assert_int_equal(select_number(*state, "SELECT COUNT(*) FROM gaps"), 0);
	assert_int_equal(stored_samples(*state), 1 + 2 + 3 + 4 + 5 + 6);
}

static void a_damaged_file_fails_the_checks(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GByteArray) file = make_file(fixture, (struct spec){ 2 });
	Upload *upload = NULL;

	for (size_t size = 0; size < file->len; size++)
		assert_fails(check((struct span){ file->data, size }, &upload), ERROR_INVALID, "");
	for (size_t at = 0; at < file->len; at++) {
		g_autoptr(Chunk) flipped = NULL;
		file->data[at] ^= 1;
		struct error *err = check_envelope(span_of_array(file), &flipped);
		file->data[at] ^= 1;
		/* An LZ4 match can be moved within repeated bytes, and still give the same ones. */
		if (err)
			assert_fails(err, err->code == ERROR_LIMIT ? ERROR_LIMIT : ERROR_INVALID,
				     "");
		else
			assert_true(at >= chunk_envelope_frame(span_of_array(file)).size &&
				    span_equal(span_of_array(flipped->storage),
					       span_of_array(rig_chunk(fixture->rig, 2)->storage)));
	}

	/* Its checksums hold, but its envelope counts the samples of another chunk. */
	g_autoptr(GByteArray) miscounted = g_byte_array_new();
	g_autoptr(Chunk) chunk = NULL;
	g_autoptr(Envelope) envelope = envelope_copy(rig_chunk(fixture->rig, 2)->envelope);
	g_array_index(envelope->events, struct envelope_event, 0).chunk.samples--;
	assert_ok(chunk_write(miscounted, envelope, &rig_chunk(fixture->rig, 2)->parts));
	assert_ok(check_envelope(span_of_array(miscounted), &chunk));
	assert_fails(check_records(span_of_array(miscounted), chunk, &upload), ERROR_INVALID, "");
	assert_null(upload);
}

static void a_chunk_replaces_its_tombstone(void **state)
{
	static const char dropped[] = "SELECT dropped_chunks FROM streams s"
				      " JOIN hosts h ON h.id = s.host WHERE h.name = 'host-0'";

	EXPECT("S", { 1, .tombstone = true });
	EXPECT("D", { 1, .tombstone = true });
	EXPECT_CONFLICT("other counts", 1, .tombstone = true, .variant = true);
	assert_int_equal(count_pack_files(*state), 0);
	assert_int_equal(select_number(*state, dropped), 1);
	EXPECT("S", { 1 });
	EXPECT("DD", { 1, .tombstone = true }, { 1, .tombstone = true, .variant = true });
	assert_int_equal(select_number(*state, dropped), 0);
	assert_int_equal(stored_samples(*state), 2);
}

static void duplicates_and_conflicts_are_found_within_a_batch(void **state)
{
	EXPECT("SDCSDC", { 0 }, { 0 }, { 0, .variant = true }, { 0, 2 },
	       { 0, 2, .tombstone = true }, { 1, .host = "host-9" });
	assert_int_equal(stored_samples(*state), 1 + 1);
	assert_int_equal(count_pack_files(*state), 1);
	assert_int_equal(select_number(*state, "SELECT COUNT(*) FROM hosts WHERE name = 'host-9'"),
			 0);
}

static void a_pack_without_a_new_chunk_is_deleted(void **state)
{
	EXPECT("SC", { 0, .tombstone = true }, { 1, .zone = "b" });
	assert_int_equal(count_pack_files(*state), 0);
	assert_int_equal(select_number(*state, "SELECT COUNT(*) FROM objects"), 0);
}

static void a_commit_that_does_not_fit_leaves_nothing(void **state)
{
	assert_fails(send_one(*state, (struct spec){ 2 }, FAULT_DISK_FULL), ERROR_NO_SPACE,
		     "not stored");
	assert_int_equal(count_pack_files(*state), 0);
	assert_int_equal(stored_samples(*state), 0);
	EXPECT("S", { 2 });
}

static void a_commit_that_may_have_happened_keeps_its_pack(void **state)
{
	assert_fails(send_one(*state, (struct spec){ 2 }, FAULT_SYNC), ERROR_UNAVAILABLE,
		     "not stored");
	assert_int_equal(count_pack_files(*state), 1);
	EXPECT("D", { 2 });
	assert_int_equal(stored_samples(*state), 3);
}

static void reopening_forgets_nothing(void **state)
{
	EXPECT("SSS", { 0 }, { 2, .tombstone = true }, { 3 });
	close_ingest(*state);
	open_ingest(*state);
	EXPECT("DSDC", { 0 }, { 1 }, { 2, .tombstone = true }, { 3, .variant = true });
	assert_int_equal(stored_samples(*state), 1 + 2 + 4);
}

static void closing_completes_the_uploads_that_wait(void **state)
{
	struct fixture *fixture = *state;
	g_autoptr(GAsyncQueue) completed = g_async_queue_new();
	struct attempt attempts[CHUNKS];

	for (unsigned i = 0; i < CHUNKS; i++) {
		attempts[i] = (struct attempt){ make_file(fixture, (struct spec){ i }),
						INGEST_FAILED, .completed = completed };
		submit(fixture, attempts[i].file, record_outcome, &attempts[i]);
	}
	g_clear_pointer(&fixture->ingest, ingest_free);
	for (unsigned i = 0; i < CHUNKS; i++) {
		assert_int_equal(attempts[i].outcome, INGEST_STORED);
		g_byte_array_unref(attempts[i].file);
	}
}

/* The model: what is stored under each number of each stream. */
struct model {
	struct slot {
		enum {
			EMPTY,
			TOMBSTONE,
			CHUNK
		} holds;
		bool variant;
	} slots[STREAMS][CHUNKS];
};

static char model_classify(const struct model *model, struct spec spec)
{
	struct slot slot = model->slots[spec.stream][spec.sequence];
	if (slot.holds == EMPTY || (slot.holds == TOMBSTONE && !spec.tombstone))
		return 'S';
	return slot.variant == spec.variant || (slot.holds == CHUNK && spec.tombstone) ? 'D' : 'C';
}

/* What is a duplicate or a conflict before the batch does not join it, and cannot fail with it. */
static void model_apply(struct model *model, const struct spec *specs, size_t count,
			enum fault fault, char *outcomes)
{
	struct model before = *model;
	for (size_t i = 0; i < count; i++) {
		outcomes[i] = model_classify(&before, specs[i]);
		if (outcomes[i] != 'S')
			continue;
		outcomes[i] = model_classify(model, specs[i]);
		if (outcomes[i] == 'S')
			model->slots[specs[i].stream][specs[i].sequence] =
				(struct slot){ specs[i].tombstone ? TOMBSTONE : CHUNK,
					       specs[i].variant };
		if (fault)
			outcomes[i] = 'F';
	}
	if (fault == FAULT_DISK_FULL)
		*model = before;
}

/* Gives the samples that the stream should have. */
static int64_t check_stream(const struct fixture *fixture, const struct model *model,
			    unsigned number)
{
	g_auto(StoredStream) stream = { 0 };
	g_autoptr(Transaction) transaction = begin_reading(fixture);
	char id[STREAM_ID_SIZE + 1];
	int64_t samples = 0, chunks = 0, highest = -1;

	name_stream(number, id);
	assert_ok(catalog_prefetch_stream(transaction, id, &stream));
	assert_ok(transaction_wait(transaction));
	for (int sequence = CHUNKS - 1; sequence >= 0; sequence--) {
		struct slot slot = model->slots[number][sequence];
		g_autofree char *counts = NULL;
		struct sequence_gap gap;
		uint64_t digest;
		bool in_gap, has_chunk;

		assert_ok(catalog_find_gap(transaction, stream.id, sequence, &gap, &in_gap));
		assert_ok(catalog_find_tombstone(transaction, stream.id, sequence, &counts));
		assert_ok(catalog_find_chunk_digest(transaction, stream.id, sequence, &digest,
						    &has_chunk));
		assert_int_equal(in_gap, slot.holds == EMPTY && sequence < highest);
		assert_int_equal(counts != NULL, slot.holds == TOMBSTONE);
		assert_int_equal(has_chunk, slot.holds == CHUNK);
		if (slot.holds != EMPTY)
			highest = MAX(highest, sequence);
		if (!has_chunk)
			continue;
		g_autoptr(GByteArray) file = make_file(
			fixture, (struct spec){ sequence, number, .variant = slot.variant });
		assert_int_equal(digest, chunk_digest(span_of_array(file)));
		samples += sequence + 1;
		chunks++;
	}
	assert_int_equal(stream.chunks, chunks);
	assert_int_equal(stream.highest_sequence, highest);
	return samples;
}

static void take_random_step(struct fixture *fixture, struct model *model, GRand *random)
{
	struct spec specs[BATCH_MAX];
	char outcomes[BATCH_MAX + 1] = "";
	size_t count = g_rand_int_range(random, 1, BATCH_MAX + 1);
	int roll = g_rand_int_range(random, 0, 8);
	enum fault fault = roll <= FAULT_SYNC ? roll : FAULT_NONE;
	uint64_t compacted;

	for (size_t i = 0; i < count; i++) {
		specs[i] = (struct spec){ g_rand_int_range(random, 0, CHUNKS) };
		specs[i].stream = g_rand_int_range(random, 0, STREAMS);
		specs[i].tombstone = g_rand_int_range(random, 0, 3) == 0;
		specs[i].variant = g_rand_int_range(random, 0, 4) == 0;
	}
	model_apply(model, specs, count, fault, outcomes);
	/* A fault that no commit would meet must not wait for a later batch. */
	expect_outcomes(fixture, outcomes, specs, strchr(outcomes, 'F') ? fault : FAULT_NONE);
	if (g_rand_int_range(random, 0, 6) == 0)
		assert_ok(store_compact(fixture->store, &compacted));
	if (g_rand_int_range(random, 0, 8) == 0) {
		close_ingest(fixture);
		open_ingest(fixture);
	}
}

static void random_uploads_agree_with_the_model(void **state)
{
	for (guint32 seed = 0; seed < 10; seed++) {
		g_autoptr(GRand) random = g_rand_new_with_seed(seed);
		struct model model = { 0 };

		set_up(state);
		struct fixture *fixture = *state;
		for (unsigned step = 0; step < 16; step++) {
			int64_t samples = 0;
			take_random_step(fixture, &model, random);
			for (unsigned stream = 0; stream < STREAMS; stream++)
				samples += check_stream(fixture, &model, stream);
			assert_int_equal(stored_samples(fixture), samples);
		}
		assert_ok(store_verify(fixture->data->catalog, fixture->data->objects));
		tear_down(state);
	}
}

#define WITH_INGEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_INGEST(a_new_chunk_lies_in_its_pack_as_it_came),
		WITH_INGEST(a_duplicate_adds_nothing),
		WITH_INGEST(a_conflict_says_why_and_adds_nothing),
		WITH_INGEST(late_chunks_fill_the_gaps),
		WITH_INGEST(a_damaged_file_fails_the_checks),
		WITH_INGEST(a_chunk_replaces_its_tombstone),
		WITH_INGEST(duplicates_and_conflicts_are_found_within_a_batch),
		WITH_INGEST(a_pack_without_a_new_chunk_is_deleted),
		WITH_INGEST(a_commit_that_does_not_fit_leaves_nothing),
		WITH_INGEST(a_commit_that_may_have_happened_keeps_its_pack),
		WITH_INGEST(reopening_forgets_nothing),
		WITH_INGEST(closing_completes_the_uploads_that_wait),
		cmocka_unit_test(random_uploads_agree_with_the_model),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
