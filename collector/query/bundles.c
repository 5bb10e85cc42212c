#include "collector/query/bundles.h"

static int compare_positions(const void *first, const void *second)
{
	const struct plan_run *a = first;
	const struct plan_run *b = second;

	return (a->position > b->position) - (a->position < b->position);
}

/* If the bundle can stand for the runs that start at first, gives it as one run. */
static bool stands_for(const Scanner *scanner, const struct bundle *bundle,
		       const struct plan_run *first, size_t available, struct plan_run *whole)
{
	if (bundle->runs == 0 || bundle->runs > available ||
	    first[bundle->runs - 1].position > bundle->position)
		return false;
	*whole = *first;
	whole->position = bundle->position;
	whole->size = bundle->size;
	for (uint32_t i = 0; i < bundle->runs; i++) {
		if (first[i].rivals)
			return false;
		whole->start_ns = MIN(whole->start_ns, first[i].start_ns);
		whole->end_ns = MAX(whole->end_ns, first[i].end_ns);
	}
	return scanner_can_use_rollup(scanner, whole->start_ns, whole->end_ns);
}

static bool tells_hosts_apart(const struct scanner_options *options)
{
	return groups_use_host(options->sieve->groups) || (options->steps && options->steps->rows);
}

/* Telling idling from load may take a run's blocks, and a bundle has none. */
static bool may_idle(const struct scanner_options *options, const struct run_source *source,
		     const struct plan_run *run)
{
	return source->idling && stream_may_idle(run->stream, options->sieve->event);
}

struct error *bundles_substitute(Scanner *scanner, const struct scanner_options *options,
				 const struct plan_object *segment, const struct run_source *source,
				 GArray *runs)
{
	g_autoptr(GArray) bundles = g_array_new(false, false, sizeof(struct bundle));
	unsigned next_bundle = 0;
	unsigned kept = 0;

	if (segment->runs->len > 1 && !tells_hosts_apart(options)) {
		scanner_reader(scanner)->file = source->file;
		TRY(segment_read_bundles(scanner_reader(scanner), bundles));
	}
	for (unsigned i = 0; i < segment->runs->len; i++)
		g_array_append_vals(runs, g_ptr_array_index(segment->runs, i), 1);
	g_array_sort(runs, compare_positions);

	struct plan_run *all = &g_array_index(runs, struct plan_run, 0);
	const struct bundle *listed = (const struct bundle *)(void *)bundles->data;
	for (unsigned i = 0; i < runs->len; kept++) {
		struct plan_run whole;

		while (next_bundle < bundles->len &&
		       listed[next_bundle].first_run < all[i].position)
			next_bundle++;
		if (next_bundle < bundles->len &&
		    listed[next_bundle].first_run == all[i].position &&
		    !may_idle(options, source, &all[i]) &&
		    stands_for(scanner, &listed[next_bundle], &all[i], runs->len - i, &whole)) {
			i += listed[next_bundle].runs;
			all[kept] = whole;
		} else {
			all[kept] = all[i++];
		}
	}
	g_array_set_size(runs, kept);
	return NULL;
}
