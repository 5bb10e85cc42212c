/*
 * Runs a job that writes a rollup file. The file is durable before the one commit that puts it in
 * force, so a crash at any point leaves the old answers, and an orphan at worst.
 */
#include "collector/rollups/rollups_private.h"
#include "collector/store/stored_object.h"
#include "shared/files.h"
#include "shared/log.h"
#include "shared/perf/events.h"

void rollup_source_free(RollupSource *source)
{
	if (!source)
		return;
	dictionary_copier_free(source->copier);
	dictionary_free(source->dictionary);
	segment_reader_clear(&source->reader);
	object_file_close(source->file);
	run_index_free(source->index);
	g_array_unref(source->rows);
	g_free(source);
}

struct error *rollup_source_open(RollupJob *job, unsigned number, RollupSource **out)
{
	g_autoptr(RollupSource) source = g_new(RollupSource, 1);

	*source = (RollupSource){ .reader = segment_reader_new(),
				  .index = run_index_new(),
				  .rows = g_array_sized_new(false, false, sizeof(struct stack_sum),
							    1) };
	job->reading = number;
	TRY(stored_object_open(pin_table_objects(store_pins(job->context.store)),
			       stored_object_at(job->sources, number)->name, &source->file));
	source->reader.file = source->file;
	TRY(segment_read_dictionary(&source->reader, &source->dictionary));
	TRY(frame_folder_open(job->folder, source->dictionary, &source->copier));
	*out = g_steal_pointer(&source);
	return NULL;
}

struct error *rollup_source_read(RollupSource *source, uint64_t position, uint64_t size)
{
	struct block_bounds bounds = block_bounds_of(source->dictionary, EVENTS_MAX);

	TRY(segment_read_index(&source->reader, position, size, &bounds, source->index));
	return segment_read_rows(&source->reader, source->index, &bounds, source->rows);
}

void rollup_source_copy_rows(RollupSource *source, struct rollup_group group,
			     struct stack_sum *rows, Rollup *rollup)
{
	group.comm = dictionary_copy_string(source->copier, group.comm);
	group.cgroup = dictionary_copy_string(source->copier, group.cgroup);
	for (uint32_t i = 0; i < group.rows; i++)
		rows[i].stack = dictionary_copy_stack(source->copier, rows[i].stack);
	rollup_add_rows(rollup, rollup_find_group(rollup, &group), rows, group.rows);
}

void rollup_source_copy_sidebands(const RollupSource *source, Rollup *rollup)
{
	const GArray *sums = source->index->sideband_sums;

	for (unsigned i = 0; i < sums->len; i++)
		rollup_add_sidebands(rollup, g_array_index(sums, struct sideband_sum, i));
}

size_t rollup_source_memory(const RollupSource *source)
{
	return dictionary_memory(source->dictionary) + dictionary_copier_memory(source->copier);
}

struct error *rollup_job_track(const RollupJob *job, size_t memory)
{
	return job_slot_update(job->slot, memory + rollup_writer_memory(job->writer) +
						  dictionary_memory(job->dictionary));
}

struct error *rollup_job_add_member(RollupJob *job, const struct series *series, int64_t day,
				    MemberSums *sums)
{
	bool has_pods = false;

	TRY(cgroup_folder_fold(job->cgroup_folder, series->host, day, sums->cell, &has_pods));
	return rollup_writer_add_member(job->writer, series, sums, has_pods);
}

struct error *rollup_job_end_slice(RollupJob *job, int64_t day)
{
	struct cell_extent index = { 0 };

	TRY(rollup_writer_end_slice(job->writer, day, &index));

	struct slice_address slice = { day, NULL, index.position, index.size };
	g_array_append_val(job->slices, slice);
	return NULL;
}

static struct error *check_source(const RollupJob *job, Transaction *transaction, unsigned number,
				  int64_t *symbol_version)
{
	TRY(catalog_check_object(transaction, stored_object_at(job->sources, number)));
	return catalog_get_symbols_version(transaction, stored_object_at(job->sources, number)->id,
					   symbol_version);
}

static struct error *pin_sources(RollupJob *job)
{
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(job->context.catalog, TRANSACTION_READ, &transaction));
	g_array_set_size(job->symbol_versions, job->sources->len);
	for (unsigned i = 0; i < job->sources->len; i++) {
		TRY(check_source(job, transaction, i,
				 &g_array_index(job->symbol_versions, int64_t, i)));
		pins_add(job->pins, stored_object_at(job->sources, i)->name);
	}
	return NULL;
}

static struct error *check_sources(const RollupJob *job, Transaction *transaction)
{
	for (unsigned i = 0; i < job->sources->len; i++) {
		int64_t version = 0;

		TRY(check_source(job, transaction, i, &version));
		if (version != g_array_index(job->symbol_versions, int64_t, i))
			return error_new(ERROR_CONFLICT, "a symbol file has arrived meanwhile");
	}
	return NULL;
}

static struct error *add_file(const RollupJob *job, Transaction *transaction,
			      struct stored_object *file)
{
	TRY(catalog_add_object(transaction, file));
	for (unsigned i = 0; i < job->slices->len; i++)
		TRY(catalog_add_slice(transaction, file->id,
				      &g_array_index(job->slices, struct slice_address, i)));
	return stored_object_add_module_uses(transaction, job->dictionary, file->id);
}

static struct error *commit(RollupJob *job, struct stored_object *file, bool *committing)
{
	g_autoptr(GArray) none = stored_objects_new();
	const GArray *replaced =
		level_is_rollups(stored_object_at(job->sources, 0)->level) ? job->sources : none;
	g_autoptr(Transaction) transaction = NULL;

	/* No compaction or removal may commit between the checks and this commit. */
	TRY(transaction_begin(job->context.catalog, TRANSACTION_WRITE, &transaction));
	TRY(check_sources(job, transaction));
	file->first_arrival = file->last_arrival = catalog_now(job->context.catalog, NULL);
	for (unsigned i = 0; i < replaced->len; i++) {
		file->first_arrival =
			MIN(file->first_arrival, stored_object_at(replaced, i)->first_arrival);
		TRY(catalog_delete_object(transaction, stored_object_at(replaced, i)));
	}
	for (unsigned i = 0; i < job->rolled_up->len; i++) {
		const struct segment_day *day =
			&g_array_index(job->rolled_up, struct segment_day, i);

		TRY(catalog_set_rolled_up(transaction, day->object, day->day));
	}
	if (job->slices->len)
		TRY(add_file(job, transaction, file));
	TRY(transaction_wait(transaction));
	*committing = true;
	return store_commit_retiring(job->context.store, &transaction, replaced);
}

/* Rollup files take only space that is spare: no sample is removed for them. */
static struct error *reserve_output(void *job, uint64_t size)
{
	g_autoptr(Error) err = reservation_try_grow(&((RollupJob *)job)->reservation, size);

	return err ? error_new(ERROR_NO_SPACE, "there is no room for a rollup file") : NULL;
}

static struct error *write_file(RollupJob *job, struct error *(*write)(RollupJob *job),
				struct stored_object *file)
{
	Store *store = job->context.store;

	job->pins = pins_begin_lookup(store_pins(store));
	struct error *err = pin_sources(job);
	pins_end_lookup(job->pins);
	TRY(err);

	TRY(file_create_scratch(store_options_of(store)->directory, &job->fd));
	job->writer = rollup_writer_new(job->fd, job->cgroup_folder->folded, reserve_output, job);
	TRY(write(job));
	g_clear_pointer(&job->pins, pins_free);
	if (job->slices->len == 0)
		return NULL;
	TRY(rollup_writer_finish(job->writer, job->dictionary, &file->size));
	return objects_move_file(store_objects(store), file->name, job->fd);
}

struct error *rollup_job_run(RollupJob *job, struct error *(*write)(RollupJob *job))
{
	g_autoptr(JobSlot) slot =
		job_slot_new(store_slots(job->context.store), JOB_ROLLUPS, 0, true);
	g_autofree char *name = objects_new_name("rollups");
	g_autoptr(GArray) symbol_versions = g_array_new(false, true, sizeof(int64_t));
	g_autoptr(GArray) rolled_up = segment_days_new();
	g_autoptr(GArray) slices = g_array_new(false, false, sizeof(struct slice_address));
	g_autoptr(Dictionary) dictionary = dictionary_new();
	g_autoptr(FrameFolder) folder = frame_folder_new(job->context.symbols, dictionary);
	g_auto(CgroupFolder) cgroup_folder = cgroup_folder_new(job->context.catalog, dictionary);
	struct stored_object file = { .name = name, .level = LEVEL_ROLLUPS };
	bool committing = false;

	job->symbol_versions = symbol_versions;
	job->rolled_up = rolled_up;
	job->slices = slices;
	job->dictionary = dictionary;
	job->folder = folder;
	job->cgroup_folder = &cgroup_folder;
	job->reservation = (Reservation){ job->context.store, SPACE_SEGMENT };
	job->fd = -1;
	job_slot_wait(job->slot = slot);

	struct error *err = write_file(job, write, &file);
	g_clear_pointer(&job->pins, pins_free);
	rollup_writer_free(job->writer);
	fd_close(job->fd);
	err = err ?: commit(job, &file, &committing);
	if (file.size && failed_without_commit(err, committing))
		log_as_warning(objects_delete(store_objects(job->context.store), name));
	reservation_clear(&job->reservation);
	return err;
}
