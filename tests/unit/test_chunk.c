/* The chunk file and its envelope. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tests/unit/pipeline_rig.h"

static Rig *record_one_sample(void)
{
	Rig *rig = rig_new_plain(0, 0);
	rig_comm(rig, 10, 10, "name", false);
	rig_sample(rig, (struct rig_sample){ .pid = 10 });
	rig_record(rig, 200, 0, 10, WORDS(1));
	rig_finish(rig);
	return rig;
}

static struct error *open_and_verify(struct span file)
{
	g_autoptr(Chunk) chunk = NULL;
	TRY(chunk_open(file, &chunk));
	return chunk_verify(chunk);
}

static void assert_refused(const struct envelope *envelope, const struct chunk_parts *parts,
			   const char *cause)
{
	g_autoptr(GByteArray) file = g_byte_array_new();
	must(chunk_write(file, envelope, parts));
	g_autoptr(Error) err = open_and_verify(span_of_array(file));
	if (!err || !strstr(err->message, cause))
		fail_msg("expected '%s', got '%s'", cause, err ? err->message : "no error");
}

static void test_envelope_keeps_every_bit(void **state)
{
	g_autoptr(Rig) rig = record_one_sample();
	g_autoptr(Envelope) envelope = envelope_copy(rig_chunk(rig, 0)->envelope);
	envelope->end_ns = UINT64_MAX;
	envelope->anchor = (struct clock_anchor){ 1, 2, 3, -4, UINT64_C(1) << 63 };
	envelope->dropped = true;
	json_object_set_new(envelope->labels, "zone", json_string("süd \"1\""));

	g_autoptr(GByteArray) file = g_byte_array_new();
	g_autoptr(Chunk) tombstone = NULL;
	envelope_write(file, envelope);
	must(chunk_open(span_of_array(file), &tombstone));
	assert_true(tombstone->envelope->dropped && tombstone->envelope->end_ns == UINT64_MAX);
	assert_memory_equal(&tombstone->envelope->anchor, &envelope->anchor,
			    sizeof(envelope->anchor));
	assert_true(json_equal(tombstone->envelope->labels, envelope->labels));
}

static void test_damage_is_refused_or_harmless(void **state)
{
	g_autoptr(Rig) rig = record_one_sample();
	const struct chunk *chunk = rig_chunk(rig, 0);
	g_autoptr(GByteArray) file = g_byte_array_new();
	must(chunk_write(file, chunk->envelope, &chunk->parts));
	must(open_and_verify(span_of_array(file)));

	for (size_t at = 0; at < file->len; at++) {
		g_autoptr(Error) shortened = open_and_verify((struct span){ file->data, at });
		assert_non_null(shortened);

		/* A changed LZ4 match can point at equal bytes. */
		g_autoptr(Chunk) changed = NULL;
		file->data[at] ^= 0x10;
		g_autoptr(Error) err = chunk_open(span_of_array(file), &changed);
		assert_true(err || span_equal(span_of_array(changed->storage),
					      span_of_array(chunk->storage)));
		file->data[at] ^= 0x10;
	}
}

static void test_contradictions_are_named(void **state)
{
	g_autoptr(Rig) rig = record_one_sample();
	const struct chunk *chunk = rig_chunk(rig, 0);
	struct chunk_parts parts = chunk->parts;
	parts.body = (struct span){ 0 };
	assert_refused(chunk->envelope, &parts, "counts for clock");
	parts.head = chunk->parts.body;
	assert_refused(chunk->envelope, &parts, "SAMPLE record has no place in a chunk's head");

	struct envelope envelope = *chunk->envelope;
	envelope.start_ns = envelope.end_ns = 5;
	assert_refused(&envelope, &chunk->parts, "outside the envelope's span");
	envelope.end_ns = 4;
	assert_refused(&envelope, &chunk->parts, "ends before it starts");
	envelope = *chunk->envelope;
	envelope.host = "two\nlines";
	assert_refused(&envelope, &chunk->parts, "control character");
}

static void test_decompression_is_capped(void **state)
{
	g_autoptr(Rig) rig = record_one_sample();
	g_autofree uint8_t *zeros = g_malloc0(CHUNK_STREAM_MAX_SIZE);
	struct chunk_parts parts = rig_chunk(rig, 0)->parts;
	parts.body = (struct span){ zeros, CHUNK_STREAM_MAX_SIZE };
	assert_refused(rig_chunk(rig, 0)->envelope, &parts, "when decompressed");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(test_envelope_keeps_every_bit),
		cmocka_unit_test(test_damage_is_refused_or_harmless),
		cmocka_unit_test(test_contradictions_are_named),
		cmocka_unit_test(test_decompression_is_capped),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
