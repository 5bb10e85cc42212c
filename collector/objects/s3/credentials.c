#include "collector/objects/s3/credentials_private.h"

#include <string.h>
#include <sys/stat.h>

#include "collector/objects/s3/location.h"
#include "shared/log.h"
#include "shared/options.h"

struct s3_credentials {
	char *path; /* NULL if the keys are from the variables */
	char *profile;
	GMutex lock;
	struct stat seen;
	struct s3_keys keys;
};

struct profile_reader {
	const char *profile;
	struct s3_keys *keys;
};

void s3_keys_clear(struct s3_keys *keys)
{
	g_clear_pointer(&keys->id, g_free);
	g_clear_pointer(&keys->secret, g_free);
	g_clear_pointer(&keys->token, g_free);
}

/* These go into headers, which a line break would end. */
static bool is_one_word(const char *text)
{
	while (text && g_ascii_isgraph(*text))
		text++;
	return !text || !*text;
}

static struct error *check_keys(const struct s3_keys *keys, const char *id_name,
				const char *secret_name)
{
	if (!keys->id || !keys->secret)
		return error_new(ERROR_USAGE, "%s is missing", keys->id ? secret_name : id_name);
	if (!is_one_word(keys->id) || !is_one_word(keys->token))
		return error_new(ERROR_USAGE,
				 "%s or the session token holds a space or a special character",
				 id_name);
	return NULL;
}

static struct error *take_key(void *context, const char *section, const char *key,
			      const char *value)
{
	const struct profile_reader *reader = context;
	/* Keys before any section count as the default profile's. */
	if (g_ascii_strcasecmp(*section ? section : "default", reader->profile) != 0 || !*value)
		return NULL;
	char **field = NULL;
	if (g_ascii_strcasecmp(key, "aws_access_key_id") == 0)
		field = &reader->keys->id;
	else if (g_ascii_strcasecmp(key, "aws_secret_access_key") == 0)
		field = &reader->keys->secret;
	else if (g_ascii_strcasecmp(key, "aws_session_token") == 0)
		field = &reader->keys->token;
	if (field) {
		g_free(*field);
		*field = g_strdup(value);
	}
	return NULL;
}

static struct error *read_file(S3Credentials *credentials)
{
	g_auto(S3Keys) keys = { 0 };
	struct profile_reader reader = { credentials->profile, &keys };
	TRY(config_read(credentials->path, take_key, &reader));
	TRY(error_wrap(check_keys(&keys, "aws_access_key_id", "aws_secret_access_key"), "%s, [%s]",
		       credentials->path, credentials->profile));
	struct s3_keys old = credentials->keys;
	credentials->keys = keys;
	keys = old;
	return NULL;
}

static bool file_has_changed(S3Credentials *credentials)
{
	struct stat now = { 0 };
	const struct stat *seen = &credentials->seen;
	(void)stat(credentials->path, &now);
	bool changed = now.st_ino != seen->st_ino || now.st_size != seen->st_size ||
		       now.st_ctim.tv_sec != seen->st_ctim.tv_sec ||
		       now.st_ctim.tv_nsec != seen->st_ctim.tv_nsec;
	credentials->seen = now;
	return changed;
}

static struct error *load(S3Credentials *credentials, const char *path, char **environment)
{
	struct s3_keys *keys = &credentials->keys;
	if (!path) {
		keys->id = s3_variable(environment, "AWS_ACCESS_KEY_ID");
		keys->secret = s3_variable(environment, "AWS_SECRET_ACCESS_KEY");
		keys->token = s3_variable(environment, "AWS_SESSION_TOKEN");
		if (keys->id || keys->secret)
			return check_keys(keys, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY");
	}
	credentials->path =
		path ? g_strdup(path) : s3_variable(environment, "AWS_SHARED_CREDENTIALS_FILE");
	if (!credentials->path)
		return error_new(ERROR_USAGE,
				 "there are no keys: set AWS_ACCESS_KEY_ID and "
				 "AWS_SECRET_ACCESS_KEY, or name a file with --s3-credentials");
	credentials->profile = s3_variable(environment, "AWS_PROFILE") ?: g_strdup("default");
	file_has_changed(credentials);
	return read_file(credentials);
}

struct error *s3_credentials_open(const char *path, char **environment, S3Credentials **out)
{
	g_autoptr(S3Credentials) credentials = g_new0(S3Credentials, 1);
	g_mutex_init(&credentials->lock);
	TRY(load(credentials, path, environment));
	*out = g_steal_pointer(&credentials);
	return NULL;
}

void s3_credentials_free(S3Credentials *credentials)
{
	if (!credentials)
		return;
	s3_keys_clear(&credentials->keys);
	g_mutex_clear(&credentials->lock);
	g_free(credentials->path);
	g_free(credentials->profile);
	g_free(credentials);
}

struct s3_keys s3_credentials_get(S3Credentials *credentials)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&credentials->lock);
	if (credentials->path && file_has_changed(credentials))
		log_as_warning(error_wrap(read_file(credentials), "keeping the old S3 keys"));
	const struct s3_keys *keys = &credentials->keys;
	return (struct s3_keys){ g_strdup(keys->id), g_strdup(keys->secret),
				 g_strdup(keys->token) };
}
