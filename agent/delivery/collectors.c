#include "agent/delivery/collectors.h"

#include <arpa/inet.h>
#include <curl/curl.h>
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

static struct error *address_parse(const char *text, struct collector_address *address)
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
				 text, code ? curl_url_strerror(code) : "neither http nor https");
	g_autofree char *host = url_part(url, CURLUPART_HOST);
	address->loopback = is_loopback(host);
	curl_url_set(url, CURLUPART_QUERY, NULL, 0);
	curl_url_set(url, CURLUPART_FRAGMENT, NULL, 0);
	address->url = url_base(url);
	curl_url_set(url, CURLUPART_USER, NULL, 0);
	curl_url_set(url, CURLUPART_PASSWORD, NULL, 0);
	address->display = url_base(url);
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

static struct error *token_read(const char *path, char **token)
{
	g_autoptr(GBytes) content = NULL;
	TRY(error_wrap(file_read(path, TOKEN_FILE_MAX, &content), "--token-file"));
	struct span bytes = span_of_bytes(content);
	g_autofree char *text = g_strndup(bytes.size ? (const char *)bytes.data : "", bytes.size);
	if (strlen(text) != bytes.size)
		return error_new(ERROR_USAGE, "--token-file %s: it is not ASCII text (UTF-16?)",
				 path);
	return error_wrap(token_parse(text, token), "--token-file %s", path);
}

struct error *collectors_new(const struct delivery_options *options, Collectors **collectors)
{
	*collectors = NULL;
	if (!options->collectors || !options->collectors[0])
		return NULL;
	g_autoptr(Collectors) made = g_new0(Collectors, 1);
	g_mutex_init(&made->token_lock);
	made->count = g_strv_length((char **)options->collectors);
	made->addresses = g_new0(struct collector_address, made->count);
	made->ca_file = g_strdup(options->ca_file);
	made->token_file = g_strdup(options->token_file);
	if (made->ca_file && faccessat(AT_FDCWD, made->ca_file, R_OK, AT_EACCESS) != 0)
		return error_errno(errno, "--ca-file %s", made->ca_file);
	if (made->token_file)
		TRY(token_read(made->token_file, &made->token));
	for (unsigned i = 0; i < made->count; i++) {
		struct collector_address *address = &made->addresses[i];
		TRY(address_parse(options->collectors[i], address));
		if (made->token && !address->loopback && g_str_has_prefix(address->url, "http:"))
			log_warning("the token goes to %s unencrypted; https protects it",
				    address->display);
	}
	*collectors = g_steal_pointer(&made);
	return NULL;
}

void collectors_free(Collectors *collectors)
{
	if (!collectors)
		return;
	for (unsigned i = 0; i < collectors->count; i++) {
		g_free(collectors->addresses[i].url);
		g_free(collectors->addresses[i].display);
	}
	g_free(collectors->addresses);
	g_free(collectors->ca_file);
	g_free(collectors->token_file);
	g_free(collectors->token);
	g_mutex_clear(&collectors->token_lock);
	g_free(collectors);
}

char *collectors_authorization(Collectors *collectors)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&collectors->token_lock);
	return collectors->token ? g_strconcat("Authorization: Bearer ", collectors->token, NULL)
				 : NULL;
}

void collectors_reload_token(Collectors *collectors)
{
	/* A pipe can be read only once. */
	if (!collectors->token_file || !g_file_test(collectors->token_file, G_FILE_TEST_IS_REGULAR))
		return;
	char *token = NULL;
	g_autoptr(Error) unusable = token_read(collectors->token_file, &token);
	if (unusable)
		return;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&collectors->token_lock);
	g_free(collectors->token);
	collectors->token = token;
}

uint64_t collectors_quiet_until(const Collectors *collectors)
{
	uint64_t earliest = UINT64_MAX;
	for (unsigned i = 0; i < collectors->count; i++) {
		uint64_t until = collectors->addresses[i].quiet_until;
		earliest = MIN(earliest, until);
	}
	return earliest;
}
