#include "collector/objects/s3/answer_private.h"

#include "shared/units.h"

enum {
	DEPTH_MAX = 16,
	CODE_MAX = 64,
};

struct reader {
	S3Answer *answer;
	GString *text; /* since the last tag */
	unsigned depth;
	struct s3_listed object;
	bool has_size, has_time;
	bool truncated;
	bool malformed;
};

static void listed_clear(void *data)
{
	struct s3_listed *object = data;
	g_clear_pointer(&object->key, g_free);
}

static void start_element(GMarkupParseContext *context, const char *name, const char **attributes,
			  const char **values, void *data, GError **error)
{
	struct reader *reader = data;
	g_string_truncate(reader->text, 0);
	if (++reader->depth > DEPTH_MAX)
		g_set_error_literal(error, G_MARKUP_ERROR, G_MARKUP_ERROR_PARSE, "too deep");
	else if (reader->depth == 1 && strcmp(name, "Error") == 0)
		reader->answer->kind = S3_ANSWER_ERROR;
	else if (reader->depth == 1 && strcmp(name, "ListBucketResult") == 0)
		reader->answer->kind = S3_ANSWER_LISTING;
}

static void add_text(GMarkupParseContext *context, const char *text, gsize size, void *data,
		     GError **error)
{
	const struct reader *reader = data;
	g_string_append_len(reader->text, text, (gssize)size);
}

static void replace(char **field, const char *text)
{
	g_free(*field);
	*field = *text ? g_strdup(text) : NULL;
}

static bool succeeded(struct error *err)
{
	g_autoptr(Error) taken = err;
	return !taken;
}

static void end_field(struct reader *reader, const char *name, const char *text)
{
	struct s3_listed *object = &reader->object;
	if (strcmp(name, "Key") == 0)
		replace(&object->key, text);
	else if (strcmp(name, "Size") == 0)
		reader->has_size = succeeded(parse_count(text, 0, INT64_MAX, &object->size));
	else if (strcmp(name, "LastModified") == 0)
		reader->has_time = g_ascii_isdigit(*text) &&
				   succeeded(parse_time(text, 0, &object->written_ns));
}

static void end_object(struct reader *reader)
{
	reader->malformed |= !reader->object.key || !reader->has_size || !reader->has_time;
	g_array_append_val(reader->answer->objects, reader->object);
	reader->object = (struct s3_listed){ 0 };
	reader->has_size = reader->has_time = false;
}

/* Only the code is kept of an error: its other parts may repeat the key id or the token. */
static bool is_code(const char *text)
{
	size_t length = strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".");
	return length <= CODE_MAX && !text[length];
}

static void end_element(GMarkupParseContext *context, const char *name, void *data, GError **error)
{
	struct reader *reader = data;
	char *text = reader->text->str;
	const GSList *open = g_markup_parse_context_get_element_stack(context);
	unsigned depth = reader->depth--;
	if (depth == 3 && strcmp(open->next->data, "Contents") == 0)
		end_field(reader, name, text);
	else if (depth == 2 && strcmp(name, "Contents") == 0)
		end_object(reader);
	else if (depth == 2 && strcmp(name, "IsTruncated") == 0)
		reader->malformed |= !succeeded(parse_bool(text, &reader->truncated));
	else if (depth == 2 && strcmp(name, "NextContinuationToken") == 0)
		replace(&reader->answer->next_token, text);
	else if (depth == 2 && strcmp(name, "Code") == 0 && is_code(text))
		replace(&reader->answer->code, text);
	g_string_truncate(reader->text, 0);
}

struct error *s3_answer_parse(struct span xml, S3Answer **out)
{
	static const GMarkupParser parser = { start_element, end_element, add_text };
	g_autoptr(S3Answer) answer = g_new0(S3Answer, 1);
	answer->objects = g_array_new(false, false, sizeof(struct s3_listed));
	g_array_set_clear_func(answer->objects, listed_clear);

	g_autoptr(GString) text = g_string_new(NULL);
	struct reader reader = { .answer = answer, .text = text };
	g_autoptr(GMarkupParseContext) context =
		g_markup_parse_context_new(&parser, G_MARKUP_TREAT_CDATA_AS_TEXT, &reader, NULL);
	const char *bytes = (const char *)xml.data;
	bool whole = xml.size && g_utf8_validate_len(bytes, xml.size, NULL) &&
		     g_markup_parse_context_parse(context, bytes, (gssize)xml.size, NULL) &&
		     g_markup_parse_context_end_parse(context, NULL);
	listed_clear(&reader.object);
	if (!whole)
		return error_new(ERROR_INVALID, "its answer is not a whole XML document");
	if (reader.malformed)
		return error_new(ERROR_INVALID, "its listing lacks a key, a size or a time");
	if (reader.truncated && !answer->next_token)
		return error_new(ERROR_INVALID, "its listing is cut, and names no next page");
	if (!reader.truncated)
		g_clear_pointer(&answer->next_token, g_free);
	*out = g_steal_pointer(&answer);
	return NULL;
}

void s3_answer_free(S3Answer *answer)
{
	if (!answer)
		return;
	g_free(answer->code);
	g_free(answer->next_token);
	g_array_unref(answer->objects);
	g_free(answer);
}
