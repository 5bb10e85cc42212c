/* From the events of a watch to the pods that chunks list. */
#include <netinet/in.h>
#include <sys/socket.h>

#include "agent/kubernetes/pod_watch.h"
#include "agent/kubernetes/watch_events.h"
#include "shared/files.h"
#include "shared/units.h"
#include "unit.h"

#define CREATED "2027-01-15T08:00:00Z"
#define CREATED_NS (1800000000 * NS_PER_SECOND)
#define STATIC_UID "0f1e2d3c4b5a69788796a5b4c3d2e1f0"

struct rig {
	PodTable *table;
	WatchEvents *events;
	struct pod_arrival arrival;
	json_t *listed;
};

static int make_rig(void **state)
{
	struct rig *rig = *state = g_new0(struct rig, 1);
	rig->table = pod_table_new();
	rig->events = watch_events_new(rig->table);
	rig->arrival =
		(struct pod_arrival){ 1000 * NS_PER_SECOND, CREATED_NS, 1000 * NS_PER_SECOND };
	return strcmp(watch_events_begin(rig->events), "0");
}

static int free_rig(void **state)
{
	struct rig *rig = *state;
	json_decref(rig->listed);
	watch_events_free(rig->events);
	pod_table_free(rig->table);
	g_free(rig);
	return 0;
}

static void pass_time(struct rig *rig, int64_t ns)
{
	rig->arrival.earliest = rig->arrival.now += ns;
	rig->arrival.wall_ns += ns;
}

/* JSON with ' for ". */
static json_t *parse(const char *text)
{
	g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
	json_t *parsed = json_loads(quoted, JSON_ALLOW_NUL, NULL);
	assert_non_null(parsed);
	return parsed;
}

static struct error *read_text(struct rig *rig, const char *text)
{
	return watch_events_read(rig->events, (struct span){ (const uint8_t *)text, strlen(text) },
				 &rig->arrival);
}

/* The pod's name and uid follow from number. changes, which it takes, are merged into the pod. */
static void send_object(struct rig *rig, const char *type, unsigned number, json_t *changes)
{
	g_autofree char *uid = g_strdup_printf("00000000-0000-4000-8000-%012u", number);
	g_autofree char *name = g_strdup_printf("pod-%u", number);
	json_t *pod = json_pack("{s{ss ss ss ss ss} s{ss}}", "metadata", "uid", uid, "name", name,
				"namespace", "shop", "resourceVersion", "7", "creationTimestamp",
				CREATED, "spec", "nodeName", "node-1");
	json_object_update_recursive(pod, changes);
	json_decref(changes);
	g_autoptr(json_t) event = json_pack("{ss so}", "type", type, "object", pod);
	g_autofree char *line = json_dumps(event, JSON_COMPACT);
	assert_ok(read_text(rig, line));
	assert_ok(read_text(rig, "\n"));
}

static void send_pod(struct rig *rig, const char *type, unsigned number, const char *changes)
{
	send_object(rig, type, number, parse(changes));
}

static size_t cut(struct rig *rig, bool new_stream)
{
	json_decref(rig->listed);
	rig->listed = pod_table_take(rig->table, rig->arrival.now, new_stream);
	assert_ok(pods_check(rig->listed));
	return json_array_size(rig->listed);
}

static const char *track_of(const struct rig *rig, size_t index)
{
	return json_string_value(json_object_get(pods_at(rig->listed, index).labels, "track"));
}

#define OWNER(kind, name)                                                                          \
	"'ownerReferences': [{'kind': '" kind "', 'name': '" name "', 'controller': true}]"
#define CLAIM(hash) "'metadata': {'annotations': {'kubernetes.io/config.mirror': '" hash "'}}"
#define MIRROR(hash) "{" CLAIM(hash) ", 'status': {'containerStatuses': [{'name': 'app'}]}}"
#define TRACK(value) "{'metadata': {'labels': {'track': '" value "'}}}"

static void test_workloads(void **state)
{
	static const char *const cases[][2] = {
		{ "cart",
		  OWNER("ReplicaSet", "cart-5d8f") ", 'labels': {'pod-template-hash': '5d8f'}" },
		{ "pay", OWNER("ReplicaSet",
			       "pay-6c") ", 'labels': {'rollouts-pod-template-hash': '6c'}" },
		{ "plain-5d8f", OWNER("ReplicaSet", "plain-5d8f") },
		{ "web-x5d8f",
		  OWNER("ReplicaSet", "web-x5d8f") ", 'labels': {'pod-template-hash': '5d8f'}" },
		{ "nightly", OWNER("Job", "nightly-30000000") },
		{ "backup-20270115", OWNER("Job", "backup-20270115") },
		{ "step-2", OWNER("Job", "step-2") },
		{ "db", OWNER("StatefulSet", "db") },
		{ "logs-30000000", OWNER("DaemonSet", "logs-30000000") },
		{ "etcd", OWNER("Node", "node-1") ", 'name': 'etcd-node-1'" },
		{ "runner", "'generateName': 'runner-', 'ownerReferences': [{'name': 'a-map'}]" },
		{ "bare", "'name': 'bare'" },
		{ "odd", OWNER("Custom", "two\\nlines") ", 'name': 'odd'" },
	};
	struct rig *rig = *state;
	for (unsigned i = 0; i < G_N_ELEMENTS(cases); i++) {
		g_autofree char *changes = g_strdup_printf("{'metadata': {%s}}", cases[i][1]);
		send_pod(rig, "ADDED", i, changes);
		assert_int_equal(cut(rig, false), 1);
		assert_string_equal(pods_at(rig->listed, 0).workload, cases[i][0]);
	}

	/* Taken out of its ReplicaSet. */
	send_pod(rig, "MODIFIED", 0, "{}");
	assert_int_equal(cut(rig, false), 1);
	assert_string_equal(pods_at(rig->listed, 0).workload, "cart");
}

static void test_no_pod_takes_the_uid_of_another(void **state)
{
	struct rig *rig = *state;
	send_pod(rig, "ADDED", 5, "{" CLAIM(STATIC_UID) "}");
	send_pod(rig, "ADDED", 1, "{" CLAIM(STATIC_UID) "}");
	assert_int_equal(cut(rig, false), 0);
	send_pod(rig, "MODIFIED", 1, MIRROR(STATIC_UID));
	send_pod(rig, "ADDED", 2, MIRROR(STATIC_UID));
	send_pod(rig, "DELETED", 2, MIRROR(STATIC_UID));
	assert_int_equal(cut(rig, false), 1);
	assert_string_equal(pods_at(rig->listed, 0).uid, STATIC_UID);
	assert_string_equal(pods_at(rig->listed, 0).name, "pod-1");
	assert_int_equal(pod_table_counts(rig->table).pods, 1);

	send_pod(rig, "ADDED", 3, MIRROR("00000000-0000-4000-8000-000000000004"));
	assert_int_equal(cut(rig, false), 1);
	assert_string_equal(pods_at(rig->listed, 0).uid, "00000000-0000-4000-8000-000000000003");
}

static void test_when_pods_are_listed(void **state)
{
	struct rig *rig = *state;
	uint64_t first_seen = rig->arrival.now;
	send_pod(rig, "ADDED", 1, "{}");
	send_pod(rig, "ADDED", 2, "{'status': {'phase': 'Succeeded'}}");
	assert_int_equal(cut(rig, true), 2);

	pass_time(rig, PODS_REPEAT_NS - 1);
	send_pod(rig, "MODIFIED", 1, "{'metadata': {'annotations': {'note': 'a\\u0000b'}}}");
	assert_int_equal(cut(rig, false), 0);
	pass_time(rig, 1);
	assert_int_equal(cut(rig, false), 1);
	assert_int_equal(cut(rig, true), 1);
	assert_int_equal(pods_at(rig->listed, 0).since_ns, first_seen);

	send_pod(rig, "DELETED", 2, "{'status': {'phase': 'Succeeded'}}");
	assert_int_equal(cut(rig, false), 0);
	send_pod(rig, "DELETED", 1, "{}");
	assert_int_equal(cut(rig, false), 1);
	assert_int_equal(cut(rig, true), 0);
	assert_int_equal(pod_table_counts(rig->table).omitted, 0);
}

static void test_what_passes_within_one_chunk_is_listed(void **state)
{
	struct rig *rig = *state;
	for (int i = 0; i < 3; i++) {
		g_autofree char *status = g_strdup_printf(
			"{'status': {'containerStatuses': [{'name': 'app', 'containerID': "
			"'docker://%064d'}]}}",
			i);
		send_pod(rig, "MODIFIED", 1, status);
	}
	send_pod(rig, "DELETED", 1, "{}");
	g_autoptr(json_t) containers = json_object();
	for (size_t i = cut(rig, false); i-- > 0;)
		json_object_update(containers, pods_at(rig->listed, i).containers);
	assert_int_equal(json_object_size(containers), 3);

	uint64_t start = rig->arrival.now;
	for (int i = 0; i < 100; i++, pass_time(rig, 5))
		send_pod(rig, "MODIFIED", 2, i % 2 ? TRACK("b") : TRACK("a"));
	assert_int_equal(cut(rig, false), POD_TABLE_HISTORY_MAX + 1);
	for (size_t i = 0; i < POD_TABLE_HISTORY_MAX; i++) {
		assert_string_equal(track_of(rig, i), i % 2 ? "b" : "a");
		assert_int_equal(pods_at(rig->listed, i).since_ns, start + 5 * i);
	}
	assert_int_equal(pods_at(rig->listed, POD_TABLE_HISTORY_MAX).since_ns, start + 5L * 99);
	assert_int_equal(pod_table_counts(rig->table).omitted, 99 - POD_TABLE_HISTORY_MAX);
}

#define WRITTEN(value, time)                                                                       \
	"{'metadata': {'labels': {'track': '" value "'}, 'managedFields': [{'time': '" time        \
	"', 'fieldsV1': {'f:metadata': {'f:labels': {'f:track': {}}}}}]}}"

/* Sends a change 100 s later, of which the watch was away for some. Returns the labels' age. */
static uint64_t age_of_change(struct rig *rig, int64_t away_seconds, const char *changes)
{
	pass_time(rig, 100 * NS_PER_SECOND);
	rig->arrival.earliest -= away_seconds * NS_PER_SECOND;
	send_pod(rig, "MODIFIED", 1, changes);
	assert_int_equal(cut(rig, false), 1);
	return (rig->arrival.now - pods_at(rig->listed, 0).since_ns) / NS_PER_MS;
}

static void test_a_late_change_of_labels_is_dated_back(void **state)
{
	struct rig *rig = *state;
	send_pod(rig, "ADDED", 1, TRACK("a"));
	cut(rig, false);
	assert_int_equal(age_of_change(rig, 90, WRITTEN("b", "2027-01-15T08:01:00Z")), 39500);
	/* The server's clock is behind, ahead, and behind while the watch is up. */
	assert_int_equal(age_of_change(rig, 10, WRITTEN("c", "2027-01-15T07:00:00Z")), 10000);
	assert_int_equal(age_of_change(rig, 90, WRITTEN("d", "2027-01-15T09:00:00Z")), 0);
	assert_int_equal(age_of_change(rig, 0, WRITTEN("e", "2027-01-15T08:01:00Z")), 0);
	assert_int_equal(age_of_change(rig, 90, "{}"), 0);
}

#define BOOKMARK "{\"type\":\"BOOKMARK\",\"object\":{\"metadata\":{\"resourceVersion\":\"42\"}}}\n"
#define GONE "{\"type\":\"ERROR\",\"object\":{\"code\":410,\"message\":\"too old\"}}\n"

static void test_resuming(void **state)
{
	struct rig *rig = *state;
	for (unsigned i = 0; i < 3; i++)
		send_pod(rig, "ADDED", i, "{}");
	assert_ok(read_text(rig, "{\"type\":\"BOOK"));
	assert_string_equal(watch_events_begin(rig->events), "0");
	for (unsigned i = 0; i < 3; i++)
		send_pod(rig, "ADDED", i, "{}");
	assert_ok(read_text(rig, BOOKMARK));
	assert_string_equal(watch_events_begin(rig->events), "42");
	send_pod(rig, "ADDED", 3, "{}");
	watch_events_time_out(rig->events);
	assert_string_equal(watch_events_begin(rig->events), "7");

	/* Two pods go while the watch is away. */
	assert_fails(read_text(rig, GONE), ERROR_CONFLICT, "HTTP 410: too old");
	assert_string_equal(watch_events_begin(rig->events), "0");
	send_pod(rig, "ADDED", 0, "{}");
	send_pod(rig, "ADDED", 1, "{}");
	assert_int_equal(pod_table_counts(rig->table).pods, 4);
	assert_ok(read_text(rig, BOOKMARK));
	assert_int_equal(pod_table_counts(rig->table).pods, 2);

	/* A server without bookmarks. */
	assert_string_equal(watch_events_begin(rig->events), "42");
	watch_events_time_out(rig->events);
	assert_string_equal(watch_events_begin(rig->events), "0");
	send_pod(rig, "ADDED", 0, "{}");
	watch_events_time_out(rig->events);
	assert_int_equal(pod_table_counts(rig->table).pods, 1);
}

static void test_an_old_etcd_gives_the_present_state_without_bookmarks(void **state)
{
	struct rig *rig = *state;
	g_autoptr(json_t) status = parse("{'message': 'feature RequestWatchProgress is disabled'}");
	assert_true(watch_events_want_bookmarks(rig->events));
	assert_fails(watch_events_refuse(rig->events, 500, status), ERROR_CONFLICT, "HTTP 500");
	assert_false(watch_events_want_bookmarks(rig->events));
	assert_fails(watch_events_refuse(rig->events, 500, status), ERROR_UNAVAILABLE, "HTTP 500");
	send_pod(rig, "MODIFIED", 1, "{}");
	assert_true(watch_events_want_bookmarks(rig->events));
}

static void test_a_bad_event_costs_only_itself(void **state)
{
	struct rig *rig = *state;
	g_autofree char *piece = g_strnfill(1 << 20, '{');
	for (int i = 0; i <= WATCH_EVENT_MAX_SIZE >> 20; i++)
		assert_ok(read_text(rig, piece));
	assert_ok(read_text(rig, "\n{\"type\": ADDED}\n\n"));
	send_pod(rig, "ADDED", 1, "{'metadata': {'uid': 'none'}}");
	send_pod(rig, "ADDED", 2, "{}");
	assert_int_equal(cut(rig, false), 1);
	assert_int_equal(pod_table_counts(rig->table).omitted, 3);
	assert_fails(read_text(rig, "<html>"), ERROR_INVALID, "no watch of a Kubernetes API");
}

static void test_what_does_not_fit_waits_for_the_next_chunk(void **state)
{
	struct rig *rig = *state;
	g_autoptr(json_t) labels = json_object();
	g_autofree char *prefix = g_strnfill(253, 'p');
	for (int i = 0; i < POD_LABELS_MAX + 10; i++) {
		g_autofree char *key = g_strdup_printf("%s/%d", prefix, i);
		json_object_set_new(labels, key, json_string(""));
	}
	for (unsigned i = 0; i < 40; i++)
		send_object(rig, i % 2 ? "ADDED" : "DELETED", i,
			    json_pack("{s{sO}}", "metadata", "labels", labels));

	size_t listed = cut(rig, true);
	assert_in_range(listed, 1, 39);
	assert_int_equal(json_object_size(pods_at(rig->listed, 0).labels), POD_LABELS_MAX);
	while (cut(rig, false))
		listed += json_array_size(rig->listed);
	assert_int_equal(listed, 40);
}

/* Accepts a request on the listener, and answers it with text. */
static int answer(int listener, const char *expected, const char *text)
{
	int fd = accept(listener, NULL, NULL);
	char request[1024] = "";
	assert_true(read(fd, request, sizeof(request) - 1) > 0);
	assert_non_null(strstr(request, expected));
	assert_int_equal(write(fd, text, strlen(text)), strlen(text));
	return fd;
}

static void test_a_silent_connection_is_given_up(void **state)
{
	g_auto(Fd) listener = socket(AF_INET, SOCK_STREAM, 0);
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };
	socklen_t size = sizeof(address);
	assert_int_equal(bind(listener, (struct sockaddr *)&address, size), 0);
	assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &size), 0);
	assert_int_equal(listen(listener, 4), 0);

	g_autofree char *url = g_strdup_printf("http://127.0.0.1:%d", ntohs(address.sin_port));
	struct pod_watch_options options = { { .server = url, .host = "Node-1" },
					     .request_seconds = 1 };
	g_autoptr(PodWatch) watch = NULL;
	assert_ok(pod_watch_start(&options, &watch));
	g_auto(Fd) first = answer(listener, "fieldSelector=spec.nodeName%3Dnode-1&",
				  "HTTP/1.1 200 OK\r\n\r\n");
	g_auto(Fd) second = answer(listener, "watch=true", "");
	assert_fails(pod_watch_check(watch), ERROR_UNAVAILABLE, url);
}

#define WITH_RIG(test) cmocka_unit_test_setup_teardown(test, make_rig, free_rig)

int main(void)
{
	const struct CMUnitTest tests[] = {
		WITH_RIG(test_workloads),
		WITH_RIG(test_no_pod_takes_the_uid_of_another),
		WITH_RIG(test_when_pods_are_listed),
		WITH_RIG(test_what_passes_within_one_chunk_is_listed),
		WITH_RIG(test_a_late_change_of_labels_is_dated_back),
		WITH_RIG(test_resuming),
		WITH_RIG(test_an_old_etcd_gives_the_present_state_without_bookmarks),
		WITH_RIG(test_a_bad_event_costs_only_itself),
		WITH_RIG(test_what_does_not_fit_waits_for_the_next_chunk),
		cmocka_unit_test(test_a_silent_connection_is_given_up),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
