#include "agent/delivery/client.h"

#include <curl/curl.h>
#include <stdatomic.h>
#include <sys/socket.h>

#include "agent/host/host_clock.h"
#include "shared/answer_headers.h"
#include "shared/printable.h"
#include "shared/protocol.h"
#include "shared/units.h"

enum {
	REPLY_MAX_SIZE = 64 << 10,
	MESSAGE_MAX_SIZE = 500,
	RETRY_AFTER_MAX_SECONDS = 600,
	SILENCE_SECONDS = 5,
	PROGRESS_INTERVAL_MS = 1000,
	HELD_PROGRESS_INTERVAL_MS = 10000,
	SILENCE_DOUBLINGS_MAX = 3,
	SLOWEST_BYTES_PER_SECOND = 512
				   << 10, /* to empty the socket's buffer, and to store a body */
};

struct client {
	Collectors *collectors;
	unsigned current;
	bool apart;
	CURL *curl;
	CURLM *multi;      /* holds the connection */
	GMutex multi_lock; /* keeps it while another thread wakes it */
	unsigned silences; /* uploads in a row that timed out */
	atomic_int pace;
	_Atomic uint64_t bytes_sent;
};

/* One request in progress. */
struct transfer {
	Client *client;
	const struct payload *body;
	uint64_t body_offset, hold_ns;
	size_t answer_max;
	struct answer_headers headers;
	GByteArray *answer;
	struct clock_exchange *exchange;
	curl_off_t moved;
	uint64_t moved_at;
	bool fell_silent;
	char detail[CURL_ERROR_SIZE];
};

Client *client_new(Collectors *collectors)
{
	Client *client = g_new0(Client, 1);
	client->collectors = collectors;
	g_mutex_init(&client->multi_lock);
	return client;
}

Client *client_new_apart(Collectors *collectors)
{
	Client *client = client_new(collectors);
	client->apart = true;
	return client;
}

Client *client_new_beside(const Client *other)
{
	Client *client = client_new(other->collectors);
	client->current = other->current;
	return client;
}

void client_hang_up(Client *client)
{
	g_clear_pointer(&client->curl, curl_easy_cleanup);
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&client->multi_lock);
	g_clear_pointer(&client->multi, curl_multi_cleanup);
}

void client_free(Client *client)
{
	if (!client)
		return;
	client_hang_up(client);
	g_mutex_clear(&client->multi_lock);
	g_free(client);
}

void client_set_pace(Client *client, enum client_pace pace)
{
	client->pace = pace;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&client->multi_lock);
	if (client->multi)
		curl_multi_wakeup(client->multi);
}

uint64_t client_bytes_sent(const Client *client)
{
	return client->bytes_sent;
}

static size_t read_body(char *out, size_t unit, size_t count, void *context)
{
	struct transfer *transfer = context;
	size_t size = MIN(unit * count, transfer->body->size - transfer->body_offset);
	g_autoptr(Error) err = payload_read(transfer->body, transfer->body_offset, out, size);
	transfer->body_offset += size;
	transfer->client->bytes_sent += size;
	return err ? CURL_READFUNC_ABORT : size;
}

/* libcurl starts again by itself when a kept connection turns out to be closed. */
static int rewind_body(void *context, curl_off_t offset, int origin)
{
	struct transfer *transfer = context;
	transfer->body_offset = MIN((uint64_t)offset, transfer->body->size);
	return CURL_SEEKFUNC_OK;
}

static size_t keep_answer(const char *data, size_t unit, size_t count, void *context)
{
	struct transfer *transfer = context;
	put_bytes(transfer->answer, data, MIN(unit * count, transfer->answer_max));
	return transfer->answer->len < transfer->answer_max ? unit * count : 0;
}

static size_t on_answer(const char *line, size_t unit, size_t count, void *context)
{
	struct transfer *transfer = context;
	if (header_line_is_status(line, unit * count))
		transfer->exchange->answered = host_clock_boot();
	return answer_headers_take(line, unit, count, &transfer->headers);
}

/*
 * Handshakes are no part of an exchange. libcurl counts them from a little after our own start, so
 * the sum is never later than the request. Its "pretransfer" time is taken after sending.
 */
static uint64_t handshakes_ns(CURL *curl)
{
	curl_off_t tcp_us = 0, tls_us = 0;
	curl_easy_getinfo(curl, CURLINFO_CONNECT_TIME_T, &tcp_us);
	curl_easy_getinfo(curl, CURLINFO_APPCONNECT_TIME_T, &tls_us);
	return (uint64_t)MAX(tcp_us, tls_us) * 1000;
}

/* A collector that is merely slow gets more time with each try. */
static uint64_t silence_limit(const struct transfer *transfer)
{
	const Client *client = transfer->client;
	unsigned doublings = transfer->body ? MIN(client->silences, SILENCE_DOUBLINGS_MAX) : 0;
	uint64_t seconds = SILENCE_SECONDS
			   << (client->pace == CLIENT_PATIENT ? doublings + 1 : MIN(doublings, 1));
	return (seconds + transfer->body_offset / SLOWEST_BYTES_PER_SECOND) * NS_PER_SECOND +
	       transfer->hold_ns;
}

static int watch_progress(void *context, curl_off_t to_receive, curl_off_t received,
			  curl_off_t to_send, curl_off_t sent)
{
	struct transfer *transfer = context;
	uint64_t now = host_clock_now();
	/* Received bytes do not count as progress, since a collector's answer is short. */
	if (sent != transfer->moved) {
		transfer->moved = sent;
		transfer->moved_at = now;
	}
	transfer->fell_silent = now - transfer->moved_at > silence_limit(transfer);
	return transfer->fell_silent || transfer->client->pace == CLIENT_STOPPED;
}

/* A command that the agent starts must not inherit the connection. */
static curl_socket_t open_socket(void *context, curlsocktype purpose, struct curl_sockaddr *address)
{
	return socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
}

static void set_connection(CURL *curl, const Collectors *collectors,
			   const struct collector_address *address)
{
	curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
	curl_easy_setopt(curl, CURLOPT_USERAGENT, "perfleet-agent/" PERFLEET_VERSION);
	curl_easy_setopt(curl, CURLOPT_OPENSOCKETFUNCTION, open_socket);
	endpoint_configure(&address->endpoint, collectors->ca_file, curl);
}

static void set_transfer(CURL *curl, struct transfer *transfer)
{
	curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, transfer->detail);
	curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, keep_answer);
	curl_easy_setopt(curl, CURLOPT_WRITEDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_answer);
	curl_easy_setopt(curl, CURLOPT_HEADERDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
	curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, watch_progress);
	curl_easy_setopt(curl, CURLOPT_XFERINFODATA, transfer);
	if (!transfer->body)
		return;
	curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
	curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, (curl_off_t)transfer->body->size);
	curl_easy_setopt(curl, CURLOPT_READFUNCTION, read_body);
	curl_easy_setopt(curl, CURLOPT_READDATA, transfer);
	curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, rewind_body);
	curl_easy_setopt(curl, CURLOPT_SEEKDATA, transfer);
}

static struct curl_slist *make_headers(Collectors *collectors, const struct call *call)
{
	/* "Expect:" saves the round trip that libcurl would put before a large body. */
	struct curl_slist *headers = curl_slist_append(NULL, "Expect:");
	if (call->body)
		headers = curl_slist_append(
			headers, call->body_is_json ? "Content-Type: application/json"
						    : "Content-Type: application/octet-stream");
	else if (g_str_equal(call->method, "GET"))
		headers = curl_slist_append(headers, "Cache-Control: no-cache");
	else
		headers = curl_slist_append(headers, "Content-Length: 0");
	g_autofree char *authorization = collectors_authorization(collectors);
	if (authorization)
		headers = curl_slist_append(headers, authorization);
	if (call->clock_statement) {
		g_autofree char *line =
			g_strconcat(CLOCK_REQUEST_HEADER ": ", call->clock_statement, NULL);
		headers = curl_slist_append(headers, line);
	}
	return headers;
}

static struct collector_address *current_address(const Client *client)
{
	return &client->collectors->addresses[client->current];
}

static void fail_over(Client *client)
{
	client->current = (client->current + 1) % client->collectors->count;
}

static struct error *skip_quiet_collectors(Client *client)
{
	uint64_t now = host_clock_now();
	for (unsigned i = 0; i < client->collectors->count; i++, fail_over(client)) {
		if (client->apart || current_address(client)->quiet_until <= now)
			return NULL;
	}
	return error_new(ERROR_UNAVAILABLE, "%s is busy, and asked for a pause",
			 current_address(client)->endpoint.display);
}

static void read_reply(Client *client, const struct transfer *transfer, struct reply *reply)
{
	curl_easy_getinfo(client->curl, CURLINFO_RESPONSE_CODE, &reply->status);
	reply->body = g_bytes_new(transfer->answer->data, transfer->answer->len);
	reply->json =
		json_loadb((const char *)transfer->answer->data, transfer->answer->len, 0, NULL);

	const char *times =
		answer_headers_get(&transfer->headers, CLOCK_REPLY_HEADER, 0)
			?: json_string_value(json_object_get(reply->json, CLOCK_REPLY_KEY));
	reply->timed = times && clock_reply_parse(times, &reply->exchange);

	curl_off_t pause = 0;
	curl_easy_getinfo(client->curl, CURLINFO_RETRY_AFTER, &pause);
	if (pause > 0 && reply->status >= 400)
		reply->pause_ns = MIN(pause, RETRY_AFTER_MAX_SECONDS) * NS_PER_SECOND;
	if (reply->pause_ns && !client->apart) {
		current_address(client)->catching_up = reply->status == 429;
		current_address(client)->quiet_until = host_clock_now() + reply->pause_ns;
	}
}

static struct error *transfer_error(Client *client, const struct transfer *transfer, CURLcode code)
{
	const char *why = transfer->detail[0] ? transfer->detail : curl_easy_strerror(code);
	const char *advice = "";
	if (transfer->fell_silent)
		why = "no answer in time";
	if (code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE)
		advice = " (--ca-file names the authority to trust)";
	struct error *err = error_new(ERROR_UNAVAILABLE, "%s: %s%s",
				      current_address(client)->endpoint.display, why, advice);
	fail_over(client);
	return err;
}

static struct error *make_handles(Client *client)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&client->multi_lock);
	client->curl = client->curl ?: curl_easy_init();
	client->multi = client->multi ?: curl_multi_init();
	if (!client->curl || !client->multi)
		return error_new(ERROR_FAILED, "libcurl cannot start");
	curl_multi_setopt(client->multi, CURLMOPT_MAXCONNECTS, 1L);
	return NULL;
}

/* As curl_easy_perform(), but client_set_pace() can end it at once. */
static CURLcode perform(Client *client, int interval_ms)
{
	CURLMcode failure = curl_multi_add_handle(client->multi, client->curl);
	for (int running = 1; !failure && running && client->pace != CLIENT_STOPPED;) {
		failure = curl_multi_perform(client->multi, &running);
		if (!failure && running && client->pace != CLIENT_STOPPED)
			failure = curl_multi_poll(client->multi, NULL, 0, interval_ms, NULL);
	}
	int left;
	const CURLMsg *done = curl_multi_info_read(client->multi, &left);
	CURLcode code = done      ? done->data.result
			: failure ? CURLE_FAILED_INIT
				  : CURLE_ABORTED_BY_CALLBACK;
	curl_multi_remove_handle(client->multi, client->curl);
	return code;
}

struct error *client_call(Client *client, const struct call *call, struct reply *reply)
{
	TRY(skip_quiet_collectors(client));
	TRY(make_handles(client));
	g_autoptr(GByteArray) answer = g_byte_array_new();
	struct transfer transfer = {
		.client = client,
		.body = call->body,
		.hold_ns = call->hold_ns,
		.answer_max = call->answer_max ?: REPLY_MAX_SIZE,
		.answer = answer,
		.exchange = &reply->exchange,
		.moved_at = host_clock_now(),
	};
	g_autofree char *url =
		g_strconcat(current_address(client)->endpoint.url, API_PREFIX, call->path, NULL);
	struct curl_slist *headers = make_headers(client->collectors, call);
	set_connection(client->curl, client->collectors, current_address(client));
	set_transfer(client->curl, &transfer);
	curl_easy_setopt(client->curl, CURLOPT_URL, url);
	curl_easy_setopt(client->curl, CURLOPT_CUSTOMREQUEST, call->method);
	curl_easy_setopt(client->curl, CURLOPT_HTTPHEADER, headers);

	reply->exchange.sent = host_clock_boot();
	CURLcode code =
		perform(client, call->hold_ns ? HELD_PROGRESS_INTERVAL_MS : PROGRESS_INTERVAL_MS);
	reply->exchange.sent += handshakes_ns(client->curl);
	bool answered = code == CURLE_OK || answer->len >= transfer.answer_max;
	if (answered)
		read_reply(client, &transfer, reply);
	if (call->body)
		client->silences = transfer.fell_silent ? client->silences + 1 : 0;
	curl_easy_reset(client->curl);
	curl_slist_free_all(headers);
	answer_headers_clear(&transfer.headers);
	return answered ? NULL : transfer_error(client, &transfer, code);
}

void reply_clear(struct reply *reply)
{
	json_decref(reply->json);
	g_clear_pointer(&reply->body, g_bytes_unref);
	*reply = (struct reply){ 0 };
}

static const char *error_field(const struct reply *reply, const char *key)
{
	return json_string_value(json_object_get(json_object_get(reply->json, "error"), key));
}

const char *reply_error_code(const struct reply *reply)
{
	return error_field(reply, "message") ? error_field(reply, "code") : NULL;
}

bool reply_is_refusal(const struct reply *reply)
{
	return reply_error_code(reply) &&
	       (reply->status == 400 || reply->status == 409 || reply->status == 413);
}

bool reply_blames_content(const struct reply *reply)
{
	return reply->status == 400 || reply->status == 403 || reply->status == 409 ||
	       reply->status == 413 || reply->status == 500;
}

/* What a server says goes to a terminal or a log: one line, and not too long. */
static char *printable(const char *text)
{
	return printable_text(text, (gssize)strnlen(text, MESSAGE_MAX_SIZE), ' ');
}

struct error *client_reject(Client *client, const struct reply *reply)
{
	g_autofree char *why =
		printable(reply_error_code(reply) ? error_field(reply, "message")
						  : "not the answer of a perfleet collector");
	bool denied = reply->status == 401 || reply->status == 403;
	const char *advice = "";
	if (denied) {
		advice = client->collectors->token_file ? " (check the token in --token-file)"
							: " (--token-file gives the agent a token)";
		collectors_reload_token(client->collectors);
	} else if (reply->status >= 300 && reply->status < 400) {
		advice = " (redirects are not followed: give --collector the final address)";
	}
	struct error *err =
		error_new(denied ? ERROR_DENIED : ERROR_UNAVAILABLE, "%s: HTTP %ld: %s%s",
			  current_address(client)->endpoint.display, reply->status, why, advice);
	if (!reply_is_refusal(reply))
		fail_over(client);
	return err;
}
