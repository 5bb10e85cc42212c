#include "collector/catalog/stream_list.h"

#include "collector/catalog/sql_private.h"

struct stream_listing {
	listed_stream_handler *handler;
	void *context;
};

static struct error *pass_listed_stream(void *context, const struct sql_value *row)
{
	const struct stream_listing *listing = context;
	struct listed_stream stream = {
		.id = row[0].integer,
		.name = row[1].text,
		.host = row[2].text,
		.labels = row[3].text,
		.events = row[4].text,
		.imported = !*row[5].text,
		.pending = row[6].integer != 0,
		.has_ended = row[7].type != SQL_TYPE_NULL,
		.start_ns = row[8].integer,
		.end_ns = row[9].integer,
		.last_arrival = row[10].integer,
		.chunks = row[11].integer,
		.dropped_chunks = row[12].integer,
		.missing_chunks = row[13].integer + 1 - row[11].integer - row[12].integer,
	};

	return listing->handler(listing->context, &stream);
}

struct error *catalog_list_stream_page(Transaction *transaction, struct stream_page page,
				       listed_stream_handler *handler, void *context)
{
	return transaction_run(
		transaction,
		"SELECT id, name, (SELECT name FROM hosts WHERE hosts.id = streams.host), labels,"
		" events, boot_id, pending, last_sequence, start_ns, end_ns, last_arrival, chunks,"
		" dropped_chunks, highest_sequence FROM streams"
		" WHERE id < $1 AND end_ns >= $2 AND start_ns <= $3 ORDER BY id DESC LIMIT $4",
		SQL_ARGS(SQL_INT(page.below_id), SQL_INT(page.from_ns),
			 SQL_INT(page.to_ns == INT64_MAX ? INT64_MAX
							 : MAX(page.to_ns, -INT64_MAX) - 1),
			 SQL_INT(page.limit)),
		pass_listed_stream, &(struct stream_listing){ handler, context });
}
