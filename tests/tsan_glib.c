/*
 * GLib synchronises with futexes and atomics of its own, which ThreadSanitizer cannot see. A build
 * with b_sanitize=thread links these wrappers in front of GLib, to tell it.
 */
#include <dlfcn.h>
#include <glib.h>

void __tsan_acquire(void *address);
void __tsan_release(void *address);

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

void g_mutex_lock(GMutex *mutex)
{
	REAL(g_mutex_lock)(mutex);
	__tsan_acquire(mutex);
}

gboolean g_mutex_trylock(GMutex *mutex)
{
	gboolean locked = REAL(g_mutex_trylock)(mutex);
	if (locked)
		__tsan_acquire(mutex);
	return locked;
}

void g_mutex_unlock(GMutex *mutex)
{
	__tsan_release(mutex);
	REAL(g_mutex_unlock)(mutex);
}

void g_cond_wait(GCond *cond, GMutex *mutex)
{
	__tsan_release(mutex);
	REAL(g_cond_wait)(cond, mutex);
	__tsan_acquire(mutex);
}

gboolean g_cond_wait_until(GCond *cond, GMutex *mutex, gint64 end_time)
{
	__tsan_release(mutex);
	gboolean signalled = REAL(g_cond_wait_until)(cond, mutex, end_time);
	__tsan_acquire(mutex);
	return signalled;
}

/* The parentheses keep GLib's macros of the same names out. */
gboolean(g_once_init_enter)(volatile void *location)
{
	gboolean first = REAL(g_once_init_enter)(location);
	__tsan_acquire((void *)location);
	return first;
}

void(g_once_init_leave)(volatile void *location, gsize result)
{
	__tsan_release((void *)location);
	REAL(g_once_init_leave)(location, result);
}

void g_async_queue_push(GAsyncQueue *queue, gpointer data)
{
	__tsan_release(queue);
	REAL(g_async_queue_push)(queue, data);
}

void g_async_queue_push_front(GAsyncQueue *queue, gpointer item)
{
	__tsan_release(queue);
	REAL(g_async_queue_push_front)(queue, item);
}

gpointer g_async_queue_pop(GAsyncQueue *queue)
{
	gpointer data = REAL(g_async_queue_pop)(queue);
	__tsan_acquire(queue);
	return data;
}

gpointer g_async_queue_try_pop(GAsyncQueue *queue)
{
	gpointer data = REAL(g_async_queue_try_pop)(queue);
	__tsan_acquire(queue);
	return data;
}

/* A pool's real job. It follows its push, and precedes the pool's end. */
struct pool_work {
	GFunc run;
	gpointer user_data;
};

static void run_job(gpointer job, gpointer user_data)
{
	struct pool_work *work = user_data;
	__tsan_acquire(job);
	work->run(job, work->user_data);
	__tsan_release(work);
}

GThreadPool *g_thread_pool_new(GFunc func, gpointer user_data, gint max_threads, gboolean exclusive,
			       GError **error)
{
	struct pool_work *work = g_new(struct pool_work, 1);
	*work = (struct pool_work){ func, user_data };
	return REAL(g_thread_pool_new)(run_job, work, max_threads, exclusive, error);
}

gboolean g_thread_pool_push(GThreadPool *pool, gpointer data, GError **error)
{
	__tsan_release(data);
	return REAL(g_thread_pool_push)(pool, data, error);
}

void g_thread_pool_free(GThreadPool *pool, gboolean immediate, gboolean wait_)
{
	struct pool_work *work = pool->user_data;
	REAL(g_thread_pool_free)(pool, immediate, wait_);
	if (wait_) {
		__tsan_acquire(work);
		g_free(work);
	}
}

static _Thread_local GDestroyNotify clear_box;

static void acquire_and_clear(gpointer box)
{
	__tsan_acquire(box);
	if (clear_box)
		clear_box(box);
}

void g_atomic_rc_box_release_full(gpointer mem_block, GDestroyNotify clear_func)
{
	clear_box = clear_func;
	__tsan_release(mem_block);
	REAL(g_atomic_rc_box_release_full)(mem_block, acquire_and_clear);
}
