#include "shared/endpoint.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>

#include "shared/files.h"
#include "shared/log.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum {
	TOKEN_FILE_MAX = 16 << 10,
};

G_DEFINE_AUTOPTR_CLEANUP_FUNC(CURLU, curl_url_cleanup)

/* NULL if the URL has no such part. */
static char *url_part(CURLU *url, CURLUPart part)
{
	char *text = NULL;
	curl_url_get(url, part, &text, 0);
	char *copy = g_strdup(text);
	curl_free(text);
	return copy;
}

static char *url_base(CURLU *url)
{
	char *text = url_part(url, CURLUPART_URL);
	for (size_t size = strlen(text); text[size - 1] == '/'; size--)
		text[size - 1] = '\0';
	if (g_str_has_suffix(text, "/api/v1"))
		text[strlen(text) - strlen("/api/v1")] = '\0';
	return text;
}

static bool is_loopback(const char *host)
{
	struct in_addr address;
	if (inet_pton(AF_INET, host, &address) == 1)
		return ntohl(address.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
	return g_ascii_strcasecmp(host, "localhost") == 0 || g_str_equal(host, "[::1]");
}

/* CURLUE_OK stands for a scheme that libcurl knows and perfleet does not use. */
static const char *url_fault(CURLUcode code)
{
	if (code == CURLUE_OK || code == CURLUE_UNSUPPORTED_SCHEME)
		return "neither http nor https";
	if (code == CURLUE_BAD_PORT_NUMBER)
		return "the port is not a number from 0 to 65535";
	return code == CURLUE_NO_HOST ? "it names no host" : "it is not a well-formed URL";
}

struct error *endpoint_parse(const char *text, struct endpoint *endpoint)
{
	g_autofree char *trimmed = g_strstrip(g_strdup(text));
	g_autofree char *whole =
		g_strconcat(strstr(trimmed, "://") ? "" : "http://", trimmed, NULL);
	g_autoptr(CURLU) url = curl_url();
	CURLUcode code = curl_url_set(url, CURLUPART_URL, whole, 0);
	g_autofree char *scheme = url_part(url, CURLUPART_SCHEME);
	if (code != CURLUE_OK || !(g_str_equal(scheme, "http") || g_str_equal(scheme, "https")))
		return error_new(ERROR_USAGE,
				 "--collector '%s' is not an address like http://HOST:7171 (%s)",
				 text, url_fault(code));
	g_autofree char *host = url_part(url, CURLUPART_HOST);
	endpoint->loopback = is_loopback(host);
	curl_url_set(url, CURLUPART_QUERY, NULL, 0);
	curl_url_set(url, CURLUPART_FRAGMENT, NULL, 0);
	endpoint->url = url_base(url);
	curl_url_set(url, CURLUPART_USER, NULL, 0);
	curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
	endpoint->display = url_base(url);
	return NULL;
}

void endpoint_clear(struct endpoint *endpoint)
{
	g_free(endpoint->url);
	g_free(endpoint->display);
}

void endpoint_warn_if_unencrypted(const struct endpoint *endpoint)
{
	if (!endpoint->loopback && g_str_has_prefix(endpoint->url, "http:"))
		log_warning("the token goes to %s unencrypted; https protects it",
			    endpoint->display);
}

/*
 * libcurl knows the bundle of the distribution that built it, and the archive runs on others too.
 * NULL leaves it to libcurl.
 */
static void *find_host_authorities(void *unused)
{
	static const char *const bundles[] = {
		"/etc/ssl/certs/ca-certificates.crt", /* Debian, Ubuntu, Alpine, Arch, NixOS */
		"/etc/pki/tls/certs/ca-bundle.crt",   /* RHEL, Amazon Linux */
		"/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
		"/etc/ssl/ca-bundle.pem",                            /* SUSE */
		"/etc/ssl/cert.pem",                                 /* LibreSSL */
	};
	const char *built_in = curl_version_info(CURLVERSION_NOW)->cainfo;
	if (!built_in || access(built_in, F_OK) == 0)
		return NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(bundles); i++) {
		if (access(bundles[i], F_OK) == 0)
			return (void *)bundles[i];
	}
	return NULL;
}

void endpoint_configure(const struct endpoint *endpoint, const char *ca_file, CURL *curl)
{
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	if (endpoint->loopback)
		curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
	if (ca_file) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, ca_file);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
		return;
	}
	static GOnce once = G_ONCE_INIT;
	const char *bundle = g_once(&once, find_host_authorities, NULL);
	if (bundle)
		curl_easy_setopt(curl, CURLOPT_CAINFO, bundle);
}

struct error *ca_file_check(const char *path)
{
	if (path && faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) != 0)
		return error_errno(errno, "--ca-file %s", path);
	return NULL;
}

/* No message quotes the content. */
static struct error *token_parse(const char *text, char **token)
{
	if (g_str_has_prefix(text, BYTE_ORDER_MARK))
		text += strlen(BYTE_ORDER_MARK);
	g_auto(GStrv) lines = g_strsplit_set(text, "\r\n", -1);
	const char *found = NULL;
	for (char **line = lines; *line; line++) {
		if (!*g_strstrip(*line) || **line == '#')
			continue;
		if (found)
			return error_new(ERROR_USAGE,
					 "it has several lines; it takes one token alone");
		found = *line;
	}
	if (!found)
		return error_new(ERROR_USAGE, "it holds no token");
	for (const char *at = found; *at; at++) {
		if (!g_ascii_isgraph(*at))
			return error_new(ERROR_USAGE,
					 "it takes one token alone, in ASCII and without spaces");
	}
	*token = g_strdup(found);
	return NULL;
}

struct error *token_file_read(const char *path, char **token)
{
	return token_file_read_for("--token-file", path, token);
}

struct error *token_file_read_for(const char *flag, const char *path, char **token)
{
	g_autoptr(GBytes) content = NULL;
	TRY(error_wrap(file_read(path, TOKEN_FILE_MAX, &content), "%s", flag));
	struct span bytes = span_of_bytes(content);
	g_autofree char *text = g_strndup(bytes.size ? (const char *)bytes.data : "", bytes.size);
	if (strlen(text) != bytes.size)
		return error_new(ERROR_USAGE, "%s %s: it is not ASCII text (UTF-16?)", flag, path);
	return error_wrap(token_parse(text, token), "%s %s", flag, path);
}
