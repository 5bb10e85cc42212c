/*
 * Writes the merged perf.data: prescans the selection, measures the merge if the header needs its
 * size, and then streams the header, the records and the features.
 */
#include "collector/export/export.h"
#include "collector/export/perf_data/header.h"
#include "collector/export/perf_data/merge.h"
#include "collector/export/perf_data/wide_merge.h"

typedef struct download {
	Prescan *prescan;
	PassCache cache;
	Merge *merge; /* NULL if the cache has everything, or the download is wide */
	WideMerge *wide_merge;
	GByteArray *before, *after; /* emptied once they are sent */
	bool pipe;
	uint64_t promised_size, sent_size; /* of the records */
} Download;

static void download_free(void *context)
{
	Download *download = context;

	pass_cache_abandon(&download->cache);
	merge_free(download->merge);
	wide_merge_free(download->wide_merge);
	prescan_free(download->prescan);
	g_byte_array_unref(download->before);
	g_byte_array_unref(download->after);
	g_free(download);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Download, download_free)

static void send_once(GByteArray *part, GByteArray *out)
{
	put_span(out, span_of_array(part));
	g_byte_array_set_size(part, 0);
}

static struct error *download_next(void *context, GByteArray *out)
{
	Download *download = context;

	send_once(download->before, out);

	size_t start = out->len;
	if (download->wide_merge)
		TRY(wide_merge_next(download->wide_merge, out));
	else if (download->merge)
		TRY(merge_next(download->merge, out));
	else
		pass_cache_take(&download->cache, out);
	download->sent_size += out->len - start;
	bool ended = out->len == start;

	if (!download->pipe && (download->sent_size > download->promised_size ||
				(ended && download->sent_size < download->promised_size)))
		return merge_error_changed();
	if (ended)
		send_once(download->after, out);
	return NULL;
}

static struct error *measure(Download *download, const struct translator_options *options,
			     struct sample_summary *summary)
{
	PassCache *cache = &download->cache;
	struct error *err =
		merge_measure(download->prescan, options, cache, &download->promised_size, summary);

	if (!err || cache->size == 0)
		return err;
	/* The budget may suffice without the cache. */
	error_free(err);
	pass_cache_abandon(cache);
	TRY(budget_track(download->prescan->budget, &cache->charged, 0));
	return merge_measure(download->prescan, options, cache, &download->promised_size, summary);
}

static struct error *make_header(Download *download, const struct translator_options *options)
{
	struct sample_summary summary;

	if (download->pipe) {
		header_write_pipe(download->prescan, download->before);
		return NULL;
	}
	if (download->wide_merge)
		TRY(wide_merge_measure(download->wide_merge, &download->promised_size, &summary));
	else
		TRY(measure(download, options, &summary));
	header_write_file(download->prescan, download->promised_size, &summary, download->before,
			  download->after);
	return NULL;
}

struct error *export_perf_data(struct query_context context, struct selection *selection,
			       const struct perf_data_options *options,
			       struct export_result *result)
{
	g_autoptr(Download) download = g_new0(Download, 1);
	const struct translator_options translation = { .tag_hosts = options->tag_hosts };

	download->before = g_byte_array_new();
	download->after = g_byte_array_new();
	download->pipe = options->pipe;
	TRY(prescan_new(context, selection, options, &download->prescan));
	if (download->prescan->is_wide)
		TRY(wide_merge_new(download->prescan, &translation, &download->wide_merge));
	TRY(make_header(download, &translation));
	if (!download->wide_merge && (download->pipe || download->cache.overflowed))
		download->merge = merge_new(download->prescan, &translation);

	uint64_t size = download->pipe ? 0
				       : download->before->len + download->promised_size +
						 download->after->len;
	result->warnings = replay_warnings(download->prescan->replay);
	result->stream = (struct byte_stream){ .size = size,
					       .content_type = "application/octet-stream",
					       .file_name = "perf.data",
					       .next = download_next,
					       .release = download_free,
					       .context = g_steal_pointer(&download) };
	return NULL;
}
