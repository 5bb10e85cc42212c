#include "client/connection.h"

#include <curl/curl.h>

#include "client/interrupt.h"
#include "shared/answer_headers.h"
#include "shared/endpoint.h"
#include "shared/json.h"
#include "shared/log.h"
#include "shared/protocol.h"
#include "shared/units.h"

#define NO_COLLECTOR "not the answer of a perfleet collector"

enum {
	CONNECT_SECONDS = 10,
	ERROR_BODY_MAX = 64 << 10,
	WHOLE_ANSWER_MAX = 256 << 20,
};

struct connection {
	struct endpoint endpoint;
	CURL *curl;
	struct curl_slist *headers;
	struct answer_headers answer_headers;
	bool has_token;
	bool outlasts_interrupt;
	const char *role; /* that the request needs, or NULL for read */
	int64_t timeout_ns;
	char detail[CURL_ERROR_SIZE];
};

struct transfer {
	Connection *connection;
	const struct receiver *receiver;
	GString *whole; /* takes the receiver's place, unless NULL */
	GString *error_body;
	int64_t last_data_us;
	struct error *err;
};

static long status_of(const Connection *connection)
{
	long status = 0;

	curl_easy_getinfo(connection->curl, CURLINFO_RESPONSE_CODE, &status);
	return status;
}

static const char *header_of(const Connection *connection, const char *name, size_t index)
{
	return answer_headers_get(&connection->answer_headers, name, index);
}

/* A proxy's login page, or another program's, comes with a 200 too. */
static bool answer_is_good(const Connection *connection)
{
	const char *type = header_of(connection, "Content-Type", 0);
	long status = status_of(connection);

	return (status == 200 || status == 201) && type && !g_str_has_prefix(type, "text/html");
}

static struct error *append_within(GString *text, struct span piece, size_t most)
{
	if (text->len + piece.size > most)
		return error_new(ERROR_LIMIT, "the answer passes %zu MiB: select less", most >> 20);
	g_string_append_len(text, (const char *)piece.data, (gssize)piece.size);
	return NULL;
}

static size_t take_piece(const char *data, size_t unit, size_t count, void *context)
{
	struct transfer *transfer = context;
	struct span piece = { (const uint8_t *)data, unit * count };

	if (!answer_is_good(transfer->connection))
		transfer->err = append_within(transfer->error_body, piece, ERROR_BODY_MAX);
	else if (transfer->whole)
		transfer->err = append_within(transfer->whole, piece, WHOLE_ANSWER_MAX);
	else
		transfer->err = transfer->receiver->take(transfer->receiver->context, piece);
	/* Set after the output, so that a slow pager does not count towards the timeout. */
	transfer->last_data_us = g_get_monotonic_time();
	return transfer->err ? 0 : piece.size;
}

static int check_transfer(void *context, curl_off_t to_receive, curl_off_t received,
			  curl_off_t to_send, curl_off_t sent)
{
	struct transfer *transfer = context;
	const struct receiver *receiver = transfer->receiver;
	const Connection *connection = transfer->connection;

	if (transfer->err)
		return true;
	if ((interrupted() && !connection->outlasts_interrupt) ||
	    (receiver && receiver->gives_up && receiver->gives_up(receiver->context)))
		transfer->err = error_new(ERROR_FAILED, "interrupted");
	else if (connection->timeout_ns &&
		 g_get_monotonic_time() - transfer->last_data_us > connection->timeout_ns / 1000)
		transfer->err = error_new(ERROR_UNAVAILABLE,
					  "%s: no answer in time (--timeout allows more)",
					  connection->endpoint.display);
	return transfer->err != NULL;
}

static struct error *use_token(Connection *connection, const char *path)
{
	g_autofree char *token = NULL;

	TRY(token_file_read(path, &token));
	endpoint_warn_if_unencrypted(&connection->endpoint);

	g_autofree char *line = g_strconcat("Authorization: Bearer ", token, NULL);
	connection->headers = curl_slist_append(NULL, line);
	connection->has_token = true;
	return NULL;
}

struct error *connection_new(const struct flags *flags, Connection **out)
{
	g_autoptr(Connection) connection = g_new0(Connection, 1);

	TRY(endpoint_parse(flags->collector, &connection->endpoint));
	TRY(ca_file_check(flags->ca_file));
	if (flags->token_file)
		TRY(use_token(connection, flags->token_file));
	else if (connection->endpoint.loopback)
		connection->headers = curl_slist_append(NULL, "Connection: " DIRECT_CONNECTION);
	connection->headers =
		curl_slist_append(connection->headers, "Content-Type: application/json");
	connection->timeout_ns = flags->timeout_ns;

	CURL *curl = connection->curl = curl_easy_init();
	if (!curl)
		return error_new(ERROR_FAILED, "libcurl cannot start");
	endpoint_configure(&connection->endpoint, flags->ca_file, curl);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "perfleet/" PERFLEET_VERSION);
	curl_easy_setopt(curl, CURLOPT_HTTPHEADER, connection->headers);
	curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, (long)CONNECT_SECONDS);
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, connection->detail);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, answer_headers_take);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, &connection->answer_headers);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_piece);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, check_transfer);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L); /* a host may be called ".." */
	/* On one machine, compressing takes longer than it saves. */
	if (!connection->endpoint.loopback)
		curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "gzip");
	*out = g_steal_pointer(&connection);
	return NULL;
}

void connection_free(Connection *connection)
{
	curl_easy_cleanup(connection->curl);
	curl_slist_free_all(connection->headers);
	answer_headers_clear(&connection->answer_headers);
	endpoint_clear(&connection->endpoint);
	g_free(connection);
}

const char *connection_address(const Connection *connection)
{
	return connection->endpoint.display;
}

static struct error *error_from_body(const Connection *connection, const GString *body)
{
	g_autoptr(json_t) answer = json_loadb(body->str, body->len, 0, NULL);
	const char *message =
		json_string_value(json_object_get(json_object_get(answer, "error"), "message"));
	long status = status_of(connection);
	bool denied = status == 401 || status == 403;
	g_autofree char *needs_role = NULL;
	const char *advice = "";

	if (status == 400 && message)
		return error_new(ERROR_USAGE, "%s", message);
	if (denied && connection->role)
		advice = needs_role = g_strdup_printf(
			" (--token-file needs a token with the role %s)", connection->role);
	else if (denied)
		advice = connection->has_token ? " (--token-file needs a token with the role read)"
					       : " (--token-file gives a token)";
	else if (status >= 300 && status < 400)
		advice = " (redirects are not followed: give --collector the final address)";
	return error_new(denied ? ERROR_DENIED : ERROR_UNAVAILABLE, "%s: HTTP %ld: %s%s",
			 connection->endpoint.display, status, message ?: NO_COLLECTOR, advice);
}

static struct error *network_error(const Connection *connection, CURLcode code)
{
	const char *advice = "";

	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		advice = " (--ca-file names the authority to trust)";
	else if (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST)
		advice = " (--collector or PERFLEET_COLLECTOR names the collector)";
	else if (status_of(connection))
		advice = " (the answer was cut short; the collector's log may say why)";
	return error_new(ERROR_UNAVAILABLE, "%s: %s%s", connection->endpoint.display,
			 *connection->detail ? connection->detail : curl_easy_strerror(code),
			 advice);
}

static struct error *perform(Connection *connection, const char *uri,
			     const struct receiver *receiver, GString *whole)
{
	g_autofree char *url = g_strconcat(connection->endpoint.url, API_PREFIX, uri, NULL);
	g_autoptr(GString) error_body = g_string_new(NULL);
	struct transfer transfer = { connection, receiver, whole, error_body,
				     g_get_monotonic_time() };

	answer_headers_clear(&connection->answer_headers);
	curl_easy_setopt(connection->curl, CURLOPT_URL, url);
	curl_easy_setopt(connection->curl, CURLOPT_WRITEDATA, &transfer);
	curl_easy_setopt(connection->curl, CURLOPT_XFERINFODATA, &transfer);

	CURLcode code = curl_easy_perform(connection->curl);
	g_autoptr(Error) err = transfer.err;
	if ((code == CURLE_OK || error_body->len) && !answer_is_good(connection))
		return error_from_body(connection, error_body);
	if (err)
		return g_steal_pointer(&err);
	return code == CURLE_OK ? NULL : network_error(connection, code);
}

struct error *connection_get(Connection *connection, const char *uri,
			     const struct receiver *receiver)
{
	return perform(connection, uri, receiver, NULL);
}

struct error *connection_get_whole(Connection *connection, const char *uri,
				   const struct receiver *receiver, GString *body)
{
	return perform(connection, uri, receiver, body);
}

static const char *role_for(const char *method, const char *uri)
{
	if (g_str_equal(method, "GET"))
		return NULL;
	return g_str_has_prefix(uri, "bursts") ? "control" : "admin";
}

struct error *connection_ask(Connection *connection, const char *method, const char *uri,
			     const char *key, json_t **answer)
{
	g_autoptr(GString) body = g_string_new(NULL);

	connection->role = role_for(method, uri);
	curl_easy_setopt(connection->curl, CURLOPT_CUSTOMREQUEST, method);

	struct error *err = perform(connection, uri, NULL, body);
	curl_easy_setopt(connection->curl, CURLOPT_CUSTOMREQUEST, NULL);
	connection->role = NULL;
	if (err)
		return err;
	*answer = json_loadb(body->str, body->len, 0, NULL);
	return json_object_get(*answer, key) ? NULL
					     : error_new(ERROR_INVALID, "%s: " NO_COLLECTOR,
							 connection->endpoint.display);
}

struct error *connection_post(Connection *connection, const char *uri, json_t *body,
			      const char *key, json_t **answer)
{
	g_autofree char *text = json_dumps(body, JSON_COMPACT);

	curl_easy_setopt(connection->curl, CURLOPT_COPYPOSTFIELDS, text);

	struct error *err = connection_ask(connection, "POST", uri, key, answer);
	curl_easy_setopt(connection->curl, CURLOPT_HTTPGET, 1L);
	return err;
}

void connection_outlast_interrupt(Connection *connection)
{
	connection->outlasts_interrupt = true;
}

void connection_log_warnings(const Connection *connection)
{
	const char *warning = NULL;

	for (size_t i = 0; (warning = header_of(connection, "Perfleet-Warning", i)); i++)
		log_warning("%s", warning);
}

int64_t connection_answer_time(const Connection *connection)
{
	time_t stated = curl_getdate(header_of(connection, "Date", 0) ?: "", NULL);

	return stated < 0 ? time(NULL) : stated;
}
