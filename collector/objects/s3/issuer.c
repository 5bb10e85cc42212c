#include "collector/objects/s3/issuer_private.h"

#include <arpa/inet.h>
#include <string.h>

#define ECS_HOST "169.254.170.2"
#define EKS_HOST "169.254.170.23"
#define EKS_HOST_6 "fd00:ec2::23"
#define SESSION_NAME_CHARACTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_+=,.@-"

enum {
	SESSION_NAME_MIN = 2,
	SESSION_NAME_MAX = 64,
};

void issuer_free(Issuer *issuer)
{
	if (!issuer)
		return;
	g_free(issuer->url);
	g_free(issuer->name);
	g_free(issuer->ca_path);
	g_free(issuer->token_path);
	g_free(issuer->token);
	g_free(issuer->role);
	g_free(issuer->session_name);
	g_free(issuer);
}

static bool is_in_network(const char *host, int family, const char *network, size_t bytes)
{
	struct in6_addr address = { 0 }, start = { 0 };
	return inet_pton(family, host, &address) == 1 && inet_pton(family, network, &start) == 1 &&
	       memcmp(&address, &start, bytes) == 0;
}

/* AWS's rule for a container's endpoint without TLS. No other name is looked up: DNS may change. */
static bool is_container_host(const char *host)
{
	return g_ascii_strcasecmp(host, "localhost") == 0 ||
	       is_in_network(host, AF_INET, "127.0.0.0", 1) ||
	       is_in_network(host, AF_INET6, "::1", sizeof(struct in6_addr)) ||
	       strcmp(host, ECS_HOST) == 0 || strcmp(host, EKS_HOST) == 0 ||
	       is_in_network(host, AF_INET6, EKS_HOST_6, sizeof(struct in6_addr));
}

static bool is_local(const char *host)
{
	return is_container_host(host) || is_in_network(host, AF_INET, "169.254.0.0", 2) ||
	       is_in_network(host, AF_INET6, "fe80::", 2) ||
	       is_in_network(host, AF_INET6, "fd00:ec2::", 4);
}

/* variable is where url came from. No message quotes the URL. */
static struct error *issuer_new(enum issuer_kind kind, const char *variable, const char *url,
				const S3Location *location, Issuer **out)
{
	static const char *const names[] = {
		[ISSUER_WEB_IDENTITY] = "STS",
		[ISSUER_CONTAINER] = "the container credentials endpoint",
		[ISSUER_INSTANCE] = "the instance metadata service",
	};
	g_autoptr(GUri) uri = NULL;
	TRY(s3_endpoint_parse(variable, url, kind == ISSUER_CONTAINER, &uri));
	const char *scheme = g_uri_get_scheme(uri), *host = g_uri_get_host(uri);
	if (kind == ISSUER_CONTAINER && strcmp(scheme, "https") != 0 && !is_container_host(host))
		return error_new(ERROR_USAGE,
				 "%s must start with https://, unless its host is localhost, a "
				 "loopback address, " ECS_HOST ", " EKS_HOST " or [" EKS_HOST_6 "]",
				 variable);

	g_autofree char *origin = g_uri_join(G_URI_FLAGS_ENCODED, scheme, NULL, host,
					     g_uri_get_port(uri), "", NULL, NULL);
	Issuer *issuer = g_new0(Issuer, 1);
	issuer->kind = kind;
	/* Put together anew, so that libcurl finds the host that was checked. */
	issuer->url = g_uri_to_string_partial(uri, G_URI_HIDE_FRAGMENT);
	issuer->name = g_strdup_printf("%s at %s", names[kind], origin);
	issuer->direct = kind == ISSUER_INSTANCE || is_local(host);
	issuer->ca_path = g_strdup(location->ca_path);
	*out = issuer;
	return NULL;
}

/* CloudTrail shows the name, so by default it tells the collectors of a fleet apart. */
static struct error *read_session_name(char **environment, char **name)
{
	*name = s3_variable(environment, "AWS_ROLE_SESSION_NAME");
	if (!*name) {
		*name = g_strdup_printf("perfleet-%.*s",
					(int)(SESSION_NAME_MAX - strlen("perfleet-")),
					g_get_host_name());
		g_strcanon(*name, SESSION_NAME_CHARACTERS, '-');
	}
	size_t length = strspn(*name, SESSION_NAME_CHARACTERS);
	if ((*name)[length] || length < SESSION_NAME_MIN || length > SESSION_NAME_MAX)
		return error_new(ERROR_USAGE,
				 "AWS_ROLE_SESSION_NAME takes %d to %d letters, digits and _+=,.@-",
				 SESSION_NAME_MIN, SESSION_NAME_MAX);
	return NULL;
}

struct error *issuer_of_web_identity(char **environment, const S3Location *location, Issuer **out)
{
	*out = NULL;
	g_autofree char *token_path = s3_variable(environment, "AWS_WEB_IDENTITY_TOKEN_FILE");
	if (!token_path)
		return NULL;
	const char *variable = "AWS_ENDPOINT_URL_STS";
	g_autofree char *url = s3_variable(environment, variable);
	if (!url) {
		variable = "AWS_ENDPOINT_URL";
		url = s3_variable(environment, variable)
			      ?: s3_aws_endpoint("sts", location->region);
	}

	g_autoptr(Issuer) issuer = NULL;
	TRY(issuer_new(ISSUER_WEB_IDENTITY, variable, url, location, &issuer));
	issuer->token_path = g_steal_pointer(&token_path);
	issuer->role = s3_variable(environment, "AWS_ROLE_ARN");
	if (!issuer->role)
		return error_new(ERROR_USAGE, "AWS_WEB_IDENTITY_TOKEN_FILE needs AWS_ROLE_ARN too");
	TRY(read_session_name(environment, &issuer->session_name));
	*out = g_steal_pointer(&issuer);
	return NULL;
}

struct error *issuer_of_container(char **environment, const S3Location *location, Issuer **out)
{
	*out = NULL;
	const char *variable = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
	g_autofree char *path = s3_variable(environment, variable);
	if (path && *path != '/')
		return error_new(ERROR_USAGE, "%s must start with a slash", variable);
	if (!path)
		variable = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
	g_autofree char *url = path ? g_strconcat("http://" ECS_HOST, path, NULL)
				    : s3_variable(environment, variable);
	if (!url)
		return NULL;

	g_autoptr(Issuer) issuer = NULL;
	TRY(issuer_new(ISSUER_CONTAINER, variable, url, location, &issuer));
	issuer->token_path = s3_variable(environment, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
	issuer->token = s3_variable(environment, "AWS_CONTAINER_AUTHORIZATION_TOKEN");
	*out = g_steal_pointer(&issuer);
	return NULL;
}

struct error *issuer_of_instance(char **environment, const S3Location *location, Issuer **issuer)
{
	g_autofree char *disabled = s3_variable(environment, "AWS_EC2_METADATA_DISABLED");
	if (disabled && g_ascii_strcasecmp(disabled, "true") == 0)
		return error_new(ERROR_USAGE, "--s3-instance-profile needs the instance metadata "
					      "service, which AWS_EC2_METADATA_DISABLED forbids");
	g_autofree char *mode = s3_variable(environment, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE");
	bool ipv6 = mode && g_ascii_strcasecmp(mode, "IPv6") == 0;
	if (mode && !ipv6 && g_ascii_strcasecmp(mode, "IPv4") != 0)
		return error_new(ERROR_USAGE,
				 "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE is IPv4 or IPv6");

	const char *variable = "AWS_EC2_METADATA_SERVICE_ENDPOINT";
	g_autofree char *url = s3_variable(environment, variable);
	const char *usual = ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
	return issuer_new(ISSUER_INSTANCE, variable, url ?: usual, location, issuer);
}
