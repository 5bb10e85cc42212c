/* The input is variables, one on a line. Nothing is contacted. */
#include <curl/curl.h>

#include "collector/objects/s3/issuer_private.h"

/* libcurl must read a container's plain URL as one of the hosts that AWS allows. */
static void check_host(const char *url)
{
	CURLU *parsed = curl_url();
	char *host = NULL;
	if (curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
	    curl_url_get(parsed, CURLUPART_HOST, &host, 0) == CURLUE_OK)
		g_assert_true(
			g_regex_match_simple("^(localhost|127(\\.\\d+){3}|169\\.254\\.170\\.23?|"
					     "\\[([0:.]*1|fd00:0?ec2:[0:.]*(23|35))\\])$",
					     host, G_REGEX_CASELESS, 0));
	curl_free(host);
	curl_url_cleanup(parsed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	g_autofree char *text = g_strndup(size ? (const char *)data : "", size);
	g_auto(GStrv) environment = g_strsplit(text, "\n", -1);
	const S3Location location = { .region = (char[]){ "eu-west-1" } };
	g_autoptr(Issuer) sts = NULL;
	g_autoptr(Issuer) container = NULL;
	g_autoptr(Issuer) instance = NULL;
	error_free(issuer_of_web_identity(environment, &location, &sts));
	error_free(issuer_of_container(environment, &location, &container));
	error_free(issuer_of_instance(environment, &location, &instance));
	g_assert_true(!instance || instance->direct);
	if (container && !g_str_has_prefix(container->url, "https://")) {
		g_assert_true(container->direct);
		check_host(container->url);
	}
	return 0;
}
