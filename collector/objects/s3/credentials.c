#include "collector/objects/s3/credentials_private.h"

#include <string.h>
#include <sys/stat.h>

#include "collector/objects/s3/renewal_private.h"
#include "shared/log.h"
#include "shared/options.h"

struct s3_credentials {
	Issuer *issuer;   /* or NULL */
	Renewal *renewal; /* holds an issuer's keys; the rest is for other keys */
	char *path;       /* NULL unless the keys are from a file */
	char *profile;
	GMutex lock;
	struct stat seen;
	struct s3_keys keys;
};

struct profile_reader {
	const char *profile;
	struct s3_keys *keys;
};

struct s3_keys s3_keys_copy(const struct s3_keys *keys)
{
	return (struct s3_keys){ g_strdup(keys->id), g_strdup(keys->secret),
				 g_strdup(keys->token) };
}

void s3_keys_swap(struct s3_keys *a, struct s3_keys *b)
{
	struct s3_keys first = *a;
	*a = *b;
	*b = first;
}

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

struct error *s3_keys_check(const struct s3_keys *keys, const char *id_name,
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
	TRY(error_wrap(s3_keys_check(&keys, "aws_access_key_id", "aws_secret_access_key"),
		       "%s, [%s]", credentials->path, credentials->profile));
	s3_keys_swap(&credentials->keys, &keys);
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

static struct error *use_file(S3Credentials *credentials, const char *path, char **environment)
{
	credentials->path = g_strdup(path);
	credentials->profile = s3_variable(environment, "AWS_PROFILE") ?: g_strdup("default");
	file_has_changed(credentials);
	return read_file(credentials);
}

/*
 * Keys that somebody has named win over a role, whose variables EKS and ECS set by themselves. A
 * source that is named but fails does not yield to the next.
 */
static struct error *choose_source(S3Credentials *credentials, const struct s3_options *options,
				   const S3Location *location, char **environment)
{
	if (options->credentials_path)
		return use_file(credentials, options->credentials_path, environment);

	struct s3_keys *keys = &credentials->keys;
	keys->id = s3_variable(environment, "AWS_ACCESS_KEY_ID");
	keys->secret = s3_variable(environment, "AWS_SECRET_ACCESS_KEY");
	keys->token = s3_variable(environment, "AWS_SESSION_TOKEN");
	if (keys->id || keys->secret)
		return s3_keys_check(keys, "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY");

	g_autofree char *path = s3_variable(environment, "AWS_SHARED_CREDENTIALS_FILE");
	if (path)
		return use_file(credentials, path, environment);

	TRY(issuer_of_web_identity(environment, location, &credentials->issuer));
	if (credentials->issuer)
		return NULL;

	TRY(issuer_of_container(environment, location, &credentials->issuer));
	if (credentials->issuer)
		return NULL;

	if (options->instance_profile)
		return issuer_of_instance(environment, location, &credentials->issuer);
	return error_new(ERROR_USAGE,
			 "there are no keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, name "
			 "a file with --s3-credentials, give the pod or task an IAM role, or on "
			 "EC2 use the instance's role with --s3-instance-profile");
}

struct error *s3_credentials_open(const struct s3_options *options, const S3Location *location,
				  char **environment, S3Credentials **out)
{
	g_autoptr(S3Credentials) credentials = g_new0(S3Credentials, 1);
	g_mutex_init(&credentials->lock);
	TRY(choose_source(credentials, options, location, environment));
	if (credentials->issuer)
		TRY(renewal_start(credentials->issuer, options->timeout_ns / 1000,
				  &credentials->renewal));
	*out = g_steal_pointer(&credentials);
	return NULL;
}

void s3_credentials_free(S3Credentials *credentials)
{
	if (!credentials)
		return;
	g_clear_pointer(&credentials->renewal, renewal_free);
	issuer_free(credentials->issuer);
	s3_keys_clear(&credentials->keys);
	g_mutex_clear(&credentials->lock);
	g_free(credentials->path);
	g_free(credentials->profile);
	g_free(credentials);
}

struct error *s3_credentials_get(S3Credentials *credentials, struct s3_keys *keys)
{
	if (credentials->renewal)
		return renewal_get_keys(credentials->renewal, keys);
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&credentials->lock);
	if (credentials->path && file_has_changed(credentials))
		log_as_warning(error_wrap(read_file(credentials), "keeping the old S3 keys"));
	*keys = s3_keys_copy(&credentials->keys);
	return NULL;
}

char *s3_credentials_reject(S3Credentials *credentials, const struct s3_keys *keys)
{
	return credentials->renewal ? renewal_reject_keys(credentials->renewal, keys) : NULL;
}

void s3_credentials_get_stats(S3Credentials *credentials, struct objects_stats *stats)
{
	if (credentials->renewal)
		renewal_get_stats(credentials->renewal, stats);
}
