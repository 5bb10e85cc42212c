#include "collector/catalog/objects.h"

#include <xxhash.h>

#include "collector/catalog/days.h"
#include "collector/catalog/orphans.h"
#include "collector/catalog/sql_private.h"
#include "shared/cursor.h"

#define IS_WAITING_PACK "level = 0 AND damaged = 0"
#define IS_SETTLED "(level > 0 OR damaged <> 0)"

static void stored_object_clear(void *data)
{
	struct stored_object *object = data;

	g_free(object->name);
}

static void stored_run_clear(void *data)
{
	struct stored_run *run = data;

	g_byte_array_unref(run->digests);
	g_clear_pointer(&run->labels_and_events, g_ref_string_release);
}

GArray *stored_objects_new(void)
{
	GArray *objects = g_array_new(false, false, sizeof(struct stored_object));

	g_array_set_clear_func(objects, stored_object_clear);
	return objects;
}

uint64_t stored_objects_size(const GArray *objects)
{
	uint64_t bytes = 0;

	for (unsigned i = 0; i < objects->len; i++)
		bytes += stored_object_at(objects, i)->size;
	return bytes;
}

GArray *stored_runs_new(void)
{
	GArray *runs = g_array_new(false, false, sizeof(struct stored_run));

	g_array_set_clear_func(runs, stored_run_clear);
	return runs;
}

void stored_run_extend(struct stored_run *run, const struct stored_run *next)
{
	run->last_sequence = next->last_sequence;
	run->start_ns = MIN(run->start_ns, next->start_ns);
	run->end_ns = MAX(run->end_ns, next->end_ns);
	put_span(run->digests, span_of_array(next->digests));
}

uint64_t run_first_digest(struct span digests)
{
	struct cursor list = cursor_over(digests);

	return cursor_u64(&list);
}

#define OBJECT_COLUMNS "id, name, level, size, samples, first_arrival, last_arrival"
#define ALL_OBJECT_COLUMNS OBJECT_COLUMNS ", revision, has_dead_data, shard"
#define SELECT_OBJECTS "SELECT " ALL_OBJECT_COLUMNS " FROM objects "

static struct error *take_object(void *objects, const struct sql_value *row)
{
	struct stored_object object = {
		.id = row[0].integer,
		.name = g_strdup(row[1].text),
		.level = row[2].integer,
		.size = row[3].integer,
		.samples = row[4].integer,
		.first_arrival = row[5].integer,
		.last_arrival = row[6].integer,
		.revision = row[7].integer,
		.has_dead_data = row[8].integer != 0,
		.shard = row[9].integer,
	};

	g_array_append_val(objects, object);
	return NULL;
}

struct error *catalog_list_objects(Transaction *transaction, GArray *objects)
{
	return transaction_run(transaction,
			       "SELECT " OBJECT_COLUMNS ", 0, 0, 0 FROM objects ORDER BY name",
			       SQL_NO_ARGS, take_object, objects);
}

struct error *catalog_list_object_names(Transaction *transaction, GPtrArray *names)
{
	TRY(transaction_run(transaction, "SELECT name FROM objects ORDER BY level", SQL_NO_ARGS,
			    sql_take_text, names));
	return transaction_run(transaction, "SELECT object FROM symbol_files", SQL_NO_ARGS,
			       sql_take_text, names);
}

/* Only a shared catalog has the table of claims. */
#define IS_CLAIMED "EXISTS (SELECT 1 FROM claims WHERE object = objects.id)"
#define AND_UNCLAIMED " AND NOT " IS_CLAIMED
#define OLDEST_PACKS(and_more)                                                                     \
	SELECT_OBJECTS "WHERE " IS_WAITING_PACK " AND first_arrival <= $1" and_more                \
		       " ORDER BY first_arrival, id LIMIT $2"
#define DAY_OF_SEGMENT(pick, rolled_up)                                                            \
	"COALESCE((SELECT " pick "(day + 0) FROM segment_days"                                     \
	" WHERE object = objects.id AND rolled_up + 0 = " rolled_up "), -1)"
#define DAYS_OF_SEGMENT DAY_OF_SEGMENT("MAX", "1") ", " DAY_OF_SEGMENT("MIN", "0")
#define NEWEST_SEGMENTS(claimed)                                                                   \
	"SELECT " ALL_OBJECT_COLUMNS ", " claimed ", " DAYS_OF_SEGMENT " FROM objects"             \
	" WHERE id IN (SELECT id FROM objects WHERE level = 1 AND shard = $1 AND damaged = 0"      \
	" ORDER BY first_arrival DESC LIMIT $2) ORDER BY first_arrival, id"
#define OBJECTS_TO_REWRITE(and_more)                                                               \
	SELECT_OBJECTS                                                                             \
	"WHERE has_dead_data <> 0 AND level + 0 <= 2 AND (level > 0 AND damaged = 0"               \
	" OR NOT EXISTS (SELECT 1 FROM runs WHERE object = objects.id))" and_more                  \
	" ORDER BY level LIMIT $1"
#define OLDEST_OBJECTS(and_more)                                                                   \
	SELECT_OBJECTS "WHERE last_arrival < $1" and_more " ORDER BY last_arrival, id LIMIT $2"

struct error *catalog_list_oldest_packs(Transaction *transaction, int64_t until_ns, unsigned limit,
					GArray *packs)
{
	return transaction_run(transaction,
			       transaction_is_shared(transaction) ? OLDEST_PACKS(AND_UNCLAIMED)
								  : OLDEST_PACKS(""),
			       SQL_ARGS(SQL_INT(until_ns), SQL_INT(limit)), take_object, packs);
}

static struct error *take_merge_candidate(void *context, const struct sql_value *row)
{
	GArray *segments = context;

	TRY(take_object(segments, row));

	struct stored_object *segment = stored_object_at(segments, segments->len - 1);
	segment->claimed = row[10].integer != 0;
	segment->last_rolled_day = row[11].integer;
	segment->first_unrolled_day = row[12].integer;
	return NULL;
}

struct error *catalog_list_newest_segments(Transaction *transaction, uint32_t shard, unsigned limit,
					   GArray *segments)
{
	return transaction_run(transaction,
			       transaction_is_shared(transaction)
				       ? NEWEST_SEGMENTS("CAST(" IS_CLAIMED " AS INTEGER)")
				       : NEWEST_SEGMENTS("0"),
			       SQL_ARGS(SQL_INT(shard), SQL_INT(limit)), take_merge_candidate,
			       segments);
}

struct error *catalog_get_next_shard(Transaction *transaction, uint32_t after, uint32_t *shard)
{
	int64_t next = 0;

	TRY(transaction_get(transaction,
			    "SELECT MIN(shard) FROM objects WHERE level = 1 AND shard > $1",
			    SQL_ARGS(SQL_INT(after)), &next));
	*shard = next;
	return NULL;
}

struct error *catalog_list_objects_to_rewrite(Transaction *transaction, unsigned limit,
					      GArray *objects)
{
	return transaction_run(transaction,
			       transaction_is_shared(transaction)
				       ? OBJECTS_TO_REWRITE(AND_UNCLAIMED)
				       : OBJECTS_TO_REWRITE(""),
			       SQL_ARGS(SQL_INT(limit)), take_object, objects);
}

struct error *catalog_list_oldest_objects(Transaction *transaction, int64_t before_ns,
					  enum object_kind kind, unsigned limit, GArray *objects)
{
	static const char *const statements[] = {
		[OBJECTS_WITH_RUNS] = OLDEST_OBJECTS(" AND level <= 3"),
		[OBJECTS_WAITING_PACKS] = OLDEST_OBJECTS(" AND " IS_WAITING_PACK),
		[OBJECTS_SETTLED_SAMPLES] = OLDEST_OBJECTS(" AND level <= 2 AND " IS_SETTLED),
		[OBJECTS_SUMS] = OLDEST_OBJECTS(" AND level = 3"),
		[OBJECTS_ROLLUPS] = OLDEST_OBJECTS(" AND level > 3"),
	};

	return transaction_run(transaction, statements[kind],
			       SQL_ARGS(SQL_INT(before_ns), SQL_INT(limit)), take_object, objects);
}

struct error *catalog_list_sound_sums(Transaction *transaction, GArray *segments)
{
	return transaction_run(transaction,
			       SELECT_OBJECTS
			       "WHERE level = 3 AND damaged = 0 ORDER BY first_arrival, id",
			       SQL_NO_ARGS, take_object, segments);
}

struct error *catalog_list_unrolled_segments(Transaction *transaction, unsigned limit,
					     GArray *segments)
{
	return transaction_run(
		transaction,
		SELECT_OBJECTS
		"WHERE damaged = 0 AND id IN (SELECT object FROM segment_days"
		" WHERE rolled_up = 0) ORDER BY first_arrival DESC, id DESC LIMIT $1",
		SQL_ARGS(SQL_INT(limit)), take_object, segments);
}

struct error *catalog_list_rollup_files(Transaction *transaction, GArray *files)
{
	return transaction_run(transaction,
			       SELECT_OBJECTS
			       "WHERE level IN (4, 5) ORDER BY first_arrival DESC, id DESC",
			       SQL_NO_ARGS, take_object, files);
}

static struct error *take_run(void *runs, const struct sql_value *row)
{
	struct stored_run run = {
		.stream = row[0].integer,
		.first_sequence = row[1].integer,
		.last_sequence = row[2].integer,
		.position = row[3].integer,
		.size = row[4].integer,
		.start_ns = row[5].integer,
		.end_ns = row[6].integer,
		.apart = row[9].integer,
		.digests = g_byte_array_new(),
		.labels_and_events = g_ref_string_new_intern(row[8].text),
		.labels_size = strlen(row[10].text),
		.host_hash = XXH3_64bits(row[11].text, strlen(row[11].text)),
		.highest_sequence = row[12].integer,
	};

	put_span(run.digests, row[7].blob);
	g_array_append_val(runs, run);
	return NULL;
}

#define SELECT_RUNS(apart)                                                                         \
	"SELECT stream, first_sequence, runs.last_sequence, position, size, runs.start_ns,"        \
	" runs.end_ns, digests, labels || events, " apart ", labels, hosts.name, highest_sequence" \
	" FROM runs JOIN streams ON streams.id = stream JOIN hosts ON hosts.id = host"             \
	" WHERE object = $1"

struct error *catalog_list_runs_to_verify(Transaction *transaction, int64_t object, GArray *runs)
{
	return transaction_run(transaction, SELECT_RUNS("0"), SQL_ARGS(SQL_INT(object)), take_run,
			       runs);
}

struct error *catalog_list_runs(Transaction *transaction, int64_t object, unsigned source,
				GArray *runs)
{
	unsigned first = runs->len;

	TRY(transaction_run(transaction, SELECT_RUNS("apart"), SQL_ARGS(SQL_INT(object)), take_run,
			    runs));
	for (unsigned i = first; i < runs->len; i++)
		g_array_index(runs, struct stored_run, i).source = source;
	return NULL;
}

struct error *catalog_get_oldest_pack_arrival(Transaction *transaction, int64_t *arrival_ns)
{
	return transaction_get(transaction,
			       "SELECT MIN(first_arrival) FROM objects WHERE " IS_WAITING_PACK,
			       SQL_NO_ARGS, arrival_ns);
}

struct error *catalog_get_newest_pack_arrival(Transaction *transaction, int64_t *arrival_ns)
{
	return transaction_get(transaction,
			       "SELECT MAX(first_arrival) FROM objects WHERE level = 0",
			       SQL_NO_ARGS, arrival_ns);
}

struct error *catalog_get_newest_arrival(Transaction *transaction, int64_t *arrival_ns)
{
	return transaction_get(transaction, "SELECT MAX(first_arrival) FROM objects", SQL_NO_ARGS,
			       arrival_ns);
}

struct error *catalog_has_object(Transaction *transaction, const char *name, bool *found)
{
	return transaction_find(transaction, "SELECT 1 FROM objects WHERE name = $1",
				SQL_ARGS(SQL_TEXT(name)), found);
}

struct error *catalog_add_object(Transaction *transaction, struct stored_object *object)
{
	TRY(catalog_check_not_swept(transaction, object->name));
	return transaction_get(
		transaction,
		"INSERT INTO objects (name, level, size, samples, first_arrival, last_arrival, shard,"
		" revision) VALUES ($1, $2, $3, $4, $5, $6, $7, 0) RETURNING id",
		SQL_ARGS(SQL_TEXT(object->name), SQL_INT(object->level), SQL_INT(object->size),
			 SQL_INT(object->samples), SQL_INT(object->first_arrival),
			 SQL_INT(object->last_arrival), SQL_INT(object->shard)),
		&object->id);
}

struct error *catalog_add_run(Transaction *transaction, int64_t object,
			      const struct stored_run *run)
{
	/* The last day has hours that a time in nanoseconds cannot name. */
	bool too_long = run->start_ns < 0 || day_of(run->end_ns) > day_of(run->start_ns) + 1 ||
			day_of(run->end_ns) == day_of(INT64_MAX);

	return transaction_run(transaction,
			       "INSERT INTO runs (stream, first_sequence, last_sequence, object, "
			       "position, size, start_ns, end_ns, digests, apart) "
			       "VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
			       SQL_ARGS(SQL_INT(run->stream), SQL_INT(run->first_sequence),
					SQL_INT(run->last_sequence), SQL_INT(object),
					SQL_INT(run->position), SQL_INT(run->size),
					SQL_INT(run->start_ns), SQL_INT(run->end_ns),
					SQL_BLOB(span_of_array(run->digests)),
					SQL_INT(run->apart
							?: too_long ? APART_BY_TIME
								    : NOT_APART)),
			       NULL, NULL);
}

struct error *catalog_set_pack_samples(Transaction *transaction, int64_t pack, uint64_t samples)
{
	return transaction_run(transaction, "UPDATE objects SET samples = $2 WHERE id = $1",
			       SQL_ARGS(SQL_INT(pack), SQL_INT(samples)), NULL, NULL);
}

struct error *catalog_delete_empty_pack(Transaction *transaction, int64_t pack)
{
	return transaction_run(transaction, "DELETE FROM objects WHERE id = $1",
			       SQL_ARGS(SQL_INT(pack)), NULL, NULL);
}

struct error *catalog_add_module_use(Transaction *transaction, int64_t object,
				     const char *module_hex)
{
	return transaction_run(
		transaction,
		"INSERT INTO module_uses (module, object) VALUES ($1, $2) ON CONFLICT DO NOTHING",
		SQL_ARGS(SQL_TEXT(module_hex), SQL_INT(object)), NULL, NULL);
}

/* An id can be used again; a name cannot. */
#define THIS_OBJECT " WHERE id = $1 AND name = $2 AND revision = $3 RETURNING 1"

static struct error *change_object(Transaction *transaction, const char *sql,
				   const struct stored_object *object)
{
	bool found;

	TRY(transaction_find(
		transaction, sql,
		SQL_ARGS(SQL_INT(object->id), SQL_TEXT(object->name), SQL_INT(object->revision)),
		&found));
	return found ? NULL
		     : error_new(ERROR_CONFLICT, "%s has been removed or changed meanwhile",
				 object->name);
}

struct error *catalog_check_object(Transaction *transaction, const struct stored_object *object)
{
	return change_object(transaction,
			     "SELECT 1 FROM objects WHERE id = $1 AND name = $2 AND revision = $3",
			     object);
}

struct error *catalog_get_revision(Transaction *transaction, int64_t object, int64_t *revision)
{
	return transaction_get(transaction, "SELECT revision FROM objects WHERE id = $1",
			       SQL_ARGS(SQL_INT(object)), revision);
}

struct error *catalog_mark_object(Transaction *transaction, const struct stored_object *object,
				  enum object_mark mark)
{
	return change_object(
		transaction,
		mark == OBJECT_FULL
			? "UPDATE objects SET level = CASE WHEN level < 4 THEN 2 ELSE 5 END" THIS_OBJECT
			: "UPDATE objects SET damaged = 1" THIS_OBJECT,
		object);
}

struct error *catalog_delete_object(Transaction *transaction, const struct stored_object *object)
{
	TRY(change_object(transaction, "DELETE FROM objects" THIS_OBJECT, object));
	TRY(transaction_run(transaction, "DELETE FROM runs WHERE object = $1",
			    SQL_ARGS(SQL_INT(object->id)), NULL, NULL));
	if (object->level == LEVEL_PACK)
		return NULL;
	TRY(transaction_run(transaction,
			    level_is_rollups(object->level)
				    ? "DELETE FROM rollup_slices WHERE object = $1"
				    : "DELETE FROM segment_days WHERE object = $1",
			    SQL_ARGS(SQL_INT(object->id)), NULL, NULL));
	return transaction_run(transaction, "DELETE FROM module_uses WHERE object = $1",
			       SQL_ARGS(SQL_INT(object->id)), NULL, NULL);
}

/* Rounded up to blocks of $1 bytes. */
#define SUM_SIZES_FROM "SELECT CAST(SUM((size + $1 - 1) / $1 * $1) AS BIGINT) FROM "

struct error *catalog_sum_waiting_packs(Transaction *transaction, int64_t block_size,
					int64_t *bytes)
{
	*bytes = 0;
	return transaction_get(transaction, SUM_SIZES_FROM "objects WHERE " IS_WAITING_PACK,
			       SQL_ARGS(SQL_INT(block_size)), bytes);
}

struct error *catalog_sum_settled_objects(Transaction *transaction, int64_t block_size,
					  int64_t *sample_bytes, int64_t *symbol_bytes)
{
	struct sql_arguments block = SQL_ARGS(SQL_INT(block_size));

	*sample_bytes = *symbol_bytes = 0;
	TRY(transaction_get(transaction, SUM_SIZES_FROM "objects WHERE " IS_SETTLED, block,
			    sample_bytes));
	return transaction_get(transaction, SUM_SIZES_FROM "symbol_files", block, symbol_bytes);
}

static struct error *take_totals(void *totals, const struct sql_value *row)
{
	*(struct object_totals *)totals = (struct object_totals){
		.pack_bytes = row[0].integer,
		.segment_bytes = row[1].integer,
		.symbol_bytes = row[2].integer,
		.samples = row[3].integer,
		.damaged_objects = row[4].integer,
		.oldest_pack_ns = row[5].integer,
		.sums_bytes = row[6].integer,
		.rollup_bytes = row[7].integer,
		.summed_samples = row[8].integer,
		.largest_segment_bytes = row[9].integer,
	};
	return NULL;
}

struct error *catalog_get_object_totals(Transaction *transaction, struct object_totals *totals)
{
	return transaction_run(transaction,
			       "SELECT CAST(SUM(size) FILTER (WHERE level = 0) AS BIGINT),"
			       " CAST(SUM(size) FILTER (WHERE level IN (1, 2)) AS BIGINT),"
			       " (SELECT CAST(SUM(size) AS BIGINT) FROM symbol_files),"
			       " CAST(SUM(samples) FILTER (WHERE level <= 2) AS BIGINT),"
			       " COUNT(*) FILTER (WHERE damaged <> 0),"
			       " MIN(first_arrival) FILTER (WHERE " IS_WAITING_PACK "),"
			       " CAST(SUM(size) FILTER (WHERE level = 3) AS BIGINT),"
			       " CAST(SUM(size) FILTER (WHERE level > 3) AS BIGINT),"
			       " CAST(SUM(samples) FILTER (WHERE level = 3) AS BIGINT),"
			       " MAX(size) FILTER (WHERE level IN (1, 2)) FROM objects",
			       SQL_NO_ARGS, take_totals, totals);
}
