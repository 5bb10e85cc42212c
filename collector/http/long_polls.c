#include "collector/http/long_polls.h"

#include <sys/epoll.h>

#include "collector/http/request_private.h"
#include "collector/http/server_private.h"
#include "shared/files.h"
#include "shared/periodic.h"

enum {
	ROUND_US = G_USEC_PER_SEC / 4,
	HANGUPS_AT_ONCE = 256,
};

struct held_request {
	int64_t deadline_us;
	unsigned checked; /* the value of checks when it was last asked */
	bool hung_up;
	int fd;
	const struct MHD_Daemon *daemon;
	Request *request;
	struct long_poll poll;
};

/* Most rounds read only the deadlines, so those lie side by side. */
struct slot {
	int64_t deadline_us;
	struct held_request *held;
};

struct long_polls {
	Periodic *thread;
	int hangups; /* an epoll set. Without it, a poll that hangs up stays until its deadline. */
	GArray *slots; /* only the thread uses these two */
	unsigned checked;
	_Atomic unsigned checks, count, to_shed;

	GMutex lock;
	GQueue arrived;
	bool stopped;
};

static void finish(LongPolls *polls, struct held_request *held)
{
	epoll_ctl(polls->hangups, EPOLL_CTL_DEL, held->fd, NULL);
	held->poll.release(held->poll.context, held->hung_up);
	polls->count--;
	request_finish(held->request, NULL);
	g_free(held);
}

/* Returns whether one of them has missed a check. */
static bool take_arrivals(LongPolls *polls)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&polls->lock);
	bool missed_check = false;

	for (struct held_request *held; (held = g_queue_pop_head(&polls->arrived));) {
		g_array_append_vals(polls->slots, &(struct slot){ held->deadline_us, held }, 1);
		missed_check |= held->checked != polls->checks;
	}
	return missed_check;
}

/* libmicrohttpd does not poll a suspended connection. Returns whether there were any. */
static bool mark_hangups(LongPolls *polls)
{
	struct epoll_event events[HANGUPS_AT_ONCE];

	for (bool found = false;; found = true) {
		int count = epoll_wait(polls->hangups, events, HANGUPS_AT_ONCE, 0);
		if (count <= 0)
			return found;
		for (int i = 0; i < count; i++)
			((struct held_request *)events[i].data.ptr)->hung_up = true;
	}
}

/* A client that has closed only its sending side still gets its answer. */
static bool try_to_answer(LongPolls *polls, struct held_request *held, int64_t now_us)
{
	unsigned checks = polls->checks;

	if (held->hung_up || now_us >= held->deadline_us + POLL_OVERDUE_AFTER_US)
		return held->poll.answer(held->request, held->poll.context, POLL_OVERDUE);
	if (now_us >= held->deadline_us)
		return held->poll.answer(held->request, held->poll.context, POLL_TIMED_OUT);
	if (held->checked == checks)
		return false;
	held->checked = checks;
	return held->poll.answer(held->request, held->poll.context, POLL_MAY_WAIT);
}

static int compare_daemons(const void *a, const void *b)
{
	uintptr_t one = (uintptr_t)(*(struct held_request *const *)a)->daemon;
	uintptr_t other = (uintptr_t)(*(struct held_request *const *)b)->daemon;

	return (one > other) - (one < other);
}

/* Daemon by daemon, so that each resumes many connections when it wakes. */
static void finish_all(LongPolls *polls, GPtrArray *answered)
{
	g_ptr_array_sort(answered, compare_daemons);
	for (unsigned i = 0; i < answered->len; i++)
		finish(polls, answered->pdata[i]);
}

static int64_t run_round(void *data)
{
	LongPolls *polls = data;
	int64_t now_us = g_get_monotonic_time();
	unsigned to_shed = atomic_exchange(&polls->to_shed, 0);
	g_autoptr(GPtrArray) answered = g_ptr_array_new();
	unsigned checks = polls->checks;
	/* In this order, so that each request that is marked has a slot. */
	bool visits_all = mark_hangups(polls) || polls->checked != checks;

	visits_all |= take_arrivals(polls);
	polls->checked = checks;
	for (unsigned i = 0; i < polls->slots->len;) {
		struct slot slot = g_array_index(polls->slots, struct slot, i);

		if (to_shed) {
			to_shed--;
			connections_refuse_poll(slot.held->request);
		} else if ((!visits_all && now_us < slot.deadline_us) ||
			   !try_to_answer(polls, slot.held, now_us)) {
			i++;
			continue;
		}
		g_array_remove_index_fast(polls->slots, i);
		g_ptr_array_add(answered, slot.held);
	}
	finish_all(polls, answered);
	return polls->count ? ROUND_US : PERIODIC_UNTIL_WOKEN;
}

LongPolls *long_polls_new(void)
{
	LongPolls *polls = g_new0(LongPolls, 1);
	polls->slots = g_array_new(false, false, sizeof(struct slot));
	polls->hangups = epoll_create1(EPOLL_CLOEXEC);
	g_mutex_init(&polls->lock);
	periodic_start(&(struct periodic_options){ "long-polls", run_round, polls },
		       &polls->thread);
	return polls;
}

void long_polls_stop(LongPolls *polls)
{
	g_mutex_lock(&polls->lock);
	polls->stopped = true;
	g_mutex_unlock(&polls->lock);
	g_clear_pointer(&polls->thread, periodic_free);

	take_arrivals(polls);
	for (unsigned i = 0; i < polls->slots->len; i++) {
		struct held_request *held = g_array_index(polls->slots, struct slot, i).held;
		request_refuse_as_stopping(held->request);
		finish(polls, held);
	}
}

void long_polls_free(LongPolls *polls)
{
	g_array_unref(polls->slots);
	fd_close(polls->hangups);
	g_mutex_clear(&polls->lock);
	g_free(polls);
}

static bool add(LongPolls *polls, struct held_request *held)
{
	struct epoll_event hangup = { EPOLLRDHUP | EPOLLONESHOT, { .ptr = held } };
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&polls->lock);

	if (polls->stopped)
		return false;
	request_defer(held->request);
	epoll_ctl(polls->hangups, EPOLL_CTL_ADD, held->fd, &hangup);
	g_queue_push_tail(&polls->arrived, held);
	if (polls->count++ == 0 || held->checked != polls->checks)
		periodic_wake(polls->thread);
	return true;
}

void request_hold(Request *request, const struct long_poll *poll)
{
	LongPolls *polls = request->server->long_polls;
	unsigned checks = polls->checks;

	body_release(&request->server->bodies, request);
	if (!poll->answer(request, poll->context, POLL_MAY_WAIT)) {
		struct held_request *held = g_new(struct held_request, 1);
		*held = (struct held_request){
			.deadline_us = g_get_monotonic_time() + poll->hold_us,
			.checked = checks,
			.fd = request->socket->fd,
			.daemon = MHD_get_connection_info(request->connection,
							  MHD_CONNECTION_INFO_DAEMON)
					  ->daemon,
			.request = request,
			.poll = *poll,
		};
		if (add(polls, held))
			return;
		g_free(held);
		request_refuse_as_stopping(request);
	}
	poll->release(poll->context, false);
}

static void count_and_wake(LongPolls *polls, _Atomic unsigned *counter)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&polls->lock);
	++*counter;
	if (!polls->stopped)
		periodic_wake(polls->thread);
}

void long_polls_check(LongPolls *polls)
{
	count_and_wake(polls, &polls->checks);
}

void long_polls_shed(LongPolls *polls)
{
	count_and_wake(polls, &polls->to_shed);
}

unsigned long_polls_count(const LongPolls *polls)
{
	return polls->count;
}
