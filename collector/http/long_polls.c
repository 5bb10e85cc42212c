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
	GList link;
	int64_t deadline_us;
	unsigned checked; /* the value of checks when it was last asked */
	bool hung_up;
	int fd;
	Request *request;
	struct long_poll poll;
};

struct long_polls {
	Periodic *thread;
	int hangups; /* an epoll set. Without it, a poll that hangs up stays until its deadline. */
	GQueue held; /* only the thread uses it */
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

static void take_arrivals(LongPolls *polls)
{
	g_autoptr(GMutexLocker) lock = g_mutex_locker_new(&polls->lock);
	for (GList *link; (link = g_queue_pop_head_link(&polls->arrived));)
		g_queue_push_tail_link(&polls->held, link);
}

/* libmicrohttpd does not poll a suspended connection. */
static void mark_hangups(LongPolls *polls)
{
	struct epoll_event events[HANGUPS_AT_ONCE];
	int count;

	do {
		count = epoll_wait(polls->hangups, events, HANGUPS_AT_ONCE, 0);
		for (int i = 0; i < count; i++)
			((struct held_request *)events[i].data.ptr)->hung_up = true;
	} while (count == HANGUPS_AT_ONCE);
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

static int64_t run_round(void *data)
{
	LongPolls *polls = data;
	int64_t now_us = g_get_monotonic_time();
	unsigned to_shed = atomic_exchange(&polls->to_shed, 0);

	take_arrivals(polls);
	mark_hangups(polls);
	for (GList *link = polls->held.head; link;) {
		struct held_request *held = link->data;
		link = link->next;
		if (to_shed) {
			to_shed--;
			connections_refuse_poll(held->request);
		} else if (!try_to_answer(polls, held, now_us)) {
			continue;
		}
		g_queue_unlink(&polls->held, &held->link);
		finish(polls, held);
	}
	return polls->count ? ROUND_US : PERIODIC_UNTIL_WOKEN;
}

LongPolls *long_polls_new(void)
{
	LongPolls *polls = g_new0(LongPolls, 1);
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
	for (GList *link; (link = g_queue_pop_head_link(&polls->held));) {
		struct held_request *held = link->data;
		request_refuse_as_stopping(held->request);
		finish(polls, held);
	}
}

void long_polls_free(LongPolls *polls)
{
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
	g_queue_push_tail_link(&polls->arrived, &held->link);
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
			.link.data = held,
			.deadline_us = g_get_monotonic_time() + poll->hold_us,
			.checked = checks,
			.fd = request->socket->fd,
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
