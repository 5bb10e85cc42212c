#include "shared/periodic.h"

#include <glib.h>
#include <stdbool.h>

#define NEVER INT64_MAX

struct periodic {
	periodic_step *step;
	void *context;
	GThread *thread;

	GMutex lock; /* guards the rest */
	GCond changed;
	int64_t due_us; /* when the next step begins */
	bool stopping;
};

static int64_t time_after(int64_t wait_us)
{
	return wait_us == PERIODIC_UNTIL_WOKEN ? NEVER : g_get_monotonic_time() + wait_us;
}

/* Returns false once the thread is to stop. */
static bool wait_until_due(Periodic *periodic)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&periodic->lock);

	while (!periodic->stopping && g_get_monotonic_time() < periodic->due_us) {
		if (periodic->due_us == NEVER)
			g_cond_wait(&periodic->changed, &periodic->lock);
		else
			g_cond_wait_until(&periodic->changed, &periodic->lock, periodic->due_us);
	}
	periodic->due_us = NEVER;
	return !periodic->stopping;
}

static void *run_steps(void *data)
{
	Periodic *periodic = data;

	while (wait_until_due(periodic))
		periodic_wake_within(periodic, periodic->step(periodic->context));
	return NULL;
}

void periodic_start(const struct periodic_options *options, Periodic **periodic)
{
	Periodic *made = g_new0(Periodic, 1);

	made->step = options->step;
	made->context = options->context;
	made->due_us = time_after(options->first_wait_us);
	g_mutex_init(&made->lock);
	g_cond_init(&made->changed);
	*periodic = made;
	made->thread = g_thread_new(options->name, run_steps, made);
}

void periodic_wake_within(Periodic *periodic, int64_t wait_us)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&periodic->lock);
	int64_t due_us = time_after(wait_us);

	if (due_us < periodic->due_us) {
		periodic->due_us = due_us;
		g_cond_signal(&periodic->changed);
	}
}

void periodic_wake(Periodic *periodic)
{
	periodic_wake_within(periodic, 0);
}

void periodic_stop(Periodic *periodic)
{
	g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&periodic->lock);

	periodic->stopping = true;
	g_cond_signal(&periodic->changed);
}

void periodic_free(Periodic *periodic)
{
	if (!periodic)
		return;
	periodic_stop(periodic);
	g_thread_join(periodic->thread);
	g_cond_clear(&periodic->changed);
	g_mutex_clear(&periodic->lock);
	g_free(periodic);
}
