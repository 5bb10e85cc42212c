/* Checks every checksum of every pack and segment, for --verify. */
#include <stdio.h>

#include "collector/segment/rollup_file.h"
#include "collector/store/store_private.h"
#include "collector/store/stored_object.h"
#include "shared/perf/events.h"

static struct error *verify_pack(Objects *objects, const char *name, const GArray *runs)
{
	g_autoptr(GByteArray) file = g_byte_array_new();

	for (unsigned i = 0; i < runs->len; i++) {
		const struct stored_run *run = &g_array_index(runs, struct stored_run, i);
		TRY(stored_object_read_chunk(objects, name, run->position, run->size,
					     run_first_digest(span_of_array(run->digests)), file));
	}
	return NULL;
}

static struct error *verify_indexed(struct segment_reader *reader,
				    const struct block_bounds *bounds, uint64_t position,
				    uint64_t size)
{
	g_autoptr(RunIndex) index = run_index_new();
	g_autoptr(RunIndex) piece = run_index_new();
	g_autoptr(Block) block = block_new();
	g_autoptr(GArray) rows = g_array_new(false, false, sizeof(struct stack_sum));

	TRY(segment_read_index(reader, position, size, bounds, index));
	for (unsigned i = 0; i < index->blocks->len; i++) {
		const struct block_extent *extent =
			&g_array_index(index->blocks, struct block_extent, i);

		if (!extent_is_piece(extent)) {
			TRY(segment_read_block(reader, extent, BLOCK_WHOLE, bounds, block));
			continue;
		}
		TRY(segment_read_index(reader, extent->position, extent->columns_size, bounds,
				       piece));
		TRY(segment_read_rows(reader, piece, bounds, rows));
	}
	return index->rows_size ? segment_read_rows(reader, index, bounds, rows) : NULL;
}

static struct error *verify_segment(Objects *objects, const char *name, const GArray *runs)
{
	g_auto(SegmentReader) reader = segment_reader_new();
	g_autoptr(Dictionary) dictionary = NULL;
	g_autoptr(ObjectFile) file = NULL;

	TRY(stored_object_open(objects, name, &file));
	reader.file = file;
	TRY(segment_read_dictionary(&reader, &dictionary));

	struct block_bounds bounds = block_bounds_of(dictionary, EVENTS_MAX);
	for (unsigned i = 0; i < runs->len; i++) {
		const struct stored_run *run = &g_array_index(runs, struct stored_run, i);
		TRY(verify_indexed(&reader, &bounds, run->position, run->size));
	}

	g_autoptr(GArray) fleet_rollups = g_array_new(false, false, sizeof(struct fleet_rollup));
	TRY(segment_read_fleet_rollups(&reader, fleet_rollups));
	for (unsigned i = 0; i < fleet_rollups->len; i++) {
		const struct fleet_rollup *fleet_rollup =
			&g_array_index(fleet_rollups, struct fleet_rollup, i);
		TRY(verify_indexed(&reader, &bounds, fleet_rollup->position, fleet_rollup->size));
	}
	return NULL;
}

struct slice_check {
	struct segment_reader *reader;
	struct block_bounds bounds;
	uint32_t series;
};

static struct error *verify_slice(void *context, const struct slice_address *slice)
{
	struct slice_check *check = context;

	return rollup_file_verify_slice(check->reader, &check->bounds, check->series, slice->day,
					(struct cell_extent){ slice->position, slice->size });
}

static struct error *verify_rollup_file(Objects *objects, Transaction *transaction,
					const struct stored_object *object)
{
	g_auto(SegmentReader) reader = segment_reader_new();
	g_autoptr(Dictionary) dictionary = NULL;
	g_autoptr(SeriesList) list = NULL;
	g_autoptr(ObjectFile) file = NULL;

	TRY(stored_object_open(objects, object->name, &file));
	reader.file = file;
	TRY(segment_read_dictionary(&reader, &dictionary));
	TRY(rollup_file_read_series(&reader, &list));

	struct slice_check check = { &reader, block_bounds_of(dictionary, EVENTS_MAX),
				     list->series->len };
	return catalog_list_slices_of_file(transaction, object->id, verify_slice, &check);
}

static struct error *verify_object(Objects *objects, Transaction *transaction,
				   const struct stored_object *object)
{
	g_autoptr(GArray) runs = stored_runs_new();

	if (level_is_rollups(object->level))
		return verify_rollup_file(objects, transaction, object);
	TRY(catalog_list_runs_to_verify(transaction, object->id, runs));
	return object->level == LEVEL_PACK ? verify_pack(objects, object->name, runs)
					   : verify_segment(objects, object->name, runs);
}

struct error *store_verify(Catalog *catalog, Objects *objects)
{
	g_autoptr(Transaction) transaction = NULL;
	g_autoptr(GArray) all = stored_objects_new();
	unsigned damaged = 0;

	TRY(transaction_begin(catalog, TRANSACTION_READ, &transaction));
	TRY(catalog_list_objects(transaction, all));
	for (unsigned i = 0; i < all->len; i++) {
		const struct stored_object *object = &g_array_index(all, struct stored_object, i);
		g_autoptr(Error) err = verify_object(objects, transaction, object);

		if (err && err->code != ERROR_DAMAGED)
			return error_wrap(g_steal_pointer(&err), "%s", object->name);
		if (err) {
			printf("%s is damaged: %s\n", object->name, err->message);
			damaged++;
		}
	}
	return damaged ? error_new(ERROR_DAMAGED, "%u of %u packs and segments are damaged",
				   damaged, all->len)
		       : NULL;
}
