/*
 * Replaces segments, or sums segments, by one sums segment. As in compaction, it is durable before
 * the one commit that swaps it in. It has the same chunks and days, so no rollup goes stale.
 */
#include "collector/catalog/rollups.h"
#include "collector/store/store_private.h"
#include "collector/store/stored_object.h"
#include "shared/files.h"
#include "shared/log.h"

struct output {
	Reservation *reservation;
	struct sums_job *job;
};

static struct error *reserve_output(void *context, uint64_t size)
{
	struct output *output = context;
	struct error *err = reservation_grow_for_sums(output->reservation, size);

	output->job->lacks_room = err && err->code == ERROR_NO_SPACE;
	return err;
}

static struct error *write_file(Store *store, struct sums_request *request, const char *name)
{
	const struct sums_maker *maker = &store->options.sums_maker;
	g_auto(Fd) fd = -1;

	TRY(file_create_scratch(store->options.directory, &fd));
	request->fd = fd;
	TRY(maker->write(maker->context, request));
	return request->runs->len ? objects_move_file(store->objects, name, fd) : NULL;
}

static struct error *swap_rows(Store *store, Transaction *transaction,
			       const struct sums_request *request, struct stored_object *sums)
{
	const GArray *sources = request->sources;
	g_autoptr(GArray) days = segment_days_new();

	TRY(catalog_list_days_of_sources(transaction, sources, days));
	TRY(expired_ranges_drop_deleted_sums(transaction, sources));
	if (stored_object_at(sources, 0)->level != LEVEL_SUMS)
		TRY(expired_ranges_add_objects(store, transaction, sources, EXPIRED_TO_SUMS));
	for (unsigned i = 0; i < sources->len; i++) {
		const struct stored_object *source = stored_object_at(sources, i);

		sums->first_arrival = MIN(sums->first_arrival, source->first_arrival);
		sums->last_arrival = MAX(sums->last_arrival, source->last_arrival);
		TRY(catalog_delete_object(transaction, source));
	}
	/* All of their streams may have been deleted. */
	if (request->runs->len == 0)
		return NULL;
	TRY(catalog_add_object(transaction, sums));
	for (unsigned i = 0; i < request->runs->len; i++)
		TRY(catalog_add_run(transaction, sums->id,
				    &g_array_index(request->runs, struct stored_run, i)));
	TRY(catalog_add_segment_days(transaction, sums->id, days));
	return stored_object_add_module_uses(transaction, request->dictionary, sums->id);
}

static struct error *swap_in(Store *store, const struct sums_request *request,
			     Reservation *reservation, char *name, bool *committing)
{
	g_autoptr(Transaction) transaction = NULL;
	struct stored_object sums = { .name = name,
				      .level = LEVEL_SUMS,
				      .size = request->size,
				      .samples = request->samples,
				      .first_arrival = INT64_MAX,
				      .last_arrival = INT64_MIN };

	TRY(transaction_begin(store->catalog, TRANSACTION_WRITE, &transaction));
	TRY(swap_rows(store, transaction, request, &sums));
	TRY(transaction_wait(transaction));
	*committing = true;
	reservation_cover_sources(reservation, stored_objects_size(request->sources));
	return store_commit_retiring(store, &transaction, request->sources);
}

struct error *sums_job_run(Store *store, struct sums_job *job)
{
	g_auto(Reservation) reservation = { store, SPACE_SEGMENT };
	g_autoptr(Dictionary) dictionary = dictionary_new();
	g_autoptr(GArray) runs = stored_runs_new();
	g_autofree char *name = objects_new_name("segments");
	struct sums_request request = {
		.catalog = store->catalog,
		.objects = store->objects,
		.sources = job->sources,
		.least_sources = job->least_sources,
		.memory = store->options.memory,
		.stopping = &store->stopping,
		.on_growth = reserve_output,
		.growth_context = &(struct output){ &reservation, job },
		.dictionary = dictionary,
		.runs = runs,
	};
	bool committing = false;

	struct error *err = write_file(store, &request, name)
				    ?: swap_in(store, &request, &reservation, name, &committing);
	if (request.size && failed_without_commit(err, committing))
		log_as_warning(objects_delete(store->objects, name));
	job->size = request.size;
	job->damaged = err && (err->code == ERROR_DAMAGED || err->code == ERROR_INVALID)
			       ? request.reading
			       : NULL;
	return err;
}
