#include "agent/delivery/worker.h"

#include <pthread.h>
#include <signal.h>

#include "agent/delivery/backoff.h"
#include "agent/host/host_clock.h"
#include "shared/log.h"
#include "shared/periodic.h"
#include "shared/units.h"

#define WARNING_INTERVAL_NS (300 * NS_PER_SECOND)

struct worker {
	const char *name;
	Collectors *collectors;
	Client *client;
	worker_step *step;
	worker_timer *timer;
	void *context;
	Periodic *thread;

	GMutex lock;
	GCond stepped;
	bool stopping;
	bool woken;      /* a step is due, even in a pause */
	bool wants_turn; /* a step with the client is due once the pause ends */
	uint64_t due_at; /* of the work that was put off, or 0 */
	bool stepping;
	uint64_t busy_since;
	struct backoff backoff;
	struct error *last_error; /* NULL after progress */
	uint64_t steps_done, failures;
	clockid_t cpu_clock; /* of its thread, or 0 before the first step */
	bool warned;
	uint64_t next_warning;
};

static int64_t us_until(uint64_t deadline)
{
	uint64_t now = host_clock_now();
	return deadline > now ? (int64_t)(deadline - now) / 1000 + 1 : 0;
}

static void on_failure(Worker *worker, struct error *err)
{
	uint64_t now = host_clock_now();
	worker->backoff.catching_up = collectors_are_catching_up(worker->collectors);
	backoff_fail(&worker->backoff, now, collectors_quiet_until(worker->collectors));
	worker->failures++;
	worker->woken = true;
	/* Whoever waits for a worker in a hurry reports its failure. */
	if (now >= worker->next_warning && !worker->backoff.hurried && !worker->stopping) {
		log_warning("%s wait in the spool: %s", worker->name, err->message);
		worker->warned = true;
		worker->next_warning = now + WARNING_INTERVAL_NS;
	}
	error_free(worker->last_error);
	worker->last_error = err;
}

static void on_success(Worker *worker, bool more)
{
	backoff_reset(&worker->backoff);
	g_clear_pointer(&worker->last_error, error_free);
	worker->steps_done += more;
	if (more && worker->warned) {
		log_info("sending %s again", worker->name);
		worker->warned = false;
	}
}

static void take_step(Worker *worker, Client *client)
{
	worker->woken = false;
	worker->stepping = true;
	pthread_getcpuclockid(pthread_self(), &worker->cpu_clock);
	g_mutex_unlock(&worker->lock);
	bool more = false;
	struct error *err = worker->step(worker->context, client, &more);
	uint64_t due_at = worker->timer ? worker->timer(worker->context) : 0;
	g_mutex_lock(&worker->lock);
	worker->due_at = due_at;
	worker->stepping = false;
	worker->woken |= more;
	worker->wants_turn = err || (worker->client && !client);
	if (err)
		on_failure(worker, err);
	else if (client)
		on_success(worker, more);
	g_cond_broadcast(&worker->stepped);
}

static int64_t step_if_due(void *context)
{
	Worker *worker = context;
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	uint64_t now = host_clock_now();
	bool paused = worker->backoff.given_up || now < worker->backoff.retry_at;

	if (worker->stopping)
		return PERIODIC_UNTIL_WOKEN;
	worker->wants_turn |= worker->due_at && now >= worker->due_at;
	if (worker->woken || (worker->wants_turn && !paused)) {
		take_step(worker, paused ? NULL : worker->client);
		return 0;
	}
	if (worker->backoff.given_up || (!worker->wants_turn && !worker->due_at))
		return PERIODIC_UNTIL_WOKEN;
	return us_until(worker->wants_turn ? worker->backoff.retry_at : worker->due_at);
}

Worker *worker_start(const char *name, Collectors *collectors, worker_step *step,
		     worker_timer *timer, void *context)
{
	Worker *worker = g_new(Worker, 1);
	*worker = (Worker){
		.name = name,
		.collectors = collectors,
		.client = collectors ? client_new(collectors) : NULL,
		.step = step,
		.timer = timer,
		.context = context,
		.woken = true,
		.busy_since = host_clock_now(),
		.backoff.collectors = collectors ? collectors->count : 1,
	};
	g_mutex_init(&worker->lock);
	g_cond_init(&worker->stepped);

	/* Signals are for the program's own threads, whenever it sets them up. */
	sigset_t all, before;
	sigfillset(&all);
	sigdelset(&all, SIGBUS);
	sigdelset(&all, SIGSEGV);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	periodic_start(&(struct periodic_options){ name, step_if_due, worker }, &worker->thread);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return worker;
}

void worker_free(Worker *worker)
{
	if (!worker)
		return;
	g_mutex_lock(&worker->lock);
	worker->stopping = true;
	if (worker->client)
		client_set_pace(worker->client, CLIENT_STOPPED);
	g_mutex_unlock(&worker->lock);
	periodic_free(worker->thread);
	client_free(worker->client);
	error_free(worker->last_error);
	g_cond_clear(&worker->stepped);
	g_mutex_clear(&worker->lock);
	g_free(worker);
}

static bool is_at_work(const Worker *worker)
{
	return worker->woken || worker->stepping;
}

static void wake_locked(Worker *worker)
{
	if (!is_at_work(worker))
		worker->busy_since = host_clock_now();
	worker->woken = true;
	periodic_wake(worker->thread);
}

void worker_wake(Worker *worker)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	wake_locked(worker);
}

void worker_retry_now(Worker *worker)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	worker->backoff.retry_at = 0;
	worker->backoff.given_up = false;
	wake_locked(worker);
}

void worker_wait_until_idle(Worker *worker)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	while (is_at_work(worker))
		g_cond_wait(&worker->stepped, &worker->lock);
}

void worker_give_head_start(Worker *worker, uint64_t ns)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	uint64_t deadline = worker->busy_since + ns;
	while (is_at_work(worker) && host_clock_now() < deadline)
		g_cond_wait_until(&worker->stepped, &worker->lock,
				  g_get_monotonic_time() + us_until(deadline));
}

void worker_set_hurry(Worker *worker, bool hurried)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	worker->backoff.hurried = hurried;
	backoff_reset(&worker->backoff);
	if (worker->client)
		client_set_pace(worker->client, hurried ? CLIENT_HURRIED : CLIENT_PATIENT);
	wake_locked(worker);
}

struct error *worker_wait(Worker *worker, bool until_progress)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	uint64_t steps_before = worker->steps_done;
	while (is_at_work(worker) ||
	       ((worker->wants_turn || worker->due_at) && !worker->backoff.given_up)) {
		if (until_progress && worker->steps_done != steps_before)
			return NULL;
		g_cond_wait(&worker->stepped, &worker->lock);
	}
	const struct error *err = worker->last_error;
	return err ? error_new(err->code, "%s", err->message) : NULL;
}

struct worker_health worker_health(Worker *worker)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	return (struct worker_health){ worker->last_error != NULL, worker->failures };
}

double worker_cpu_seconds(Worker *worker)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&worker->lock);
	struct timespec used = { 0 };
	if (worker->cpu_clock)
		clock_gettime(worker->cpu_clock, &used);
	return (double)used.tv_sec + (double)used.tv_nsec / NS_PER_SECOND;
}
