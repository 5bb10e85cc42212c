#include "collector/clock/retime.h"

#include "collector/catalog/hosts.h"
#include "collector/clock/map_fit.h"
#include "shared/clock_estimate.h"
#include "shared/units.h"

/* A host's error covers the chunks that arrived in this window and in the one before it. */
#define ERROR_WINDOW_NS (300 * NS_PER_SECOND)

enum {
	BOOTS_KEPT = 16, /* for each host */
};

struct retime {
	int64_t host;
	const struct envelope *envelope;
	const struct clock_report *report; /* NULL unless it has exchanges */
	struct boot_clock reported;        /* of the report's boot */
	struct boot_clock other;           /* of the chunk's boot, if that is another */
	struct boot_clock *recorded; /* the chunk's: one of those two, or NULL for an import */
	struct neighbour_ranges neighbours;
};

Retime *retime_new(int64_t host, const struct envelope *envelope, const struct clock_report *report)
{
	Retime *retime = g_new(Retime, 1);
	if (report && report->statement.history.count == 0)
		report = NULL;
	*retime = (Retime){ host, envelope, report };
	if (!envelope->imported)
		retime->recorded =
			report && g_str_equal(report->statement.boot_id, envelope->boot_id)
				? &retime->reported
				: &retime->other;
	return retime;
}

void retime_free(Retime *retime)
{
	g_free(retime);
}

struct error *retime_prefetch(Retime *retime, Transaction *transaction, int64_t stream)
{
	if (retime->report)
		TRY(catalog_prefetch_boot_clock(transaction, retime->host,
						retime->report->statement.boot_id,
						&retime->reported));
	if (retime->recorded == &retime->other)
		TRY(catalog_prefetch_boot_clock(transaction, retime->host,
						retime->envelope->boot_id, &retime->other));
	if (!retime->recorded || !stream)
		return NULL;
	return catalog_prefetch_neighbour_ranges(
		transaction, stream, (int64_t)retime->envelope->sequence, &retime->neighbours);
}

static void advance_error_window(struct boot_clock *clock, int64_t now)
{
	int64_t windows = now / ERROR_WINDOW_NS - clock->updated / ERROR_WINDOW_NS;
	if (windows > 0) {
		clock->earlier_error = windows == 1 ? clock->window_error : 0;
		clock->window_error = 0;
	}
	clock->updated = now;
}

static struct error *add_exchanges(Retime *retime, Transaction *transaction)
{
	const struct clock_history *received = &retime->report->statement.history;
	struct boot_clock *clock = &retime->reported;
	if (clock->history.count == 0)
		TRY(catalog_delete_old_boot_clocks(transaction, retime->host, BOOTS_KEPT - 1));
	for (unsigned i = 0; i < received->count; i++)
		clock_history_add(&clock->history, &received->exchanges[i], CLOCK_HISTORY_MAX);
	advance_error_window(clock, retime->report->received_ns);
	return NULL;
}

/* False if the map's error has no bound, because it comes from a live host's wall clock. */
static bool fit_map(const Retime *retime, struct time_map *map, int64_t *error_ns)
{
	*error_ns = 0;
	if (!retime->recorded || retime->recorded->history.count == 0) {
		*map = map_fit_by_origin(retime->envelope);
		return !retime->recorded;
	}
	*map = map_fit_by_exchanges(retime->envelope, &retime->recorded->history,
				    map_fit_limits(retime->envelope, &retime->neighbours),
				    error_ns);
	return true;
}

static struct error *save_clocks(Retime *retime, Transaction *transaction, int64_t error_ns)
{
	if (retime->recorded && error_ns > retime->recorded->window_error) {
		retime->recorded->window_error = error_ns;
		if (retime->recorded == &retime->other)
			TRY(catalog_set_boot_clock(transaction, retime->host,
						   retime->envelope->boot_id, &retime->other));
	}
	return retime->report ? catalog_set_boot_clock(transaction, retime->host,
						       retime->report->statement.boot_id,
						       &retime->reported)
			      : NULL;
}

/* False unless the report tells what the host's wall clock says now. */
static bool estimate_wall_clock(const Retime *retime, int64_t *offset_ns, int64_t *error_ns)
{
	const struct boot_clock *clock = &retime->reported;
	if (!retime->report || !retime->report->statement.running)
		return false;
	const struct clock_statement *statement = &retime->report->statement;
	struct clock_estimate estimate = clock_estimate_at(&clock->history, statement->boot_ns);
	*error_ns = MAX(estimate.error_ns, MAX(clock->window_error, clock->earlier_error));
	return !__builtin_sub_overflow(statement->wall_ns - statement->boot_ns, estimate.offset_ns,
				       offset_ns);
}

static struct error *update_host(const Retime *retime, Transaction *transaction, bool bounded,
				 int64_t error_ns)
{
	int64_t offset_ns, offset_error_ns;
	if (estimate_wall_clock(retime, &offset_ns, &offset_error_ns)) {
		error_ns = MAX(error_ns, offset_error_ns);
		return catalog_set_host_clock(transaction, retime->host, offset_ns,
					      bounded ? &error_ns : NULL);
	}
	if (!retime->recorded)
		return NULL;
	return catalog_raise_host_clock_error(transaction, retime->host,
					      bounded ? &error_ns : NULL);
}

struct error *retime_chunk(Retime *retime, Transaction *transaction, int64_t stream,
			   struct time_map *map)
{
	if (retime->report)
		TRY(add_exchanges(retime, transaction));
	int64_t error_ns;
	bool bounded = fit_map(retime, map, &error_ns);
	TRY(save_clocks(retime, transaction, error_ns));
	TRY(update_host(retime, transaction, bounded, error_ns));
	/* A tombstone does not limit its neighbours' times, since its chunk may still come. */
	if (!retime->recorded || retime->envelope->dropped)
		return NULL;
	return catalog_add_retimed_chunk(transaction, stream, (int64_t)retime->envelope->sequence,
					 &retime->neighbours,
					 (struct time_point){ map->perf_start, map->fleet_start },
					 (struct time_point){ map->perf_end, map->fleet_end });
}
