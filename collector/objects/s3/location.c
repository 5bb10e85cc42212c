#include "collector/objects/s3/location.h"

#include <string.h>

#define SCHEME "s3://"
#define DEFAULT_REGION "us-east-1"
#define HOST_CHARACTERS G_CSET_a_2_z G_CSET_DIGITS "-."

enum {
	PREFIX_MAX = 900 /* a key has at most 1,024 bytes */
};

char *s3_variable(char **environment, const char *name)
{
	g_autofree char *value = g_strdup(g_environ_getenv(environment, name));
	return value && *g_strstrip(value) ? g_steal_pointer(&value) : NULL;
}

static bool consists_of(const char *text, const char *characters)
{
	return *text && !text[strspn(text, characters)];
}

struct error *s3_addressing_parse(const char *text, enum s3_addressing *addressing)
{
	static const char *const names[] = { "auto", "path", "virtual" };
	g_autofree char *word = g_strstrip(g_strdup(text));
	for (unsigned i = 0; i < G_N_ELEMENTS(names); i++) {
		if (g_ascii_strcasecmp(word, names[i]) == 0) {
			*addressing = (enum s3_addressing)i;
			return NULL;
		}
	}
	return error_new(ERROR_USAGE, "'%s' is none of auto, path and virtual", text);
}

static struct error *clean_prefix(const char *path, char **prefix)
{
	g_auto(GStrv) steps = g_strsplit(path, "/", -1);
	g_autoptr(GString) clean = g_string_new(NULL);
	for (char **step = steps; *step; step++) {
		if (strcmp(*step, ".") == 0 || strcmp(*step, "..") == 0)
			return error_new(ERROR_USAGE, "a prefix cannot hold '%s' as a step", *step);
		if (**step)
			g_string_append_printf(clean, "%s/", *step);
	}
	if (clean->len > PREFIX_MAX || !g_utf8_validate(clean->str, -1, NULL))
		return error_new(ERROR_USAGE, "a prefix is UTF-8 of at most %d bytes", PREFIX_MAX);
	*prefix = g_strdup(clean->str);
	return NULL;
}

static struct error *read_region(char **environment, char **region)
{
	g_autofree char *name = s3_variable(environment, "AWS_REGION")
					?: s3_variable(environment, "AWS_DEFAULT_REGION");
	*region = g_strdup(name ?: DEFAULT_REGION);
	if (!consists_of(*region, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_"))
		return error_new(ERROR_USAGE, "AWS_REGION is not a name such as " DEFAULT_REGION);
	return NULL;
}

char *s3_aws_endpoint(const char *service, const char *region)
{
	static const char *const partitions[][2] = {
		{ "cn-", "amazonaws.com.cn" },    { "eusc-", "amazonaws.eu" },
		{ "us-iso-", "c2s.ic.gov" },      { "us-isob-", "sc2s.sgov.gov" },
		{ "eu-isoe-", "cloud.adc-e.uk" }, { "us-isof-", "csp.hci.ic.gov" },
	};
	const char *domain = "amazonaws.com";
	for (size_t i = 0; i < G_N_ELEMENTS(partitions); i++)
		if (g_str_has_prefix(region, partitions[i][0]))
			domain = partitions[i][1];
	return g_strdup_printf("https://%s.%s.%s", service, region, domain);
}

/* Somebody may have put a password into the URL. */
struct error *s3_endpoint_parse(const char *variable, const char *url, bool may_have_query,
				GUri **out)
{
	g_autoptr(GUri) uri =
		g_uri_parse(url, G_URI_FLAGS_ENCODED | G_URI_FLAGS_SCHEME_NORMALIZE, NULL);
	const char *scheme = uri ? g_uri_get_scheme(uri) : "";
	if ((strcmp(scheme, "https") != 0 && strcmp(scheme, "http") != 0) || !g_uri_get_host(uri) ||
	    !*g_uri_get_host(uri) || g_uri_get_userinfo(uri) ||
	    (g_uri_get_query(uri) && !may_have_query))
		return error_new(ERROR_USAGE,
				 "%s must be http://HOST[:PORT] or https://HOST[:PORT], with no "
				 "user name",
				 variable);
	*out = g_steal_pointer(&uri);
	return NULL;
}

static struct error *make_bucket_url(const char *endpoint, const char *bucket, bool in_host,
				     char **url)
{
	g_autoptr(GUri) uri = NULL;
	TRY(s3_endpoint_parse("AWS_ENDPOINT_URL", endpoint, false, &uri));
	const char *scheme = g_uri_get_scheme(uri);
	bool secure = strcmp(scheme, "https") == 0;

	g_autofree char *host = g_ascii_strdown(g_uri_get_host(uri), -1);
	if (in_host && (g_hostname_is_ip_address(host) || !consists_of(bucket, HOST_CHARACTERS)))
		return error_new(ERROR_USAGE,
				 "%s.%s cannot be a host name; use --s3-addressing path", bucket,
				 host);
	g_autofree char *full_host = in_host ? g_strjoin(".", bucket, host, NULL) : g_strdup(host);
	const char *base = g_uri_get_path(uri);
	g_autofree char *path = g_strconcat(base, g_str_has_suffix(base, "/") ? "" : "/",
					    in_host ? NULL : bucket, "/", NULL);
	int port = g_uri_get_port(uri);
	*url = g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, full_host,
			  port == (secure ? 443 : 80) ? -1 : port, path, NULL, NULL);
	return NULL;
}

struct error *s3_location_parse(const char *url, enum s3_addressing addressing, char **environment,
				S3Location **out)
{
	g_autofree char *text = g_strstrip(g_strdup(url));
	if (g_ascii_strncasecmp(text, SCHEME, strlen(SCHEME)) != 0)
		return error_new(ERROR_USAGE, "expected s3://BUCKET or s3://BUCKET/PREFIX; "
					      "a server's address goes in AWS_ENDPOINT_URL");
	const char *rest = text + strlen(SCHEME);
	g_autofree char *bucket = g_strndup(rest, strcspn(rest, "/"));
	if (!g_ascii_isalnum(*bucket) || !consists_of(bucket, HOST_CHARACTERS G_CSET_A_2_Z "_"))
		return error_new(
			ERROR_USAGE,
			"a bucket's name has letters, digits, dots and hyphens; a server's "
			"address and the keys go in AWS_* variables");

	g_autoptr(S3Location) location = g_new0(S3Location, 1);
	TRY(clean_prefix(rest + strlen(bucket), &location->prefix));
	TRY(read_region(environment, &location->region));
	location->name = g_strconcat(SCHEME, bucket, "/", location->prefix, NULL);
	location->name[strlen(location->name) - 1] = '\0';
	location->ca_path = s3_variable(environment, "AWS_CA_BUNDLE");

	g_autofree char *endpoint = s3_variable(environment, "AWS_ENDPOINT_URL_S3")
					    ?: s3_variable(environment, "AWS_ENDPOINT_URL");
	bool in_host = addressing == S3_ADDRESSING_VIRTUAL;
	if (!endpoint) {
		endpoint = s3_aws_endpoint("s3", location->region);
		/* AWS's wildcard certificate does not cover a bucket with a dot in its name. */
		in_host |= addressing == S3_ADDRESSING_AUTO &&
			   consists_of(bucket, G_CSET_a_2_z G_CSET_DIGITS "-");
	}
	TRY(make_bucket_url(endpoint, bucket, in_host, &location->bucket_url));
	*out = g_steal_pointer(&location);
	return NULL;
}

void s3_location_free(S3Location *location)
{
	if (!location)
		return;
	g_free(location->name);
	g_free(location->bucket_url);
	g_free(location->prefix);
	g_free(location->region);
	g_free(location->ca_path);
	g_free(location);
}
