#include "collector/objects/s3/http_private.h"

void s3_http_configure(CURL *curl, const char *url, const char *ca_path)
{
	curl_easy_setopt(curl, CURLOPT_URL, url);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "perfleet-collector/" PERFLEET_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1);
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_TCP_KEEPALIVE, 1L);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	if (ca_path) {
		curl_easy_setopt(curl, CURLOPT_CAINFO, ca_path);
		curl_easy_setopt(curl, CURLOPT_CAPATH, NULL);
	}
}

struct error *s3_http_error(CURLcode code, const char *reason)
{
	return error_new(ERROR_UNAVAILABLE, "%s%s", *reason ? reason : curl_easy_strerror(code),
			 code == CURLE_PEER_FAILED_VERIFICATION
				 ? "; AWS_CA_BUNDLE names the certificates to trust"
				 : "");
}

bool s3_http_is_transient(long status)
{
	return (status >= HTTP_SERVER_ERRORS && status != HTTP_NOT_IMPLEMENTED) ||
	       status == HTTP_TIMEOUT || status == HTTP_TOO_MANY;
}

const char *s3_http_header(CURL *curl, const char *name)
{
	struct curl_header *header = NULL;
	return curl_easy_header(curl, name, 0, CURLH_HEADER, -1, &header) == CURLHE_OK
		       ? header->value
		       : NULL;
}

bool s3_http_read_clock(CURL *curl, int64_t *offset_us)
{
	int64_t seconds = curl_getdate(s3_http_header(curl, "Date") ?: "", NULL);
	if (seconds < 0 || seconds > UINT32_MAX)
		return false;
	/* A Date is rounded down. */
	*offset_us = (seconds + 1) * G_USEC_PER_SEC - g_get_real_time();
	return true;
}
