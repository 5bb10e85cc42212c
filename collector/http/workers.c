#include "collector/http/workers.h"

#include "collector/http/server_private.h"
#include "collector/store/query_queue.h"

struct workers {
	GThreadPool *pools[POOL_COUNT];
	GMutex lock;
	GCond resumed;
	unsigned suspended;
	bool stopping;
};

struct job {
	job_function *run;
	void *data;
};

static void run_job(void *data, void *unused)
{
	g_autofree struct job *job = data;
	job->run(job->data);
}

Workers *workers_new(void)
{
	int cores = (int)g_get_num_processors();
	const int threads[POOL_COUNT] = {
		[POOL_INGEST] = CLAMP(cores, 2, 8), /* each may hold a decompressed chunk */
		[POOL_UPLOAD] = 2,
		[POOL_QUERY] = QUERY_THREADS_MAX, /* the queue decides how many run */
		[POOL_SCRAPE] = 2,
		[POOL_PUBLIC] = 4,
		[POOL_DOWNLOAD] = CLAMP(cores, 2, 8),
		[POOL_POLL] = 1,
		[POOL_CONTROL] = 2,
	};
	Workers *workers = g_new0(Workers, 1);
	g_mutex_init(&workers->lock);
	g_cond_init(&workers->resumed);
	for (enum pool pool = 0; pool < POOL_COUNT; pool++)
		workers->pools[pool] = g_thread_pool_new(run_job, NULL, threads[pool], false, NULL);
	return workers;
}

void workers_free(Workers *workers)
{
	for (enum pool pool = 0; pool < POOL_COUNT; pool++)
		g_thread_pool_free(workers->pools[pool], false, true);
	g_cond_clear(&workers->resumed);
	g_mutex_clear(&workers->lock);
	g_free(workers);
}

void workers_run(Workers *workers, enum pool pool, job_function *run, void *data)
{
	struct job *job = g_new(struct job, 1);
	*job = (struct job){ run, data };
	g_thread_pool_push(workers->pools[pool], job, NULL);
}

unsigned workers_backlog(Workers *workers, enum pool pool)
{
	return g_thread_pool_unprocessed(workers->pools[pool]);
}

bool workers_suspend(Workers *workers, struct MHD_Connection *connection)
{
	g_mutex_lock(&workers->lock);
	bool allowed = !workers->stopping;
	workers->suspended += allowed;
	g_mutex_unlock(&workers->lock);
	if (allowed)
		MHD_suspend_connection(connection);
	return allowed;
}

void workers_resume(Workers *workers, struct MHD_Connection *connection)
{
	const struct client *client =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
			->socket_context;
	DaemonLoop *loop = client->loop; /* the client may end as soon as it is resumed */

	MHD_resume_connection(connection);
	daemon_loop_wake(loop);
	g_mutex_lock(&workers->lock);
	if (--workers->suspended == 0 && workers->stopping)
		g_cond_signal(&workers->resumed);
	g_mutex_unlock(&workers->lock);
}

void workers_stop(Workers *workers)
{
	g_mutex_lock(&workers->lock);
	workers->stopping = true;
	while (workers->suspended)
		g_cond_wait(&workers->resumed, &workers->lock);
	g_mutex_unlock(&workers->lock);
}

bool workers_are_stopping(Workers *workers)
{
	g_mutex_lock(&workers->lock);
	bool stopping = workers->stopping;
	g_mutex_unlock(&workers->lock);
	return stopping;
}
