#include "collector/objects/s3/answer_private.h"

#include "collector/objects/s3/xml_private.h"
#include "shared/units.h"

enum {
	CODE_MAX = 64
};

struct reader {
	S3Answer *answer;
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

bool s3_read_time(const char *text, int64_t *unix_ns)
{
	return g_ascii_isdigit(*text) && succeeded(parse_time(text, 0, unix_ns));
}

static void end_object(struct reader *reader)
{
	reader->malformed |= !reader->object.key || !reader->has_size || !reader->has_time;
	g_array_append_val(reader->answer->objects, reader->object);
	reader->object = (struct s3_listed){ 0 };
	reader->has_size = reader->has_time = false;
}

bool s3_is_error_code(const char *text)
{
	size_t length = strspn(text, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS ".");
	return length <= CODE_MAX && !text[length];
}

static void end_element(void *context, const char *root, const char *path, char *text)
{
	struct reader *reader = context;
	struct s3_listed *object = &reader->object;
	if (strcmp(path, "/Contents/Key") == 0)
		replace(&object->key, text);
	else if (strcmp(path, "/Contents/Size") == 0)
		reader->has_size = succeeded(parse_count(text, 0, INT64_MAX, &object->size));
	else if (strcmp(path, "/Contents/LastModified") == 0)
		reader->has_time = s3_read_time(text, &object->written_ns);
	else if (strcmp(path, "/Contents") == 0)
		end_object(reader);
	else if (strcmp(path, "/IsTruncated") == 0)
		reader->malformed |= !succeeded(parse_bool(text, &reader->truncated));
	else if (strcmp(path, "/NextContinuationToken") == 0)
		replace(&reader->answer->next_token, text);
	else if (strcmp(path, "/Code") == 0 && s3_is_error_code(text))
		replace(&reader->answer->code, text);
	else if (!*path && strcmp(root, "Error") == 0)
		reader->answer->kind = S3_ANSWER_ERROR;
	else if (!*path && strcmp(root, "ListBucketResult") == 0)
		reader->answer->kind = S3_ANSWER_LISTING;
}

struct error *s3_answer_parse(struct span xml, S3Answer **out)
{
	g_autoptr(S3Answer) answer = g_new0(S3Answer, 1);
	answer->objects = g_array_new(false, false, sizeof(struct s3_listed));
	g_array_set_clear_func(answer->objects, listed_clear);

	struct reader reader = { .answer = answer };
	bool whole = xml_walk(xml, end_element, &reader);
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
