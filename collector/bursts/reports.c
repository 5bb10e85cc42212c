#include "collector/bursts/reports.h"

#include "shared/periodic.h"

enum {
	/* A fleet reports at one instant. Ingest has its turn between two batches. */
	BATCH_REPORTS_MAX = 1000,
	GATHER_US = 10000,
};

struct submission {
	OrderReports *reports;
	int64_t received_ns;
	reports_written *on_written;
	void *context;
};

struct report_writer {
	Catalog *catalog;
	GAsyncQueue *waiting; /* struct submission */
	Periodic *thread;
};

static void submission_free(void *data)
{
	struct submission *submission = data;
	order_reports_free(submission->reports);
	g_free(submission);
}

static struct error *put_reports(Transaction *transaction, const struct submission *submission,
				 GHashTable *bursts)
{
	const OrderReports *reports = submission->reports;

	for (unsigned i = 0; i < reports->reports->len; i++) {
		struct order_report *report =
			&g_array_index(reports->reports, struct order_report, i);

		TRY(catalog_put_burst_report(transaction, reports->host, reports->agent, report,
					     submission->received_ns));
		if (g_hash_table_add(bursts, report->id))
			TRY(catalog_unsettle_burst(transaction, report->id));
	}
	return NULL;
}

static struct error *commit_batch(Catalog *catalog, const GPtrArray *batch)
{
	g_autoptr(GHashTable) bursts = g_hash_table_new(g_str_hash, g_str_equal);
	g_autoptr(Transaction) transaction = NULL;

	TRY(transaction_begin(catalog, TRANSACTION_WRITE_ROWS, &transaction));
	for (unsigned i = 0; i < batch->len; i++)
		TRY(put_reports(transaction, batch->pdata[i], bursts));
	return transaction_commit(transaction);
}

static int64_t write_batch(void *data)
{
	ReportWriter *writer = data;
	g_autoptr(GPtrArray) batch = g_ptr_array_new_with_free_func(submission_free);

	for (unsigned count = 0; count < BATCH_REPORTS_MAX;) {
		struct submission *submission = g_async_queue_try_pop(writer->waiting);
		if (!submission)
			break;
		g_ptr_array_add(batch, submission);
		count += submission->reports->reports->len;
	}
	if (!batch->len)
		return PERIODIC_UNTIL_WOKEN;

	g_autoptr(Error) err = commit_batch(writer->catalog, batch);
	for (unsigned i = 0; i < batch->len; i++) {
		const struct submission *submission = batch->pdata[i];
		submission->on_written(submission->context,
				       err ? error_new(err->code == ERROR_NO_SPACE
							       ? ERROR_NO_SPACE
							       : ERROR_UNAVAILABLE,
						       "storing reports: %s", err->message)
					   : NULL);
	}
	return GATHER_US;
}

ReportWriter *report_writer_new(Catalog *catalog)
{
	ReportWriter *writer = g_new(ReportWriter, 1);
	*writer = (ReportWriter){ catalog, g_async_queue_new() };
	periodic_start(&(struct periodic_options){ "burst-reports", write_batch, writer,
						   PERIODIC_UNTIL_WOKEN },
		       &writer->thread);
	return writer;
}

void report_writer_free(ReportWriter *writer)
{
	periodic_free(writer->thread);
	g_async_queue_unref(writer->waiting);
	g_free(writer);
}

bool report_writer_is_full(ReportWriter *writer)
{
	return g_async_queue_length(writer->waiting) >= REPORTS_WAITING_MAX;
}

void report_writer_add(ReportWriter *writer, OrderReports *reports, int64_t received_ns,
		       reports_written *on_written, void *context)
{
	struct submission *submission = g_new(struct submission, 1);

	*submission = (struct submission){ reports, received_ns, on_written, context };
	g_async_queue_push(writer->waiting, submission);
	periodic_wake_within(writer->thread, GATHER_US);
}
