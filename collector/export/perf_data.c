#include "collector/export/layout.h"
#include "collector/export/merge.h"
#include "collector/export/routes.h"

typedef struct download {
	Survey *survey;
	Stash stash;
	Merge *merge;               /* NULL if the stash has everything */
	GByteArray *before, *after; /* emptied once they are sent */
	bool pipe;
	uint64_t promised_size, sent_size; /* of the records */
} Download;

static void download_free(void *context)
{
	Download *download = context;

	stash_give_up(&download->stash);
	merge_free(download->merge);
	survey_free(download->survey);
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
	if (download->merge)
		TRY(merge_next(download->merge, out));
	else
		stash_take(&download->stash, out);
	download->sent_size += out->len - start;
	bool ended = out->len == start;

	/* Only focus can do this, when symbols arrive between the two passes. */
	if (!download->pipe && (download->sent_size > download->promised_size ||
				(ended && download->sent_size < download->promised_size)))
		return error_new(ERROR_UNAVAILABLE,
				 "the selection changed during its download; ask again");
	if (ended)
		send_once(download->after, out);
	return NULL;
}

/* A parameter that is either absent or one of two words. */
static struct error *read_choice(const Request *request, const char *name, const char *usual,
				 const char *other, bool *is_other)
{
	const char *given = request_argument(request, name) ?: "";
	g_autofree char *value = g_strstrip(g_ascii_strdown(given, -1));

	*is_other = g_str_equal(value, other);
	if (*is_other || !value[0] || g_str_equal(value, usual))
		return NULL;
	return error_new(ERROR_USAGE, "%s is '%.64s', and must be %s or %s", name, given, other,
			 usual);
}

static struct error *measure(Download *download, const struct translator_options *options,
			     struct summary *summary)
{
	Stash *stash = &download->stash;
	struct error *err =
		merge_measure(download->survey, options, stash, &download->promised_size, summary);

	if (!err || stash->size == 0)
		return err;
	/* The budget may suffice without the stash. */
	error_free(err);
	stash_give_up(stash);
	TRY(survey_charge(download->survey, &stash->charged, 0));
	return merge_measure(download->survey, options, stash, &download->promised_size, summary);
}

static struct error *lay_out(Download *download, const struct translator_options *options)
{
	struct summary summary;

	if (download->pipe) {
		layout_pipe(download->survey, download->before);
		return NULL;
	}
	TRY(measure(download, options, &summary));
	layout_file(download->survey, download->promised_size, &summary, download->before,
		    download->after);
	return NULL;
}

struct error *route_perf_data(struct service *service, Request *request)
{
	g_autoptr(Download) download = g_new0(Download, 1);
	struct translator_options options = { 0 };

	download->before = g_byte_array_new();
	download->after = g_byte_array_new();
	TRY(read_choice(request, "tag", "none", "host", &options.tag_hosts));
	TRY(read_choice(request, "mode", "file", "pipe", &download->pipe));
	TRY(survey_new(service, request, &download->survey));
	TRY(lay_out(download, &options));
	if (download->pipe || download->stash.overflowed)
		download->merge = merge_new(download->survey, &options);

	uint64_t size = download->pipe ? 0
				       : download->before->len + download->promised_size +
						 download->after->len;
	const struct reply_stream stream = { .size = size,
					     .content_type = "application/octet-stream",
					     .file_name = "perf.data",
					     .next = download_next,
					     .release = download_free,
					     .context = g_steal_pointer(&download) };
	request_reply_stream(request, &stream);
	return NULL;
}
