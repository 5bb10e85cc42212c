#include "collector/query/json_list.h"

enum {
	PIECE_SIZE = 128 << 10
};

struct progress {
	struct json_list list;
	size_t next;
	bool started, ended;
};

static int append(const char *text, size_t size, void *out)
{
	put_bytes(out, text, size);
	return 0;
}

static void put_head(const struct json_list *list, GByteArray *out)
{
	json_object_set_new(list->head, list->key, json_array());
	json_dump_callback(list->head, append, out, JSON_COMPACT);
	g_byte_array_set_size(out, out->len - strlen("]}"));
}

static struct error *next_piece(void *context, GByteArray *out)
{
	struct progress *progress = context;
	const struct json_list *list = &progress->list;

	if (!progress->started)
		put_head(list, out);
	progress->started = true;
	for (; progress->next < list->count && out->len < PIECE_SIZE; progress->next++) {
		g_autoptr(json_t) item = list->item(list->context, progress->next);

		if (progress->next)
			put_u8(out, ',');
		json_dump_callback(item, append, out, JSON_COMPACT);
	}
	if (progress->next == list->count && !progress->ended) {
		put_bytes(out, "]}\n", strlen("]}\n"));
		progress->ended = true;
	}
	return NULL;
}

static void release(void *context)
{
	struct progress *progress = context;

	json_decref(progress->list.head);
	progress->list.release(progress->list.context);
	g_free(progress);
}

void json_list_reply(Request *request, const struct json_list *list)
{
	struct progress *progress = g_new0(struct progress, 1);

	progress->list = *list;
	request_reply_stream(request, &(struct reply_stream){ "application/json", NULL, next_piece,
							      release, progress });
}
