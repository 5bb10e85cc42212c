/*
 * Chooses and reads the cells of a rollup file. A cohort's cell stands for all its members if the
 * query takes them all and does not tell them apart. A scope of tasks need not take those members
 * in which it has no samples.
 */
#include "collector/query/exec/scan_private.h"

enum {
	/* A slice's overview is read in place of its members' tables if it has at most so many
	 * times theirs. */
	OVERVIEW_RATIO = 16,
	/* A scope that has under one in so many of a slice's members reads their own cells. */
	SCOPE_RATIO = 64,
};

struct cell_listing {
	const struct query_plan *plan;
	const struct filter *filter;
	const struct buckets *buckets;
	bool needs_stacks;
	const struct plan_slice *slice;
	GArray *cells;                  /* or NULL */
	bool by_service;                /* it takes the cohorts' cells with folded cgroups */
	const struct plan_member *seen; /* as in struct plan_cell */
	unsigned seen_count;
};

static const struct plan_member *member_at(const struct plan_slice *slice, unsigned index)
{
	return &g_array_index(slice->members, struct plan_member, index);
}

static void list_cell(const struct cell_listing *listing, struct plan_cell cell)
{
	cell.slice = listing->slice;
	cell.by_service = listing->by_service;
	cell.seen = listing->seen;
	cell.seen_count = listing->seen_count;
	if (listing->cells)
		g_array_append_val(listing->cells, cell);
}

static bool takes_whole_day(const struct cell_listing *listing)
{
	return plan_day_is_whole(listing->slice->day,
				 buckets_steps(listing->buckets, listing->plan->selection));
}

/* Lists a day's rollup, or else the table of hours that follows it. */
static void list_day(const struct cell_listing *listing, const struct plan_stream *stream,
		     struct cell_extent extent)
{
	if (takes_whole_day(listing))
		list_cell(listing, (struct plan_cell){ CELL_ROLLUP, stream, NULL, extent.position,
						       extent.size,
						       hour_start_ns(listing->slice->day.day, 0) });
	else
		list_cell(listing,
			  (struct plan_cell){ CELL_HOURS, stream, NULL,
					      extent.position + extent.size, extent.hours_size });
}

static void list_hours(const struct cell_listing *listing, const struct plan_member *member)
{
	const struct plan_slice *slice = listing->slice;
	const GArray *cells =
		listing->by_service ? slice->index->service_hour_cells : slice->index->hour_cells;

	for (unsigned i = 0; i < cells->len; i++) {
		const struct hour_cell *cell = &g_array_index(cells, struct hour_cell, i);

		if (cell->cohort == member->cohort && slice->day.hours >> cell->hour & 1)
			list_cell(listing,
				  (struct plan_cell){ CELL_ROLLUP, member->stream, NULL,
						      cell->position, cell->size,
						      hour_start_ns(slice->day.day, cell->hour) });
	}
}

static const struct slice_cohort *cohort_of(const struct plan_slice *slice,
					    const struct plan_member *member)
{
	return slice_cohort_at(slice->index, member->cohort);
}

static bool cohort_has_keys(const struct cell_listing *listing, const struct plan_member *member)
{
	const struct slice_cohort *cohort = cohort_of(listing->slice, member);

	if (listing->by_service)
		return cohort->services.size &&
		       filter_reads_folded_cgroups(listing->filter, member->stream);
	return cohort->has_cgroups ||
	       !(filter_stream_fields(listing->filter, member->stream) & TASK_FIELD_CGROUP);
}

/* The members from first to before past are those that the plan has of one cohort. */
static bool cohort_serves(const struct cell_listing *listing, unsigned first, unsigned past)
{
	const struct plan_slice *slice = listing->slice;
	const struct plan_member *member = member_at(slice, first);
	enum cohort_share share = slice->shares[member->cohort];

	if (share == COHORT_PART || !cohort_has_keys(listing, member))
		return false;
	/* Only its host says which pod a path belongs to. */
	if (share != COHORT_WHOLE && listing->filter->selection->scopes_pods &&
	    !listing->by_service)
		return false;
	for (unsigned i = first + 1; i < past; i++) {
		if (!streams_agree(listing->filter, listing->buckets, member->stream,
				   member_at(slice, i)->stream, listing->by_service))
			return false;
	}
	return true;
}

static unsigned end_of_cohort(const struct plan_slice *slice, unsigned first)
{
	unsigned past = first + 1;

	while (past < slice->members->len &&
	       member_at(slice, past)->cohort == member_at(slice, first)->cohort)
		past++;
	return past;
}

static bool overview_serves_best(const struct cell_listing *listing)
{
	const struct plan_slice *slice = listing->slice;
	unsigned by_themselves = 0;

	if (!listing->buckets || listing->needs_stacks || listing->filter->fields)
		return false;
	for (unsigned first = 0, past = 0; first < slice->members->len; first = past) {
		past = end_of_cohort(slice, first);
		by_themselves += cohort_serves(listing, first, past) ? 0 : past - first;
	}
	return (uint64_t)by_themselves * OVERVIEW_RATIO > slice->member_count;
}

static bool needs_hour_cells(const struct cell_listing *listing)
{
	return listing->needs_stacks && !takes_whole_day(listing);
}

/* False if the cohort's own cells do not serve. */
static bool list_cohort(struct cell_listing listing, unsigned first, unsigned past, bool by_service)
{
	const struct plan_member *member = member_at(listing.slice, first);
	const struct slice_cohort *cohort = cohort_of(listing.slice, member);

	listing.by_service = by_service;
	if (!cohort_serves(&listing, first, past))
		return false;
	if (listing.slice->shares[member->cohort] != COHORT_WHOLE) {
		if (!needs_hour_cells(&listing) &&
		    (uint64_t)(past - first) * SCOPE_RATIO < listing.slice->member_count)
			return false;
		listing.seen = member;
		listing.seen_count = past - first;
	}
	if (needs_hour_cells(&listing))
		list_hours(&listing, member);
	else
		list_day(&listing, member->stream, by_service ? cohort->services : cohort->cell);
	return true;
}

static bool list_slice(const struct cell_listing *listing)
{
	const struct plan_slice *slice = listing->slice;

	if (overview_serves_best(listing)) {
		list_cell(listing, (struct plan_cell){ CELL_OVERVIEW, member_at(slice, 0)->stream,
						       NULL, slice->index->overview_position,
						       slice->index->overview_size });
		return true;
	}
	for (unsigned first = 0, past = 0; first < slice->members->len; first = past) {
		past = end_of_cohort(slice, first);
		if (list_cohort(*listing, first, past, false) ||
		    list_cohort(*listing, first, past, true))
			continue;
		if (needs_hour_cells(listing))
			return false;
		for (unsigned i = first; i < past; i++)
			list_day(listing, member_at(slice, i)->stream, member_at(slice, i)->cell);
	}
	return true;
}

static int compare_cells(const void *first, const void *second)
{
	const struct plan_cell *a = first;
	const struct plan_cell *b = second;

	if (a->stream->host != b->stream->host)
		return strcmp(a->stream->host, b->stream->host);
	return (a->position > b->position) - (a->position < b->position);
}

bool cells_list(const struct query *query, const struct filter *filter,
		const struct buckets *buckets, const struct plan_object *file, GArray *cells)
{
	struct cell_listing listing = { query->plan, filter, buckets, query->read_stacks,
					.cells = cells };

	for (unsigned i = 0; i < file->slices->len; i++) {
		listing.slice = file->slices->pdata[i];
		if (!list_slice(&listing))
			return false;
	}
	/* A host's stacks are walked once if all its days come together. */
	if (cells)
		g_array_sort(cells, compare_cells);
	return true;
}

static struct error *add_hour_sums(struct worker *worker, const struct plan_slice *slice,
				   const struct hour_sum *sums, size_t count)
{
	for (const struct hour_sum *sum = sums; sum < sums + count; sum++) {
		const struct hour_key *key = &sum->key;

		if (key->event >= worker->input.stream->event_count)
			return segment_malformed("the event of an hour");
		if (!(slice->day.hours >> key->hour & 1))
			continue;
		if (key->sideband) {
			worker_add_sidebands(worker,
					     &(struct sideband_sum){ key->sideband - 1, key->event,
								     sum->count, sum->amount });
			continue;
		}

		struct rollup_group group = { key->event,       key->comm,  key->cgroup,
					      key->stacks_cut,  sum->count, sum->amount,
					      .idle = key->idle };
		TRY(worker_add_group(worker, group, NULL,
				     hour_start_ns(slice->day.day, key->hour)));
	}
	return NULL;
}

static struct error *add_overview(struct worker *worker, const struct plan_slice *slice)
{
	const struct hour_sum *sums = (const struct hour_sum *)(void *)worker->hour_sums->data;
	unsigned next = 0;

	for (unsigned i = 0; i < slice->members->len; i++) {
		const struct plan_member *member = member_at(slice, i);

		while (next < worker->hour_sums->len && sums[next].key.member < member->number)
			next++;

		unsigned first = next;
		while (next < worker->hour_sums->len && sums[next].key.member == member->number)
			next++;
		worker_enter_stream(worker, member->stream, NULL);
		TRY(worker_leave_stream(worker,
					add_hour_sums(worker, slice, sums + first, next - first)));
	}
	return NULL;
}

static struct error *add_cell(struct worker *worker, const struct plan_cell *cell,
			      const struct block_bounds *bounds)
{
	if (cell->kind == CELL_HOURS)
		return add_hour_sums(worker, cell->slice,
				     (const struct hour_sum *)(void *)worker->hour_sums->data,
				     worker->hour_sums->len);
	TRY(segment_read_index(&worker->reader, cell->position, cell->size, bounds, worker->index));
	return worker_add_rollup(worker, worker->index, false, NULL, cell->start_ns);
}

/* A cohort's cell has shown loss. A scope is told of it only if its own members had some. */
static struct error *find_own_loss(struct worker *worker, const struct plan_cell *cell,
				   const struct block_bounds *bounds)
{
	bool *found = &worker->totals->hides_loss;

	*found = false;
	for (unsigned i = 0; cell->seen != worker->without_loss && !*found && i < cell->seen_count;
	     i++) {
		struct cell_extent extent = cell->seen[i].cell;

		TRY(rollup_file_read_hours(&worker->reader, extent.position + extent.size,
					   extent.hours_size, bounds->strings, worker->hour_sums));
		for (unsigned j = 0; j < worker->hour_sums->len; j++) {
			const struct hour_sum *sum =
				&g_array_index(worker->hour_sums, struct hour_sum, j);

			if (sum->key.sideband)
				TRY(add_hour_sums(worker, cell->slice, sum, 1));
		}
	}
	worker->without_loss = *found ? NULL : cell->seen;
	return NULL;
}

struct error *worker_read_cell(struct worker *worker, const struct plan_cell *cell)
{
	struct block_bounds bounds = run_set_bounds(worker->set, cell->stream);
	bool had_loss = worker->totals->hides_loss;

	if (cell->kind != CELL_ROLLUP)
		TRY(rollup_file_read_hours(&worker->reader, cell->position, cell->size,
					   bounds.strings, worker->hour_sums));
	if (cell->kind == CELL_OVERVIEW)
		return add_overview(worker, cell->slice);
	worker_enter_stream(worker, cell->stream, NULL);
	/* One text may be both a path and a folded cgroup. */
	if (cell->by_service)
		group_cache_reset(&worker->groups);
	worker->input.has_folded_cgroups = cell->by_service;
	TRY(worker_leave_stream(worker, add_cell(worker, cell, &bounds)));
	return cell->seen && !had_loss && worker->totals->hides_loss
		       ? find_own_loss(worker, cell, &bounds)
		       : NULL;
}
