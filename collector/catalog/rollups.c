#include "collector/catalog/rollups.h"

#include "collector/catalog/sql_private.h"

#define DAY_OF(column) column " / 86400000000000"

/* The days that the runs of object $1 touch. */
#define DAYS_OF_RUNS                                                                               \
	"SELECT " DAY_OF(                                                                          \
		"start_ns") " AS day FROM runs WHERE object = $1 AND apart + 0 = 0 UNION "         \
			    "SELECT " DAY_OF(                                                      \
				    "end_ns") " FROM runs WHERE object = $1 AND apart + 0 = 0"

GArray *segment_days_new(void)
{
	return g_array_new(false, false, sizeof(struct segment_day));
}

static struct error *take_segment_day(void *days, const struct sql_value *row)
{
	struct segment_day day = { row[0].integer, row[1].integer, row[2].integer != 0 };

	g_array_append_val(days, day);
	return NULL;
}

static int compare_days(const void *first, const void *second)
{
	const struct segment_day *a = first;
	const struct segment_day *b = second;

	return (a->day > b->day) - (a->day < b->day);
}

struct error *catalog_list_days_of_sources(Transaction *transaction, const GArray *sources,
					   GArray *days)
{
	for (unsigned i = 0; i < sources->len; i++) {
		if (stored_object_at(sources, i)->level != LEVEL_PACK)
			TRY(transaction_run(
				transaction,
				"SELECT object, day, rolled_up FROM segment_days WHERE object = $1",
				SQL_ARGS(SQL_INT(stored_object_at(sources, i)->id)),
				take_segment_day, days));
	}
	g_array_sort(days, compare_days);
	for (unsigned i = 1; i < days->len; i++) {
		const struct segment_day *day = &g_array_index(days, struct segment_day, i);

		if (day->day == day[-1].day && day->rolled_up != day[-1].rolled_up)
			return error_new(ERROR_CONFLICT, "a source has been rolled up meanwhile");
	}
	return NULL;
}

#define SET_ROLLED_UP "UPDATE segment_days SET rolled_up = 1 WHERE object = $1 AND day = $2"

struct error *catalog_add_segment_days(Transaction *transaction, int64_t segment,
				       const GArray *source_days)
{
	TRY(transaction_run(transaction,
			    "INSERT INTO segment_days (object, day, rolled_up)"
			    " SELECT $1, day, 0 FROM (" DAYS_OF_RUNS ") AS days",
			    SQL_ARGS(SQL_INT(segment)), NULL, NULL));
	for (unsigned i = 0; i < source_days->len; i++) {
		const struct segment_day *day = &g_array_index(source_days, struct segment_day, i);

		if (day->rolled_up && (i == 0 || day[-1].day != day->day))
			TRY(transaction_run(transaction, SET_ROLLED_UP,
					    SQL_ARGS(SQL_INT(segment), SQL_INT(day->day)), NULL,
					    NULL));
	}
	return NULL;
}

struct error *catalog_list_unrolled_days(Transaction *transaction, int64_t first, int64_t last,
					 GArray *days)
{
	return transaction_run(
		transaction,
		"SELECT object, day, 0 FROM segment_days"
		" WHERE rolled_up = 0 AND day BETWEEN $1 AND $2 ORDER BY object + 0, day",
		SQL_ARGS(SQL_INT(first), SQL_INT(last)), take_segment_day, days);
}

struct error *catalog_set_rolled_up(Transaction *transaction, int64_t segment, int64_t day)
{
	bool found;

	TRY(transaction_find(transaction, SET_ROLLED_UP " AND rolled_up = 0 RETURNING 1",
			     SQL_ARGS(SQL_INT(segment), SQL_INT(day)), &found));
	return found ? NULL : error_new(ERROR_CONFLICT, "a segment has been rolled up meanwhile");
}

struct slice_listing {
	slice_handler *handler;
	void *context;
};

static struct error *pass_slice(void *context, const struct sql_value *row)
{
	const struct slice_listing *listing = context;
	struct slice_address slice = { row[0].integer, row[1].text, row[2].integer, row[3].integer,
				       row[4].integer };

	return listing->handler(listing->context, &slice);
}

#define SELECT_SLICES(condition)                                                                   \
	"SELECT s.day, name, position, s.size, hours FROM rollup_slices AS s"                      \
	" LEFT JOIN objects ON objects.id = object LEFT JOIN stale_days ON stale_days.day = s.day" \
	" WHERE " condition " ORDER BY s.day, object, position"

struct error *catalog_list_slices(Transaction *transaction, int64_t first_day, int64_t last_day,
				  slice_handler *handler, void *context)
{
	return transaction_run(transaction, SELECT_SLICES("s.day BETWEEN $1 AND $2"),
			       SQL_ARGS(SQL_INT(first_day), SQL_INT(last_day)), pass_slice,
			       &(struct slice_listing){ handler, context });
}

struct error *catalog_list_slices_of_file(Transaction *transaction, int64_t file,
					  slice_handler *handler, void *context)
{
	return transaction_run(transaction, SELECT_SLICES("object = $1"), SQL_ARGS(SQL_INT(file)),
			       pass_slice, &(struct slice_listing){ handler, context });
}

struct error *catalog_add_slice(Transaction *transaction, int64_t file,
				const struct slice_address *slice)
{
	return transaction_run(
		transaction,
		"INSERT INTO rollup_slices (day, object, position, size) VALUES ($1, $2, $3, $4)",
		SQL_ARGS(SQL_INT(slice->day), SQL_INT(file), SQL_INT(slice->position),
			 SQL_INT(slice->size)),
		NULL, NULL);
}

/* A day that is due stays so. Any other is put off, since retention goes on to take more of it. */
#define ADD_STALE_DAYS(rows)                                                                       \
	"INSERT INTO stale_days (day, hours, redo_ns) " rows " ON CONFLICT (day) DO UPDATE"        \
	" SET hours = stale_days.hours | excluded.hours,"                                          \
	" redo_ns = CASE WHEN stale_days.redo_ns = 0 THEN 0 ELSE excluded.redo_ns END"

static struct error *take_rolled_up_run(void *context, const struct sql_value *row)
{
	GArray *days = context;
	int64_t day = row[0].integer;

	if (!days->len || g_array_index(days, struct day_hours, days->len - 1).day != day)
		g_array_append_vals(days, &(struct day_hours){ day }, 1);
	g_array_index(days, struct day_hours, days->len - 1).hours |=
		hours_touched(day, row[1].integer, row[2].integer);
	return NULL;
}

#define SELECT_ROLLED_UP_RUNS(condition)                                                                \
	"SELECT day, start_ns, end_ns FROM runs JOIN segment_days ON segment_days.object = runs.object" \
	" WHERE rolled_up + 0 = 1 AND apart + 0 = 0 AND " condition " ORDER BY day"

struct error *catalog_list_rolled_up_hours(Transaction *transaction, int64_t stream,
					   int64_t from_ns, int64_t to_ns, GArray *days)
{
	return transaction_run(
		transaction,
		SELECT_ROLLED_UP_RUNS("stream = $1 AND end_ns >= $2 AND start_ns < $3"),
		SQL_ARGS(SQL_INT(stream), SQL_INT(from_ns), SQL_INT(to_ns)), take_rolled_up_run,
		days);
}

static struct error *make_stale(Transaction *transaction, const GArray *days, int64_t redo_ns)
{
	for (unsigned i = 0; i < days->len; i++) {
		const struct day_hours *day = &g_array_index(days, struct day_hours, i);

		if (day->hours)
			TRY(transaction_run(
				transaction, ADD_STALE_DAYS("VALUES ($1, $2, $3)"),
				SQL_ARGS(SQL_INT(day->day), SQL_INT(day->hours), SQL_INT(redo_ns)),
				NULL, NULL));
	}
	return NULL;
}

struct error *catalog_make_object_stale(Transaction *transaction, int64_t object, int64_t redo_ns)
{
	g_autoptr(GArray) days = g_array_new(false, false, sizeof(struct day_hours));

	TRY(transaction_run(transaction, SELECT_ROLLED_UP_RUNS("runs.object = $1"),
			    SQL_ARGS(SQL_INT(object)), take_rolled_up_run, days));
	return make_stale(transaction, days, redo_ns);
}

struct error *catalog_make_stream_stale(Transaction *transaction, int64_t stream, int64_t from_ns,
					int64_t to_ns, int64_t redo_ns)
{
	g_autoptr(GArray) days = g_array_new(false, false, sizeof(struct day_hours));

	TRY(catalog_list_rolled_up_hours(transaction, stream, from_ns, to_ns, days));
	return make_stale(transaction, days, redo_ns);
}

struct error *catalog_make_streams_stale(Transaction *transaction, const int64_t *streams,
					 size_t count)
{
	g_autoptr(GArray) days = g_array_new(false, false, sizeof(struct day_hours));
	struct sql_value values[CATALOG_IDS_AT_ONCE];

	TRY(transaction_run(transaction, SELECT_ROLLED_UP_RUNS("stream IN " SQL_ID_LIST),
			    sql_id_list(streams, count, values), take_rolled_up_run, days));
	return make_stale(transaction, days, REDO_NOW);
}

/* The runs of stream $1 from $2 to $3 that lie in segment $4, or are rolled up for some day. */
#define RUNS_TO_SET_APART                                                                          \
	" WHERE stream = $1 AND end_ns >= $2 AND start_ns <= $3 AND apart + 0 < 2 AND"             \
	" (object + 0 = $4 OR (apart + 0 = 0 AND EXISTS (SELECT 1 FROM segment_days AS s"          \
	" WHERE s.object = runs.object AND rolled_up + 0 = 1)))"
#define SPAN_ARGS(span, segment)                                                                   \
	SQL_ARGS(SQL_INT((span)->stream), SQL_INT((span)->start_ns), SQL_INT((span)->end_ns),      \
		 SQL_INT(segment))

struct error *catalog_has_runs_to_set_apart(Transaction *transaction,
					    const struct stream_span *span, int64_t segment,
					    bool *found)
{
	return transaction_find(transaction, "SELECT 1 FROM runs" RUNS_TO_SET_APART " LIMIT 1",
				SPAN_ARGS(span, segment), found);
}

struct error *catalog_set_runs_apart(Transaction *transaction, const struct stream_span *span,
				     int64_t segment)
{
	TRY(catalog_make_stream_stale(transaction, span->stream, span->start_ns, span->end_ns + 1,
				      REDO_NOW));
	TRY(transaction_run(transaction,
			    "UPDATE objects SET revision = revision + 1,"
			    " has_dead_data = CASE WHEN level < 3 THEN 1 ELSE has_dead_data END"
			    " WHERE id IN (SELECT object FROM runs" RUNS_TO_SET_APART ")",
			    SPAN_ARGS(span, segment), NULL, NULL));
	return transaction_run(transaction, "UPDATE runs SET apart = 2" RUNS_TO_SET_APART,
			       SPAN_ARGS(span, segment), NULL, NULL);
}

struct error *catalog_set_stream_apart(Transaction *transaction, int64_t stream)
{
	TRY(catalog_make_stream_stale(transaction, stream, INT64_MIN, INT64_MAX, REDO_NOW));
	return transaction_run(transaction, "UPDATE runs SET apart = $2 WHERE stream = $1",
			       SQL_ARGS(SQL_INT(stream), SQL_INT(APART_BY_PENDING)), NULL, NULL);
}

/* These take the stream as $1, and the length of a day as $2. */
#define SET_APART_ONLY_BY_TIME                                                                     \
	"UPDATE runs SET apart = CASE WHEN start_ns < 0 OR end_ns / $2 > start_ns / $2 + 1"        \
	" THEN 1 ELSE 0 END WHERE stream = $1"
#define ADD_DAYS_OF_STREAM(column)                                                                 \
	"INSERT INTO segment_days (object, day, rolled_up) SELECT object, " column " / $2, 0"      \
	" FROM runs LEFT JOIN objects ON objects.id = object"                                      \
	" WHERE stream = $1 AND apart + 0 = 0 AND level + 0 > 0 ON CONFLICT DO NOTHING"

struct error *catalog_bring_stream_back(Transaction *transaction, int64_t stream)
{
	static const char *const statements[] = {
		SET_APART_ONLY_BY_TIME,
		ADD_DAYS_OF_STREAM("start_ns"),
		ADD_DAYS_OF_STREAM("end_ns"),
	};

	for (size_t i = 0; i < G_N_ELEMENTS(statements); i++)
		TRY(transaction_run(transaction, statements[i],
				    SQL_ARGS(SQL_INT(stream), SQL_INT(NS_PER_DAY)), NULL, NULL));
	/* Where a segment is rolled up already, the slices lack these runs. */
	return catalog_make_stream_stale(transaction, stream, INT64_MIN, INT64_MAX, REDO_NOW);
}

#define ADD_DAYS_OF_FILES(files)                                                                   \
	ADD_STALE_DAYS(                                                                            \
		"SELECT DISTINCT day, 16777215, 0 FROM rollup_slices WHERE object IN (" files ")")

struct error *catalog_make_file_stale(Transaction *transaction, const char *name)
{
	return transaction_run(transaction,
			       ADD_DAYS_OF_FILES("SELECT id FROM objects WHERE name = $1"),
			       SQL_ARGS(SQL_TEXT(name)), NULL, NULL);
}

#define USERS_OF_MODULE "SELECT object FROM module_uses WHERE module = $1"

struct error *catalog_make_module_stale(Transaction *transaction, const char *module_hex)
{
	TRY(transaction_run(
		transaction,
		ADD_STALE_DAYS("SELECT DISTINCT day, 16777215, 0 FROM segment_days"
			       " WHERE rolled_up + 0 = 1 AND object IN (" USERS_OF_MODULE ")"),
		SQL_ARGS(SQL_TEXT(module_hex)), NULL, NULL));
	/* Its frames may stand for those of other builds, on days on which it never ran. */
	return transaction_run(transaction, ADD_DAYS_OF_FILES(USERS_OF_MODULE),
			       SQL_ARGS(SQL_TEXT(module_hex)), NULL, NULL);
}

struct error *catalog_list_days_to_redo(Transaction *transaction, int64_t now_ns, GArray *days)
{
	return transaction_run(transaction,
			       "SELECT day FROM stale_days WHERE redo_ns <= $1 OR NOT EXISTS"
			       " (SELECT 1 FROM segment_days AS s"
			       " WHERE rolled_up = 1 AND s.day = stale_days.day)",
			       SQL_ARGS(SQL_INT(now_ns)), sql_append_integer, days);
}

struct error *catalog_reset_day(Transaction *transaction, int64_t day)
{
	static const char *const statements[] = {
		("UPDATE objects SET has_dead_data = 1, revision = revision + 1"
		 " WHERE id IN (SELECT object FROM rollup_slices WHERE day = $1)"),
		"DELETE FROM rollup_slices WHERE day = $1",
		"UPDATE segment_days SET rolled_up = 0 WHERE rolled_up = 1 AND day = $1",
		"DELETE FROM stale_days WHERE day = $1",
	};

	for (size_t i = 0; i < G_N_ELEMENTS(statements); i++)
		TRY(transaction_run(transaction, statements[i], SQL_ARGS(SQL_INT(day)), NULL,
				    NULL));
	return NULL;
}

struct error *catalog_get_symbols_version(Transaction *transaction, int64_t object,
					  int64_t *version)
{
	*version = 0;
	return transaction_get(transaction,
			       "SELECT CAST(SUM(size + contents) AS BIGINT) FROM symbol_files WHERE"
			       " module IN (SELECT module FROM module_uses WHERE object = $1)",
			       SQL_ARGS(SQL_INT(object)), version);
}

struct roll_listing {
	run_to_roll_handler *handler;
	void *context;
};

static struct error *pass_run_to_roll(void *context, const struct sql_value *row)
{
	const struct roll_listing *listing = context;
	struct run_to_roll run = { { row[0].text, row[1].text, row[2].text },
				   row[3].integer,
				   row[4].integer,
				   row[5].integer,
				   row[6].integer,
				   row[7].integer };

	return listing->handler(listing->context, &run);
}

struct error *catalog_list_runs_to_roll(Transaction *transaction, int64_t segment,
					run_to_roll_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		"SELECT hosts.name, labels, events, origin_wall_ns, position, size, runs.start_ns,"
		" runs.end_ns FROM runs LEFT JOIN streams ON streams.id = stream"
		" LEFT JOIN hosts ON hosts.id = host WHERE object = $1 AND apart + 0 = 0",
		SQL_ARGS(SQL_INT(segment)), pass_run_to_roll,
		&(struct roll_listing){ handler, context });
}

struct error *catalog_list_unrolled_days_of(Transaction *transaction, int64_t segment, GArray *days)
{
	return transaction_run(
		transaction,
		"SELECT day FROM segment_days WHERE object = $1 AND rolled_up + 0 = 0"
		" ORDER BY day DESC",
		SQL_ARGS(SQL_INT(segment)), sql_append_integer, days);
}

struct error *catalog_sum_unrolled_segments(Transaction *transaction, int64_t *bytes)
{
	*bytes = 0;
	return transaction_get(transaction,
			       "SELECT CAST(SUM(size) AS BIGINT) FROM objects"
			       " WHERE id IN (SELECT object FROM segment_days WHERE rolled_up = 0)",
			       SQL_NO_ARGS, bytes);
}

struct error *catalog_count_runs(Transaction *transaction, int64_t object, int64_t *count)
{
	return transaction_get(transaction, "SELECT COUNT(*) FROM runs WHERE object = $1",
			       SQL_ARGS(SQL_INT(object)), count);
}
