#include "collector/objects/s3/issued_private.h"

#include "collector/objects/s3/answer_private.h"
#include "collector/objects/s3/xml_private.h"
#include "shared/json.h"

#define CREDENTIALS "/AssumeRoleWithWebIdentityResult/Credentials/"

struct sts_reader {
	struct issued *issued;
	char *expiration;
};

void issued_clear(struct issued *issued)
{
	s3_keys_clear(&issued->keys);
	g_clear_pointer(&issued->code, g_free);
}

static void set_field(char **field, const char *text)
{
	g_free(*field);
	*field = text ? g_strstrip(g_strdup(text)) : NULL;
	if (*field && !**field)
		g_clear_pointer(field, g_free);
}

static struct error *finish(struct issued *issued, const char *expiration)
{
	if (issued->code &&
	    (strcmp(issued->code, "Success") == 0 || !s3_is_error_code(issued->code)))
		g_clear_pointer(&issued->code, g_free);
	if (issued->code)
		return error_new(ERROR_INVALID, "it answers %s", issued->code);
	g_autoptr(Error) bad_keys = s3_keys_check(&issued->keys, "AccessKeyId", "SecretAccessKey");
	if (bad_keys)
		return error_new(ERROR_INVALID, "in its answer, %s", bad_keys->message);
	issued->expires = expiration != NULL;
	if (expiration && !s3_read_time(expiration, &issued->expiration_ns))
		return error_new(ERROR_INVALID, "in its answer, Expiration is not a time");
	return NULL;
}

static void take_element(void *context, const char *root, const char *path, char *text)
{
	struct sts_reader *reader = context;
	struct issued *issued = reader->issued;
	if (strcmp(path, "/Error/Code") == 0)
		set_field(&issued->code, text);
	else if (strcmp(path, CREDENTIALS "AccessKeyId") == 0)
		set_field(&issued->keys.id, text);
	else if (strcmp(path, CREDENTIALS "SecretAccessKey") == 0)
		set_field(&issued->keys.secret, text);
	else if (strcmp(path, CREDENTIALS "SessionToken") == 0)
		set_field(&issued->keys.token, text);
	else if (strcmp(path, CREDENTIALS "Expiration") == 0)
		set_field(&reader->expiration, text);
}

struct error *issued_parse_xml(struct span xml, struct issued *issued)
{
	struct sts_reader reader = { issued };
	bool whole = xml_walk(xml, take_element, &reader);
	g_autofree char *expiration = reader.expiration;
	if (whole)
		return finish(issued, expiration);
	issued_clear(issued);
	return error_new(ERROR_INVALID, "its answer is not a whole XML document");
}

static const char *member(const json_t *object, const char *name)
{
	return json_string_value(json_object_get(object, name));
}

struct error *issued_parse_json(struct span json, struct issued *issued)
{
	g_autoptr(json_t) answer = json_loadb((const char *)json.data, json.size, 0, NULL);
	if (!json_is_object(answer))
		return error_new(ERROR_INVALID, "its answer is not a JSON object");
	/* ECS spells it in lower case. */
	set_field(&issued->code, member(answer, "Code") ?: member(answer, "code"));
	set_field(&issued->keys.id, member(answer, "AccessKeyId"));
	set_field(&issued->keys.secret, member(answer, "SecretAccessKey"));
	set_field(&issued->keys.token, member(answer, "Token"));
	return finish(issued, member(answer, "Expiration"));
}
