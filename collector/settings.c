#include "collector/settings.h"

#include "shared/options.h"
#include "shared/units.h"

#define DEFAULT_LISTEN "127.0.0.1:7171"
#define DEFAULT_CACHE_SIZE (UINT64_C(4) << 30)

enum {
	DEFAULT_RETAIN_DAYS = 30,
	DEFAULT_MEMORY = 384 << 20,
	MEMORY_MIN = 16 << 20,
	DISK_MIN = 256 << 10,
	DEFAULT_CONNECTIONS = 20000,
	CONNECTIONS_MAX = 1000000,
	DEFAULT_CLIENT_TIMEOUT_SECONDS = 30,
	TIMEOUT_MAX_SECONDS = 3600,
};

enum option_id {
	OPTION_DATA,
	OPTION_LISTEN,
	OPTION_RETAIN,
	OPTION_RETAIN_SUMS,
	OPTION_MAX_DISK,
	OPTION_MEMORY,
	OPTION_CATALOG,
	OPTION_OBJECTS,
	OPTION_CACHE_SIZE,
	OPTION_S3_CREDENTIALS,
	OPTION_S3_INSTANCE_PROFILE,
	OPTION_S3_ADDRESSING,
	OPTION_S3_TIMEOUT,
	OPTION_TOKENS,
	OPTION_NO_AUTH,
	OPTION_ALLOW_HOST,
	OPTION_TLS_CERT,
	OPTION_TLS_KEY,
	OPTION_MAX_CONNECTIONS,
	OPTION_CLIENT_TIMEOUT,
	OPTION_DEBUGINFOD,
	/* The options from here on work only on the command line. */
	OPTION_CONFIG,
	OPTION_VERIFY,
	OPTION_BACKUP,
	OPTION_MIGRATE,
	OPTION_HELP,
	OPTION_VERSION,
};

/* clang-format off */
static const struct option_spec options[] = {
	{ "data", NULL, "DIR", "keep everything here; created if need be", OPTION_DATA },
	{ "listen", NULL, "HOST:PORT", "port 0 picks a free one (" DEFAULT_LISTEN ")", OPTION_LISTEN },
	{ "retain", NULL, "DURATION", "remove samples this long after they arrive (30d)", OPTION_RETAIN },
	{ "retain-sums", NULL, "DURATION", "keep their sums by hour this long (as --retain)", OPTION_RETAIN_SUMS },
	{ "max-disk", NULL, "SIZE", "keep DIR under this: the oldest samples go, then sums", OPTION_MAX_DISK },
	{ "memory", NULL, "SIZE", "for queries, compaction and symbols together (384M)", OPTION_MEMORY },
	{ "catalog", NULL, "postgresql://...", "keep the catalog in PostgreSQL, which many collectors can share", OPTION_CATALOG },
	{ "objects", NULL, "s3://BUCKET/PREFIX", "keep samples and symbols in S3; see the AWS_* variables", OPTION_OBJECTS },
	{ "cache-size", NULL, "SIZE", "for copies of S3 objects in DIR/cache (4G)", OPTION_CACHE_SIZE },
	{ "s3-credentials", NULL, "FILE", "take the keys from this AWS credentials file", OPTION_S3_CREDENTIALS },
	{ "s3-instance-profile", NULL, NULL, "without other keys, use the role of this EC2 instance", OPTION_S3_INSTANCE_PROFILE },
	{ "s3-addressing", NULL, "STYLE", "auto, path, or virtual for the bucket in the host name", OPTION_S3_ADDRESSING },
	{ "s3-timeout", NULL, "DURATION", "S3 is down after failing or stalling this long (10s)", OPTION_S3_TIMEOUT },
	{ "tokens", NULL, "FILE", "require tokens; lines of [NAME:] ROLE TOKEN [HOST...] [{SELECTOR}]", OPTION_TOKENS },
	{ "no-auth", NULL, NULL, "listen beyond loopback without tokens", OPTION_NO_AUTH },
	{ "allow-host", NULL, "NAME", "on loopback without tokens, also accept this Host header", OPTION_ALLOW_HOST },
	{ "tls-cert", NULL, "FILE", "serve HTTPS with this PEM certificate chain", OPTION_TLS_CERT },
	{ "tls-key", NULL, "FILE", "the certificate's PEM private key", OPTION_TLS_KEY },
	{ "max-connections", NULL, "N", "refuse clients beyond this many (20000)", OPTION_MAX_CONNECTIONS },
	{ "client-timeout", NULL, "DURATION", "cut off a request that stalls this long (30s)", OPTION_CLIENT_TIMEOUT },
	{ "debuginfod", NULL, "URL", "ask this server for missing symbols; repeatable", OPTION_DEBUGINFOD },
	{ "config", NULL, "FILE", "read the settings above from an INI file; flags win", OPTION_CONFIG },
	{ "verify", NULL, NULL, "check every checksum in DIR, and exit", OPTION_VERIFY },
	{ "backup", NULL, "NEW_DIR", "copy DIR, which may be in use, and exit", OPTION_BACKUP },
	{ "migrate", NULL, NULL, "copy DIR to an empty --catalog and --objects, and exit", OPTION_MIGRATE },
	{ "help", "h", NULL, "print this, and exit", OPTION_HELP },
	{ "version", "V", NULL, "print the version, and exit", OPTION_VERSION },
	{ 0 },
};
/* clang-format on */

void collector_print_help(FILE *out)
{
	(void)fputs(
		"Usage: perfleet-collector --data DIR [OPTIONS]\n\n"
		"Stores the samples that agents send, and answers queries about them over HTTP.\n\n",
		out);
	options_print_help(options, out);
	(void)fputs("\nSIGHUP reloads the tokens and the certificate.\n", out);
}

static struct error *set_path(char **field, const char *value)
{
	if (!*value)
		return error_new(ERROR_USAGE, "the path is empty");
	g_free(*field);
	*field = g_strdup(value);
	return NULL;
}

static struct error *set_catalog(char **field, const char *value)
{
	g_free(*field);
	*field = g_strstrip(g_strdup(value));
	/* A scheme may be in any case, though libpq does not take it so. */
	for (char *letter = *field; g_ascii_isalpha(*letter); letter++)
		*letter = g_ascii_tolower(*letter);
	return catalog_check_url(*field);
}

static struct error *set_size(uint64_t *field, const char *value, uint64_t min)
{
	TRY(parse_size(value, field));
	if (*field >= min)
		return NULL;
	g_autofree char *least = g_format_size_full(min, G_FORMAT_SIZE_IEC_UNITS);
	return error_new(ERROR_USAGE, "'%s' is too small; the least is %s", value, least);
}

static struct error *set_seconds(int64_t *field, const char *value, int64_t max_seconds)
{
	TRY(parse_duration(value, field));
	if (*field < NS_PER_SECOND)
		return error_new(ERROR_USAGE, "'%s' is too short; the least is 1s", value);
	if (*field / NS_PER_SECOND > max_seconds)
		return error_new(ERROR_USAGE, "'%s' is too long; the most is %" G_GINT64_FORMAT "s",
				 value, max_seconds);
	return NULL;
}

static struct error *set_connections(unsigned *field, const char *value)
{
	uint64_t count = 0;
	TRY(parse_count(value, 1, CONNECTIONS_MAX, &count));
	*field = (unsigned)count;
	return NULL;
}

static struct error *add_names(GStrv *field, const char *list)
{
	g_autoptr(GStrvBuilder) all = g_strv_builder_new();
	g_auto(GStrv) earlier = *field;
	g_auto(GStrv) names = g_strsplit_set(list, ", ", -1);
	if (earlier)
		g_strv_builder_addv(all, (const char **)earlier);
	for (char **name = names; *name; name++)
		if (**name)
			g_strv_builder_add(all, *name);
	*field = g_strv_builder_end(all);
	return NULL;
}

static struct error *add_urls(GStrv *field, const char *list)
{
	TRY(add_names(field, list));
	for (char **url = *field; *url; url++) {
		const char *scheme = g_uri_peek_scheme(*url);
		if (g_strcmp0(scheme, "http") != 0 && g_strcmp0(scheme, "https") != 0)
			return error_new(ERROR_USAGE, "a URL starts with http:// or https://");
	}
	return NULL;
}

static struct error *set_command(CollectorSettings *settings, enum command command)
{
	if (settings->command != COMMAND_SERVE && settings->command != command &&
	    MAX(settings->command, command) < COMMAND_HELP)
		return error_new(ERROR_USAGE,
				 "give one of --verify, --backup and --migrate at a time");
	settings->command = MAX(settings->command, command);
	return NULL;
}

static struct error *apply_option(void *context, const struct option_spec *option,
				  const char *value)
{
	CollectorSettings *settings = context;
	switch ((enum option_id)option->id) {
	case OPTION_DATA:
		return set_path(&settings->data, value);
	case OPTION_LISTEN:
		return listen_address_parse(value, &settings->address);
	case OPTION_RETAIN:
		return set_seconds(&settings->retain_ns, value, INT64_MAX);
	case OPTION_RETAIN_SUMS:
		return set_seconds(&settings->retain_sums_ns, value, INT64_MAX);
	case OPTION_MAX_DISK:
		return set_size(&settings->max_disk, value, DISK_MIN);
	case OPTION_MEMORY:
		return set_size(&settings->memory, value, MEMORY_MIN);
	case OPTION_CATALOG:
		return set_catalog(&settings->remote.catalog_url, value);
	case OPTION_OBJECTS:
		return set_path(&settings->remote.s3.url, value);
	case OPTION_CACHE_SIZE:
		return parse_size(value, &settings->remote.s3.cache_size);
	case OPTION_S3_CREDENTIALS:
		return set_path(&settings->remote.s3.credentials_path, value);
	case OPTION_S3_INSTANCE_PROFILE:
		return parse_bool(value, &settings->remote.s3.instance_profile);
	case OPTION_S3_ADDRESSING:
		return s3_addressing_parse(value, &settings->remote.s3.addressing);
	case OPTION_S3_TIMEOUT:
		return set_seconds(&settings->remote.s3.timeout_ns, value, TIMEOUT_MAX_SECONDS);
	case OPTION_TOKENS:
		return set_path(&settings->tokens_path, value);
	case OPTION_NO_AUTH:
		return parse_bool(value, &settings->no_auth);
	case OPTION_ALLOW_HOST:
		return add_names(&settings->allowed_hosts, value);
	case OPTION_TLS_CERT:
		return set_path(&settings->certificate_path, value);
	case OPTION_TLS_KEY:
		return set_path(&settings->key_path, value);
	case OPTION_MAX_CONNECTIONS:
		return set_connections(&settings->max_connections, value);
	case OPTION_CLIENT_TIMEOUT:
		return set_seconds(&settings->client_timeout_ns, value, TIMEOUT_MAX_SECONDS);
	case OPTION_DEBUGINFOD:
		return add_urls(&settings->debuginfod_urls, value);
	case OPTION_CONFIG:
		return set_path(&settings->config_path, value);
	case OPTION_VERIFY:
		return set_command(settings, COMMAND_VERIFY);
	case OPTION_BACKUP:
		TRY(set_path(&settings->backup_path, value));
		return set_command(settings, COMMAND_BACKUP);
	case OPTION_MIGRATE:
		return set_command(settings, COMMAND_COPY_TO_REMOTE);
	case OPTION_HELP:
		return set_command(settings, COMMAND_HELP);
	case OPTION_VERSION:
		return set_command(settings, COMMAND_VERSION);
	}
	return NULL;
}

static struct error *apply_key(void *context, const char *section, const char *key,
			       const char *value)
{
	if (*section && g_ascii_strcasecmp(section, "collector") != 0)
		return error_new(ERROR_USAGE, "unknown section [%s]; the only one is [collector]",
				 section);
	const struct option_spec *option = NULL;
	TRY(options_find_key(options, key, &option));
	if (option->id >= OPTION_CONFIG)
		return error_new(ERROR_USAGE, "--%s works only on the command line", option->name);
	return error_wrap(apply_option(context, option, value), "%s", option->name);
}

static struct error *apply_flags(CollectorSettings *settings, int argc, char **argv)
{
	g_autoptr(GPtrArray) operands = g_ptr_array_new();
	char **rest = NULL;
	TRY(options_parse(options, argc, argv, true, apply_option, settings, operands, &rest));
	/* A URL may hold a password. */
	if (rest && rest[0] && strchr(rest[0], '@'))
		return error_new(ERROR_USAGE, "a URL needs a flag before it; see --help");
	if (rest && rest[0])
		return error_new(ERROR_USAGE, "unexpected argument '%s'; see --help", rest[0]);
	return NULL;
}

static struct error *check_combination(const CollectorSettings *settings)
{
	if (!settings->data)
		return error_new(ERROR_USAGE, "--data DIR is needed; see --help");
	if (settings->command == COMMAND_COPY_TO_REMOTE &&
	    !(settings->remote.catalog_url && settings->remote.s3.url))
		return error_new(ERROR_USAGE, "--migrate needs both --catalog and --objects");
	if (settings->command != COMMAND_SERVE)
		return NULL;
	if (settings->retain_sums_ns && settings->retain_sums_ns < settings->retain_ns)
		return error_new(
			ERROR_USAGE,
			"--retain-sums is shorter than --retain, which is %" G_GINT64_FORMAT
			"s; both count from a sample's arrival, so raise the one or lower the other",
			settings->retain_ns / NS_PER_SECOND);
	if (!settings->certificate_path != !settings->key_path)
		return error_new(ERROR_USAGE, "--tls-cert and --tls-key go together");
	if (settings->tokens_path && settings->no_auth)
		return error_new(ERROR_USAGE, "--tokens and --no-auth contradict each other");
	if (settings->tokens_path || settings->no_auth ||
	    listen_address_is_loopback(&settings->address))
		return NULL;
	g_autofree char *address = listen_address_text(&settings->address);
	return error_new(ERROR_USAGE,
			 "%s is beyond loopback, where anybody could read every profile;"
			 " add --tokens FILE, or --no-auth if something else guards the port",
			 address);
}

struct error *collector_settings_read(int argc, char **argv, CollectorSettings **settings)
{
	g_autoptr(CollectorSettings) parsed = g_new(CollectorSettings, 1);
	*parsed = (CollectorSettings){
		.retain_ns =
			DEFAULT_RETAIN_DAYS * (G_TIME_SPAN_DAY / G_USEC_PER_SEC) * NS_PER_SECOND,
		.memory = DEFAULT_MEMORY,
		.remote.s3.cache_size = DEFAULT_CACHE_SIZE,
		.max_connections = DEFAULT_CONNECTIONS,
		.client_timeout_ns = DEFAULT_CLIENT_TIMEOUT_SECONDS * NS_PER_SECOND,
	};
	TRY(listen_address_parse(DEFAULT_LISTEN, &parsed->address));
	TRY(apply_flags(parsed, argc, argv));
	if (parsed->command < COMMAND_HELP) {
		if (parsed->config_path) {
			TRY(config_read(parsed->config_path, apply_key, parsed));
			TRY(apply_flags(parsed, argc, argv));
		}
		TRY(check_combination(parsed));
	}
	*settings = g_steal_pointer(&parsed);
	return NULL;
}

void collector_settings_free(CollectorSettings *settings)
{
	if (!settings)
		return;
	g_free(settings->config_path);
	g_free(settings->data);
	g_free(settings->backup_path);
	g_free(settings->remote.catalog_url);
	g_free(settings->remote.s3.url);
	g_free(settings->remote.s3.credentials_path);
	g_free(settings->tokens_path);
	g_strfreev(settings->allowed_hosts);
	g_strfreev(settings->debuginfod_urls);
	g_free(settings->certificate_path);
	g_free(settings->key_path);
	g_free(settings);
}
