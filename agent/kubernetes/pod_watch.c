#include "agent/kubernetes/pod_watch.h"

#include "agent/host/host_clock.h"
#include "agent/kubernetes/watch_events.h"
#include "shared/log.h"
#include "shared/periodic.h"
#include "shared/units.h"

#define FIRST_PAUSE_NS (200 * NS_PER_MS)
#define LONGEST_PAUSE_NS (30 * NS_PER_SECOND)

/* What comes this soon after the server accepts may have happened while the agent was away. */
#define CATCH_UP_NS (5 * NS_PER_SECOND)

/* Not every server says when the first pods are complete. This much silence stands for that. */
#define FIRST_PODS_SILENCE_NS (200 * NS_PER_MS)
#define NO_PODS_SILENCE_NS NS_PER_SECOND

enum {
	DEFAULT_REQUEST_SECONDS = 300,
	DOUBLINGS_MAX = 16,
	AWAIT_STEP_US = 10000,
	HTTP_OK = 200,
};

struct watch_state {
	bool up;                        /* from the server's accepting a request until one fails */
	bool accepted;                  /* the running request */
	uint64_t accepted_at, heard_at; /* of the latest request that was accepted */
	uint64_t failures;
};

struct pod_watch {
	ApiServer *server; /* NULL in a pod without a token, and then there is no thread */
	PodTable *table;
	Periodic *thread;
	unsigned request_seconds;
	bool quiet;
	bool lacks_cgroups;
	bool warned_of_no_pods; /* the recording's thread's */

	/* The watch's thread's. */
	WatchEvents *events;
	bool accepts_in_vain;    /* the server's latest answer began well, and held an error */
	uint64_t current_until;  /* the table had all changes up to then, before this request */
	unsigned short_requests; /* in a row */

	GMutex lock;
	struct watch_state state;
	struct error *failure; /* the latest, until the server accepts again */
	bool stopping;
};

static struct watch_state state_of(PodWatch *watch)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
	return watch->state;
}

static struct watch_state note_heard(PodWatch *watch, uint64_t now)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
	if (!watch->state.accepted)
		watch->state.accepted_at = now;
	watch->state.accepted = true;
	watch->state.heard_at = now;
	return watch->state;
}

static void note_up(PodWatch *watch)
{
	g_mutex_lock(&watch->lock);
	bool came_up = !watch->state.up && !watch->accepts_in_vain;
	if (came_up) {
		watch->state.up = true;
		g_clear_pointer(&watch->failure, error_free);
	}
	g_mutex_unlock(&watch->lock);
	if (came_up && !watch->quiet)
		log_info("watching the pods of node %s at %s", api_server_node(watch->server),
			 api_server_address(watch->server));
}

static struct error *receive(void *context, struct span bytes)
{
	PodWatch *watch = context;
	uint64_t now = host_clock_now();
	uint64_t accepted_at = note_heard(watch, now).accepted_at;
	bool late = watch->current_until && accepted_at > watch->current_until + NS_PER_SECOND &&
		    now < accepted_at + CATCH_UP_NS;
	struct pod_arrival arrival = { now, host_clock_anchor().wall_ns,
				       late ? watch->current_until : now };
	struct error *err = watch_events_read(watch->events, bytes, &arrival);
	if (err || (bytes.size && bytes.data[bytes.size - 1] == '\n'))
		watch->accepts_in_vain = err && err->code != ERROR_CONFLICT;
	if (!err)
		note_up(watch);
	return err;
}

static struct error *request_once(PodWatch *watch, struct watch_request *request)
{
	TRY(api_server_watch(watch->server, request));
	if (request->status == HTTP_OK)
		return NULL;
	g_autoptr(json_t) status =
		json_loadb((const char *)request->refusal->data, request->refusal->len, 0, NULL);
	return watch_events_refuse(watch->events, request->status, status);
}

/* Takes err, which is NULL if the request ended in good order. */
static void note_end(PodWatch *watch, struct error *err)
{
	g_autoptr(Error) failure = error_wrap(err, "%s", api_server_address(watch->server));
	g_autofree char *warning = NULL;
	g_mutex_lock(&watch->lock);
	watch->state.accepted = false;
	if (failure && failure->code != ERROR_CONFLICT && !watch->stopping) {
		if (!watch->failure || watch->failure->code != failure->code)
			warning = g_strdup(failure->message);
		error_free(watch->failure);
		watch->failure = g_steal_pointer(&failure);
		watch->state.failures++;
		watch->state.up = false;
	}
	g_mutex_unlock(&watch->lock);
	if (warning && !watch->quiet)
		log_warning("new pods stay unnamed while the Kubernetes API cannot be watched: %s",
			    warning);
}

/* The jitter keeps a cluster's agents from coming back all at once. */
static uint64_t next_pause(PodWatch *watch, uint64_t lasted, uint64_t retry_after_ns)
{
	if (lasted >= LONGEST_PAUSE_NS)
		watch->short_requests = 0;
	uint64_t pause = MIN(FIRST_PAUSE_NS << watch->short_requests, LONGEST_PAUSE_NS);
	watch->short_requests += watch->short_requests < DOUBLINGS_MAX;
	return retry_after_ns + (uint64_t)((double)pause * g_random_double_range(0.5, 1));
}

static int64_t watch_once(void *context)
{
	PodWatch *watch = context;
	g_autoptr(GByteArray) refusal = g_byte_array_new();
	g_autofree char *version = g_strdup(watch_events_begin(watch->events));
	int longest = (int)watch->request_seconds;
	struct watch_request request = {
		.version = version,
		.bookmarks = watch_events_want_bookmarks(watch->events),
		.seconds = longest - g_random_int_range(0, longest / 4 + 1),
		.receive = receive,
		.context = watch,
		.refusal = refusal,
	};
	struct error *err = request_once(watch, &request);

	struct watch_state state = state_of(watch);
	uint64_t lasted = state.accepted ? host_clock_now() - state.accepted_at : 0;
	/* A server that shuts down also ends its answers in good order, but at any time. */
	bool timed_out = !err && lasted >= request.seconds * NS_PER_SECOND / 2;
	if (timed_out)
		watch_events_time_out(watch->events);
	/* A short request may have failed before it had caught up. */
	if (timed_out || (lasted && (lasted >= CATCH_UP_NS || !watch->current_until)))
		watch->current_until = timed_out ? host_clock_now() : state.heard_at;
	note_end(watch, err);
	return timed_out ? 0 : (int64_t)(next_pause(watch, lasted, request.retry_after_ns) / 1000);
}

static struct error *no_cgroups(void)
{
	return error_new(ERROR_NOT_FOUND,
			 "the agent sees only its own cgroup, and so cannot tell a sample's pod: "
			 "mount the node's /sys/fs/cgroup, as the DaemonSet does");
}

struct error *pod_watch_start(const struct pod_watch_options *options, PodWatch **watch)
{
	g_autoptr(ApiServer) server = NULL;
	g_autoptr(Error) err = api_server_find(&options->kubernetes, &server);
	*watch = NULL;
	if (err ? err->code != ERROR_NOT_FOUND : !server)
		return g_steal_pointer(&err);
	if (err && !options->quiet)
		log_info("samples get no names of pods: %s", err->message);

	PodWatch *made = *watch = g_new0(PodWatch, 1);
	g_mutex_init(&made->lock);
	made->server = g_steal_pointer(&server);
	made->failure = g_steal_pointer(&err);
	made->table = pod_table_new();
	made->events = watch_events_new(made->table);
	made->request_seconds = options->request_seconds ?: DEFAULT_REQUEST_SECONDS;
	made->quiet = options->quiet;
	made->lacks_cgroups =
		made->server && options->cgroups && cgroups_start_at_own(options->cgroups);
	if (made->lacks_cgroups && !made->quiet)
		log_as_warning(no_cgroups());
	if (made->server)
		periodic_start(&(struct periodic_options){ "pod-watch", watch_once, made },
			       &made->thread);
	return NULL;
}

void pod_watch_free(PodWatch *watch)
{
	if (!watch)
		return;
	if (watch->thread) {
		g_mutex_lock(&watch->lock);
		watch->stopping = true;
		g_mutex_unlock(&watch->lock);
		periodic_stop(watch->thread);
		api_server_interrupt(watch->server);
		periodic_free(watch->thread);
	}
	watch_events_free(watch->events);
	pod_table_free(watch->table);
	api_server_free(watch->server);
	error_free(watch->failure);
	g_mutex_clear(&watch->lock);
	g_free(watch);
}

static struct error *no_pods(const PodWatch *watch)
{
	return error_new(
		ERROR_NOT_FOUND,
		"%s has no pod on a node named %s (--kubernetes-node gives the node's name)",
		api_server_address(watch->server), api_server_node(watch->server));
}

static bool has_caught_up(const struct watch_state *state, uint64_t now)
{
	return state->accepted && now > state->accepted_at + CATCH_UP_NS;
}

static json_t *describe(PodWatch *watch, const struct pod_table_counts *counts)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
	return json_pack("{sb so so so so*}", "up", watch->state.up, "pods",
			 json_count(counts->pods), "failures", json_count(watch->state.failures),
			 "omitted", json_count(counts->omitted), "error",
			 watch->failure ? json_text(watch->failure->message) : NULL);
}

void pod_watch_fill(PodWatch *watch, struct envelope *envelope)
{
	if (!watch)
		return;
	uint64_t now = host_clock_now();
	struct watch_state state = state_of(watch);
	json_decref(envelope->pods);
	envelope->pods = pod_table_take(watch->table, now, envelope->sequence == 0);

	struct pod_table_counts counts = pod_table_counts(watch->table);
	json_object_set_new(envelope->status, "kubernetes", describe(watch, &counts));
	if (has_caught_up(&state, now) && !counts.updates && !watch->warned_of_no_pods) {
		watch->warned_of_no_pods = true;
		log_as_warning(no_pods(watch));
	}
}

void pod_watch_await_first(PodWatch *watch, uint64_t timeout_ns)
{
	uint64_t end = host_clock_now() + timeout_ns;
	while (watch && watch->thread && host_clock_now() < end) {
		struct watch_state state = state_of(watch);
		uint64_t now = host_clock_now();
		uint64_t silence = pod_table_counts(watch->table).updates ? FIRST_PODS_SILENCE_NS
									  : NO_PODS_SILENCE_NS;
		if (state.failures || has_caught_up(&state, now) ||
		    (state.accepted && now > state.heard_at + silence))
			return;
		g_usleep(AWAIT_STEP_US);
	}
}

struct error *pod_watch_check(PodWatch *watch)
{
	uint64_t updates = pod_table_counts(watch->table).updates;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&watch->lock);
	if (watch->lacks_cgroups)
		return no_cgroups();
	if (watch->failure)
		return error_new(watch->failure->code, "%s", watch->failure->message);
	if (!watch->state.up)
		return error_new(ERROR_UNAVAILABLE, "%s: no answer in time",
				 api_server_address(watch->server));
	return updates ? NULL : no_pods(watch);
}
