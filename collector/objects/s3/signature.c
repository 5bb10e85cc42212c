#include "collector/objects/s3/signature_private.h"

#include <stdint.h>

#define ALGORITHM "AWS4-HMAC-SHA256"

enum {
	DATE_LENGTH = 8,
	KEY_SIZE = 32,
};

/* The key is the secret, hashed with each part of the scope in turn. */
static char *sign(const char *secret, const char *scope, const char *text)
{
	g_autofree char *first = g_strconcat("AWS4", secret, NULL);
	g_auto(GStrv) parts = g_strsplit(scope, "/", -1);
	uint8_t key[KEY_SIZE];
	for (char **part = parts; *part; part++) {
		g_autoptr(GHmac) hmac =
			part == parts
				? g_hmac_new(G_CHECKSUM_SHA256, (uint8_t *)first, strlen(first))
				: g_hmac_new(G_CHECKSUM_SHA256, key, sizeof(key));
		g_hmac_update(hmac, (uint8_t *)*part, -1);
		g_hmac_get_digest(hmac, key, &(gsize){ sizeof(key) });
	}
	return g_compute_hmac_for_string(G_CHECKSUM_SHA256, key, sizeof(key), text, -1);
}

char **s3_signature_headers(const struct s3_signed_request *request, const struct s3_keys *keys)
{
	const char *host = strstr(request->url, "://") + strlen("://");
	const char *path = strchr(host, '/');
	const char *query = strchrnul(path, '?');
	g_autoptr(GDateTime) now = g_date_time_new_from_unix_utc(request->unix_seconds);
	g_autofree char *time = g_date_time_format(now, "%Y%m%dT%H%M%SZ");

	g_autoptr(GString) headers = g_string_new(NULL);
	g_string_printf(headers, "host:%.*s\nx-amz-content-sha256:%s\nx-amz-date:%s\n",
			(int)(path - host), host, request->body_hash, time);
	if (keys->token)
		g_string_append_printf(headers, "x-amz-security-token:%s\n", keys->token);
	g_autofree char *names = g_strconcat("host;x-amz-content-sha256;x-amz-date",
					     keys->token ? ";x-amz-security-token" : "", NULL);

	g_autofree char *canonical = g_strdup_printf(
		"%s\n%.*s\n%s\n%s\n%s\n%s", request->method, (int)(query - path), path,
		*query ? query + 1 : "", headers->str, names, request->body_hash);
	g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA256, canonical, -1);
	g_autofree char *scope =
		g_strdup_printf("%.*s/%s/s3/aws4_request", DATE_LENGTH, time, request->region);
	g_autofree char *text = g_strjoin("\n", ALGORITHM, time, scope, hash, NULL);
	g_autofree char *signature = sign(keys->secret, scope, text);
	g_string_append_printf(headers,
			       "Authorization: " ALGORITHM
			       " Credential=%s/%s, SignedHeaders=%s, Signature=%s",
			       keys->id, scope, names, signature);
	return g_strsplit(headers->str, "\n", -1);
}
