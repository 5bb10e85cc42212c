/* The HTTP server with routes that stream, fail and block on demand, and libcurl as its client. */
#include "tests/unit/unit.h"

#include <curl/curl.h>
#include <errno.h>
#include <stdatomic.h>
#include <sys/stat.h>

#include "collector/http/server.h"
#include "collector/store/budget.h"
#include "shared/units.h"

enum {
	PIECE_SIZE = 100000,
	UPLOAD_SIZE = 3 << 20,
	BLOCKED_QUERIES = QUERY_THREADS_MAX + 4, /* more than there are threads for */
};

#define wait_until(condition)                                                                      \
	while (!(condition))                                                                       \
	g_usleep(G_TIME_SPAN_MILLISECOND)

static atomic_int open_streams, blocked_queries, endless_queries, released_polls;
static atomic_bool gate_is_open;

struct counter_stream {
	int64_t made, pieces, failing_piece;
};

static struct error *counter_next(void *context, GByteArray *out)
{
	struct counter_stream *stream = context;
	if (stream->made == stream->failing_piece)
		return error_new(ERROR_LIMIT, "told to fail");
	if (stream->made < stream->pieces)
		memset(put_space(out, PIECE_SIZE), (int)(stream->made++ & 0xff), PIECE_SIZE);
	return NULL;
}

static void counter_release(void *context)
{
	g_free(context);
	open_streams--;
}

static struct error *route_counter(struct service *service, Request *request)
{
	struct counter_stream *stream = g_new0(struct counter_stream, 1);
	stream->pieces = g_ascii_strtoll(request_path_part(request, 0), NULL, 10);
	stream->failing_piece = g_ascii_strtoll(request_path_part(request, 1), NULL, 10);
	open_streams++;
	request_reply_stream(request, &(struct byte_stream){ "text/plain", "counter", counter_next,
							     counter_release, stream });
	return NULL;
}

static struct error *route_size(struct service *service, Request *request)
{
	struct stat status = { 0 };
	fstat(request_body_fd(request), &status);
	request_reply_json(request, 200,
			   json_pack("[Ii]", (json_int_t)status.st_size, (int)status.st_nlink));
	return NULL;
}

static struct error *route_blocked(struct service *service, Request *request)
{
	blocked_queries++;
	wait_until(gate_is_open);
	request_reply_json(request, 200, json_array());
	return NULL;
}

static struct error *route_endless(struct service *service, Request *request)
{
	g_autoptr(Budget) budget = budget_new_in_queue(request_ticket(request));
	struct error *err = NULL;
	endless_queries++;
	while (!gate_is_open && !err)
		err = budget_check(budget);
	endless_queries--;
	if (!err)
		request_reply_json(request, 200, json_array());
	return err;
}

static struct error *route_broken(struct service *service, Request *request)
{
	return error_errno(ENOENT, "opening a file of the collector's own");
}

static struct error *route_large(struct service *service, Request *request)
{
	static char zeros[100 << 20];
	request_reply(request, 200, "text/plain", g_bytes_new_static(zeros, sizeof(zeros)));
	return NULL;
}

static struct error *route_small(struct service *service, Request *request)
{
	request_reply_json(request, 200, json_array());
	return NULL;
}

/* The path's number is the first occasion on which it answers. */
static bool answer_on_occasion(Request *request, void *context, enum poll_occasion occasion)
{
	if (!gate_is_open && occasion < g_ascii_strtoull(request_path_part(request, 0), NULL, 10))
		return false;
	request_reply_json(request, 200, json_pack("[i]", occasion));
	return true;
}

static void count_release(void *context, bool hung_up)
{
	released_polls++;
}

static struct error *route_poll(struct service *service, Request *request)
{
	int64_t hold_us = g_ascii_strtoll(request_path_part(request, 1), NULL, 10);

	request_hold(request,
		     &(struct long_poll){ answer_on_occasion, count_release, NULL, hold_us });
	return NULL;
}

static const struct route routes[] = {
	{ "GET", "/counter/*/*", route_counter, ROUTE_QUERY },
	{ "GET", "/blocked", route_blocked, ROUTE_QUERY },
	{ "GET", "/endless", route_endless, ROUTE_QUERY },
	{ "GET", "/large", route_large, ROUTE_QUERY },
	{ "GET", "/large/public", route_large, ROUTE_PUBLIC },
	{ "GET", "/small", route_small, ROUTE_QUERY },
	{ "GET", "/broken", route_broken, ROUTE_INGEST },
	{ "GET", "/poll/*/*", route_poll, ROUTE_INGEST, .long_poll = true },
	{ "PUT", "/size", route_size, ROUTE_UPLOAD, .max_body = UPLOAD_SIZE },
	{ 0 },
};

static const struct http_api api = { routes };

static struct {
	char *directory, *url;
	struct memory_pool pool;
	QueryQueue *queue;
	HttpServer *server;
} rig;

static int set_up(void **state)
{
	rig.directory = g_dir_make_tmp("perfleet-XXXXXX", NULL);
	struct server_options options = { .api = &api,
					  .scratch_directory = rig.directory,
					  .max_connections = 100,
					  .client_timeout_ns = 60 * NS_PER_SECOND };
	assert_ok(listen_address_parse("127.0.0.1:0", &options.address));
	assert_ok(server_open(&options, &rig.server));
	gate_is_open = false;
	rig.pool.size = 1 << 30;
	rig.queue = query_queue_new(&rig.pool);
	assert_ok(server_start(rig.server, NULL, rig.queue));
	rig.url = server_url(rig.server);
	return 0;
}

static int tear_down(void **state)
{
	server_free(rig.server);
	query_queue_free(rig.queue);
	g_free(rig.url);
	return unit_remove_directory(rig.directory) || open_streams;
}

typedef struct call {
	CURL *curl;
	GString *body;
	size_t max_bytes; /* it hangs up after this many bytes */
	bool discards;
	atomic_size_t received;
	CURLcode result;
	long status;
} Call;

static size_t take_body(char *data, size_t one, size_t size, void *context)
{
	Call *call = context;
	if (!call->discards)
		g_string_append_len(call->body, data, (gssize)size);
	return atomic_fetch_add(&call->received, size) + size > call->max_bytes ? 0 : size;
}

static Call *call_new(const char *path)
{
	Call *call = g_new0(Call, 1);
	call->curl = curl_easy_init();
	call->body = g_string_new("");
	call->max_bytes = SIZE_MAX;
	g_autofree char *url = g_strconcat(rig.url, path, NULL);
	curl_easy_setopt(call->curl, CURLOPT_URL, url);
	curl_easy_setopt(call->curl, CURLOPT_PROXY, "");
	curl_easy_setopt(call->curl, CURLOPT_WRITEFUNCTION, take_body);
	curl_easy_setopt(call->curl, CURLOPT_WRITEDATA, call);
	return call;
}

static void call_free(Call *call)
{
	curl_easy_cleanup(call->curl);
	g_string_free(call->body, true);
	g_free(call);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Call, call_free)

static void *call_run(void *data)
{
	Call *call = data;
	call->result = curl_easy_perform(call->curl);
	curl_easy_getinfo(call->curl, CURLINFO_RESPONSE_CODE, &call->status);
	return call;
}

static Call *get(const char *path)
{
	return call_run(call_new(path));
}

static void test_a_stream_arrives_whole_plain_or_compressed(void **state)
{
	for (int compressed = 0; compressed <= 1; compressed++) {
		g_autoptr(Call) call = call_new("/counter/50/-1");
		curl_easy_setopt(call->curl, CURLOPT_ACCEPT_ENCODING, compressed ? "gzip" : NULL);
		call_run(call);
		assert_int_equal(call->result, CURLE_OK);
		assert_int_equal(call->body->len, 50 * PIECE_SIZE);
		for (size_t i = 0; i < call->body->len; i++)
			assert_int_equal(call->body->str[i], i / PIECE_SIZE);

		curl_off_t on_the_wire = 0;
		curl_easy_getinfo(call->curl, CURLINFO_SIZE_DOWNLOAD_T, &on_the_wire);
		assert_int_equal(on_the_wire < PIECE_SIZE, compressed);
	}
	g_autoptr(Call) empty = get("/counter/0/-1");
	assert_true(empty->result == CURLE_OK && empty->status == 200 && empty->body->len == 0);
}

static void test_a_failed_stream_cannot_pass_for_a_whole_one(void **state)
{
	g_autoptr(Call) at_once = get("/counter/5/0");
	assert_int_equal(at_once->status, 422);
	assert_non_null(strstr(at_once->body->str, "told to fail"));
	g_autoptr(Call) later = get("/counter/5/3");
	assert_int_equal(later->result, CURLE_PARTIAL_FILE);
}

static void test_streams_that_nobody_reads_are_released(void **state)
{
	for (int i = 0; i < 20; i++) {
		g_autoptr(Call) call = call_new("/counter/1000000000/-1");
		call->max_bytes = (size_t)i * PIECE_SIZE;
		curl_easy_setopt(call->curl, CURLOPT_NOBODY, (long)(i % 2));
		call_run(call);
		assert_int_equal(call->result, i % 2 ? CURLE_OK : CURLE_WRITE_ERROR);
	}
	wait_until(open_streams == 0);
}

/* Sends a request, and returns the connection. */
static Call *ask(const char *path, curl_socket_t *socket)
{
	g_autofree char *head = g_strdup_printf("GET %s HTTP/1.1\r\nHost: localhost\r\n\r\n", path);
	Call *call = call_new(path);

	curl_easy_setopt(call->curl, CURLOPT_CONNECT_ONLY, 1L);
	call_run(call);
	curl_easy_getinfo(call->curl, CURLINFO_ACTIVESOCKET, socket);
	assert_int_equal(write(*socket, head, strlen(head)), strlen(head));
	return call;
}

/* Returns once the answer has begun, and reads no more of it. */
static Call *get_without_reading(const char *path)
{
	curl_socket_t socket = CURL_SOCKET_BAD;
	Call *call = ask(path, &socket);
	char start[sizeof("HTTP/1.1 200")] = "";

	wait_until(read(socket, start, sizeof(start) - 1) > 0 || *start);
	call->status = strtol(start + strlen("HTTP/1.1"), NULL, 10);
	return call;
}

static long status_of(Call *call)
{
	long status = call->status;
	call_free(call);
	return status;
}

static void test_answers_that_nobody_reads_are_bounded(void **state)
{
	g_autoptr(Call) anonymous = get_without_reading("/large/public");
	g_autoptr(Call) first = get_without_reading("/large");
	g_autoptr(Call) second = get_without_reading("/large");
	Call *third = get_without_reading("/large");
	assert_true(anonymous->status == 200 && first->status == 200 && third->status == 200);

	assert_int_equal(status_of(get_without_reading("/large/public")), 429);
	assert_int_equal(status_of(get_without_reading("/large")), 429);
	g_autoptr(Call) stream = get("/counter/1/-1");
	assert_non_null(strstr(stream->body->str, "limit of 256 MiB"));
	assert_int_equal(open_streams, 0);
	assert_int_equal(status_of(get("/small")), 200);

	call_free(third);
	wait_until(status_of(get("/counter/1/-1")) == 200);
}

static void test_stopping_cuts_a_stream(void **state)
{
	g_autoptr(Call) call = call_new("/counter/1000000000/-1");
	call->discards = true;
	GThread *client = g_thread_new("client", call_run, call);
	wait_until(call->received > 0);
	g_clear_pointer(&rig.server, server_free);
	g_thread_join(client);
	assert_int_not_equal(call->result, CURLE_OK);
}

static void test_an_upload_lies_in_an_unlinked_file(void **state)
{
	g_autofree char *content = g_malloc0(UPLOAD_SIZE + 1);
	for (long excess = 0; excess <= 1; excess++) {
		g_autoptr(Call) call = call_new("/size");
		curl_easy_setopt(call->curl, CURLOPT_CUSTOMREQUEST, "PUT");
		curl_easy_setopt(call->curl, CURLOPT_POSTFIELDSIZE, UPLOAD_SIZE + excess);
		curl_easy_setopt(call->curl, CURLOPT_POSTFIELDS, content);
		call_run(call);
		if (excess)
			assert_int_equal(call->status, 413);
		else
			assert_string_equal(call->body->str, "[3145728,0]\n");
	}
}

static void test_ingest_does_not_wait_for_queries(void **state)
{
	GThread *clients[BLOCKED_QUERIES];
	for (int i = 0; i < BLOCKED_QUERIES; i++)
		clients[i] = g_thread_new("client", call_run, call_new("/blocked"));
	wait_until(blocked_queries >= QUERY_THREADS_MAX);
	g_autoptr(Call) ingest = get("/broken");
	gate_is_open = true;
	for (int i = 0; i < BLOCKED_QUERIES; i++) {
		g_autoptr(Call) query = g_thread_join(clients[i]);
		assert_int_equal(query->status, 200);
	}
	/* A 404 would tell an agent to give its chunk up. */
	assert_int_equal(ingest->status, 500);
}

static void test_work_stops_when_its_client_goes(void **state)
{
	curl_socket_t socket = CURL_SOCKET_BAD;
	Call *call = ask("/endless", &socket);
	wait_until(endless_queries == 1);
	call_free(call);
	wait_until(endless_queries == 0);
	assert_int_equal(query_queue_stats(rig.queue).cancellations, 1);
}

static void test_a_cheap_query_passes_endless_ones(void **state)
{
	GThread *clients[BLOCKED_QUERIES];
	for (int i = 0; i < BLOCKED_QUERIES; i++)
		clients[i] = g_thread_new("client", call_run, call_new("/endless"));
	wait_until(query_queue_stats(rig.queue).restarts > 0);
	assert_int_equal(status_of(get("/small")), 200);
	gate_is_open = true;
	for (int i = 0; i < BLOCKED_QUERIES; i++)
		assert_int_equal(status_of(g_thread_join(clients[i])), 200);
}

static void test_a_poll_waits_for_a_check_or_its_time_out(void **state)
{
	LongPolls *polls = server_long_polls(rig.server);
	GThread *patient = g_thread_new(NULL, call_run, call_new("/poll/1/3600000000"));
	g_autoptr(Call) timed_out = get("/poll/1/1000");
	g_autoptr(Call) overdue = get("/poll/2/-1900000");

	assert_string_not_equal(timed_out->body->str, "[0]\n");
	assert_int_equal(timed_out->status, 200);
	assert_string_equal(overdue->body->str, "[2]\n");
	wait_until(long_polls_count(polls) == 1);
	gate_is_open = true;
	long_polls_check(polls);

	g_autoptr(Call) checked = g_thread_join(patient);
	assert_string_equal(checked->body->str, "[0]\n");
	assert_int_equal(released_polls, 3);
}

#define SERVER_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		SERVER_TEST(test_a_stream_arrives_whole_plain_or_compressed),
		SERVER_TEST(test_a_failed_stream_cannot_pass_for_a_whole_one),
		SERVER_TEST(test_streams_that_nobody_reads_are_released),
		SERVER_TEST(test_answers_that_nobody_reads_are_bounded),
		SERVER_TEST(test_stopping_cuts_a_stream),
		SERVER_TEST(test_an_upload_lies_in_an_unlinked_file),
		SERVER_TEST(test_ingest_does_not_wait_for_queries),
		SERVER_TEST(test_work_stops_when_its_client_goes),
		SERVER_TEST(test_a_cheap_query_passes_endless_ones),
		SERVER_TEST(test_a_poll_waits_for_a_check_or_its_time_out),
	};
	curl_global_init(CURL_GLOBAL_DEFAULT);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
