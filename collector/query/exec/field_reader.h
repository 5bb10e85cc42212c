/* Reads the fields that a query asks about from the samples of one block, each by its own format.
 */
#pragma once

#include "collector/query/key_values.h"
#include "collector/segment/block_extras.h"
#include "collector/symbols/symbols.h"

typedef struct field_reader FieldReader;

struct field_source {
	json_t *labels; /* of the stream; one that has a key's name takes the field's place */
	/* These name the kernel's functions. */
	const struct block *block;
	const struct dictionary *dictionary;
	Symbols *symbols;
};

/* It borrows the keys, such as "field_fd", and what the source points to. */
FieldReader *field_reader_new(const char *const *keys, unsigned count, struct field_source source);
void field_reader_free(FieldReader *reader);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(FieldReader, field_reader_free)

/* Goes to a sample. Samples that get the same number have the same values. */
uint32_t field_reader_enter(FieldReader *reader, const struct sample_extras *sample);

/* Of that sample, for one of the keys. It lasts until the reader's next use for the same key. */
struct field_value field_reader_value(FieldReader *reader, const char *key);

/* Call it last. If the symbols could not be read, some values were addresses in place of names. */
struct error *field_reader_finish(FieldReader *reader);

/*
 * Replaces the period of each selected sample with its weight: the value of the field that key
 * names, times the hits that the sample stands for. The weight is 0 if the value is negative or
 * absent, and *weightless counts those samples. *sum grows by the weights, up to a limit. hits
 * gets that number for each selected sample.
 */
struct error *fields_weigh(const char *key, const struct sample_extras *extras,
			   const uint32_t *group_ids, const struct block *block, uint64_t *sum,
			   uint64_t *weightless, uint64_t *hits);
