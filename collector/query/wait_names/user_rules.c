/*
 * Lists the functions in user space that know more of a wait than the kernel does: what a futex or
 * a poll stands for, and whether the thread only waits for work. A managed function with a file is
 * "FUNCTION (FILE)", except in Java. A file of Python's standard library goes without its folder.
 */
#include <stddef.h>

#include "collector/query/wait_names/rules.h"

enum {
	UNKNOWN = 1 << KIND_UNKNOWN,
	FUTEX = 1 << KIND_FUTEX,
	LOCK = 1 << KIND_LOCK,
	CONDVAR = 1 << KIND_CONDVAR,
	CONDITION = 1 << KIND_CONDITION,
	LATCH = 1 << KIND_LATCH,
	JOIN = 1 << KIND_JOIN,
	CHILD = 1 << KIND_CHILD,
	SLEEP = 1 << KIND_SLEEP,
	POLL = 1 << KIND_POLL,
	SELECT = 1 << KIND_SELECT,
	EVENT_LOOP = 1 << KIND_EVENT_LOOP,
	RECEIVE = 1 << KIND_RECEIVE,
	NETWORK = 1 << KIND_NETWORK,
	PIPE = 1 << KIND_PIPE,

	ANY_FUTEX = FUTEX | CONDVAR | CONDITION,
	ANY_POLL = POLL | SELECT | EVENT_LOOP,
	ANY = (1 << KIND_COUNT) - 1,
};

const struct user_rule user_rules[] = {
	/* The C library. UNKNOWN is for stacks without the kernel's frames, as Android's are. */
	{ UNKNOWN | FUTEX, KIND_LOCK, 0,
	  NAMES("*pthread_mutex_*lock*", "*pthread_rwlock_*", "*lll_lock_wait*",
		"NonPI::MutexLockWithTimeout", "g_mutex_lock*") },
	{ UNKNOWN | FUTEX, KIND_CONDVAR, IDLE, NAMES("*pthread_cond_*wait*", "g_cond_wait*") },
	{ UNKNOWN | FUTEX, KIND_JOIN, 0, NAMES("*pthread_*join*") },
	{ UNKNOWN, KIND_FUTEX, 0, NAMES("*sem_wait*", "*sem_timedwait*", "__futex_*wait*") },
	{ UNKNOWN | ANY_POLL, KIND_SLEEP, 0, NAMES("*nanosleep", "pg_usleep", "time_sleep") },
	{ UNKNOWN, KIND_EVENT_LOOP, IDLE, NAMES("epoll_wait", "epoll_pwait*", "__epoll_pwait*") },
	{ UNKNOWN, KIND_POLL, 0, NAMES("poll", "__poll", "ppoll", "__ppoll") },
	{ UNKNOWN, KIND_DISK, 0, NAMES("fsync", "fdatasync") },
	{ JOIN | LATCH, KIND_SAME, IDLE | ANYWHERE,
	  NAMES("main", "__libc_start_*", "__libc_init", "JavaMain") },

	/* Locks and results, which some libraries build on a condition variable. */
	{ ANY_FUTEX, KIND_LOCK, 0,
	  NAMES("std::__future_base::*", "std::__*::__assoc_sub_state::*",
		"std::__*::shared_mutex::*", "std::__*::__shared_mutex_base::*",
		"std::*Mutex*::lock*", "std::*RwLock*", "std::sync::barrier::*",
		"std::sync::mp*::send*", "crossbeam_channel::*::send*", "parking_lot::raw_*",
		"absl::*Mutex::*Lock*", "runtime.lock2", "runtime.gcstopm", "ObjectMonitor::*nter*",
		"VMThread::execute", "take_gil", "drop_gil",
		"java.util.concurrent.locks.*Synchronizer.*cquire*",
		"java.util.concurrent.*Queue.put", "java.util.concurrent.*Queue.offer",
		"java.util.concurrent.CyclicBarrier.*", "Future.* (concurrent/*",
		"wait (concurrent/*", "as_completed (concurrent/*", "*Semaphore.acquire (*",
		"Barrier.* (threading.py)", "Thread.start (threading.py)", "Queue.put (*",
		"ApplyResult.wait (multiprocessing/*") },
	{ LOCK, KIND_LATCH, 0, NAMES("java.util.concurrent.CountDownLatch.await") },
	{ CONDVAR, KIND_FUTEX, 0, NAMES("Parker::park") },

	/* Condition variables and queues that are built on a bare futex. */
	{ ANY_FUTEX, KIND_CONDITION, IDLE,
	  NAMES("std::*Condvar*::wait*", "std::sync::mp*::recv*", "crossbeam_channel::*::recv*",
		"parking_lot::condvar::*", "absl::*CondVar::Wait*",
		"art::ConditionVariable::*Wait*",
		"java.util.concurrent.locks.*ConditionObject.await*",
		"java.util.concurrent.*Queue.take", "java.util.concurrent.*Queue.poll",
		"Condition.wait (threading.py)", "_queue_SimpleQueue_get*"),
	  NAMES("_queue.cpython-*") },

	/* The loops of pools and of the runtimes' own threads. */
	{ ANY_FUTEX | SLEEP | ANY_POLL, KIND_SAME, IDLE,
	  NAMES("runtime.findRunnable", "runtime.findrunnable", "runtime.stopm",
		"runtime.stoplockedm", "runtime.templateThread", "os/signal.signal_recv",
		"GangWorker::loop", "WorkerThread::run", "ConcurrentGCThread::run",
		"os::signal_wait", "node::inspector::*StartIoThreadMain",
		"tokio::runtime::*::park*", "gomp_thread_start") },
	{ ANY_FUTEX | SLEEP, KIND_SLEEP, IDLE, NAMES("runtime.sysmon", "WatcherThread::sleep") },
	{ ANY_FUTEX | LOCK, KIND_SAME, IDLE | SETTLES,
	  NAMES("java.util.concurrent.ThreadPoolExecutor.getTask",
		"java.util.concurrent.ForkJoinPool.awaitWork") },
	{ ANY_FUTEX | ANY_POLL | PIPE, KIND_SAME, IDLE,
	  NAMES("_worker (concurrent/futures/thread.py)", "*Queue.get (multiprocessing/*") },
	{ CHILD, KIND_SAME, IDLE, NAMES("java.lang.ProcessHandleImpl.waitForProcessExit*") },
	{ UNKNOWN | PIPE, KIND_PIPE, SETTLES | ANYWHERE,
	  NAMES("android::IPCThreadState::waitForResponse",
		"android::IPCThreadState::executeCommand") },
	{ UNKNOWN | PIPE, KIND_PIPE, IDLE | ANYWHERE,
	  NAMES("android::IPCThreadState::getAndExecuteCommand") },

	/* Ruby waits for all of these on a condition variable, or in its main thread with ppoll. */
	{ ANY_FUTEX | POLL, KIND_LOCK, 0,
	  NAMES("*Mutex#lock", "*Mutex#synchronize", "Monitor#enter", "Monitor#synchronize",
		"*SizedQueue#push*") },
	{ ANY_FUTEX | POLL, KIND_CONDITION, IDLE,
	  NAMES("Thread::Mutex#sleep", "Thread::ConditionVariable#wait", "Thread::*Queue#pop*",
		"Thread::*Queue#shift*", "Thread::*Queue#deq*") },
	{ CONDVAR, KIND_FUTEX, ANYWHERE, NAMES("rb_vm_exec") },

	/* Sleeps, threads and children. */
	{ ANY_FUTEX | ANY_POLL, KIND_SLEEP, 0,
	  NAMES("JVM_Sleep*", "java.lang.Thread.sleep*", "time.Sleep", "Kernel#sleep",
		"Kernel.sleep") },
	{ ANY_FUTEX | POLL, KIND_JOIN, 0,
	  NAMES("java.lang.Thread.join", "Thread.join (threading.py)", "_shutdown (threading.py)",
		"Thread#join", "Thread#value", "Threads::destroy_vm") },
	{ ANY_FUTEX | ANY_POLL | SLEEP, KIND_CHILD, 0,
	  NAMES("java.lang.Process*.waitFor", "Popen._wait (subprocess.py)", "Process.wait*",
		"node::SyncProcessRunner::*") },
	{ ANY_POLL, KIND_PIPE, 0, NAMES("Popen._communicate (subprocess.py)") },

	/* Polls that stand for one socket. */
	{ ANY_POLL | NETWORK, KIND_NETWORK, IDLE,
	  NAMES("socket.accept (socket.py)", "sock_accept", "sun.nio.ch.*.accept",
		"java.net.*.socketAccept", "php_network_accept_incoming", "rsock_s_accept") },
	{ ANY_POLL | NETWORK, KIND_RECEIVE, 0,
	  NAMES("SocketIO.readinto (socket.py)", "SSLSocket.read (ssl.py)") },
	{ RECEIVE, KIND_SAME, IDLE,
	  NAMES("BaseHTTPRequestHandler.handle_one_request (http/server.py)",
		"fcgi_accept_request") },
	{ ANY_POLL | NETWORK, KIND_EVENT_LOOP, IDLE,
	  NAMES("*Selector.select (selectors.py)", "g_main_context_*", "event_base_loop", "ev_run",
		"uv__io_poll", "sun.nio.ch.*SelectorImpl.doSelect", "tokio::runtime::io::*") },
	{ POLL, KIND_SELECT, 0, NAMES("select_poll_poll"), NAMES("select.cpython-*") },
	{ POLL | SELECT, KIND_NETWORK, ANYWHERE,
	  NAMES("sun.nio.ch.Net.poll", "java.net.SocketInputStream.socketRead0",
		"Java_sun_nio_ch_Net_poll", "*res_context_send", "*res_nsend", "getaddrinfo",
		"curl_easy_perform", "pqSocketCheck", "PQgetResult", "vio_io_wait", "BasicSocket#*",
		"Net::BufferedIO#*"),
	  NAMES("libpq.so*", "socket.so") },
	/* CPython's only condition variables are the GIL's. Only sockets make these two poll. */
	{ POLL, KIND_NETWORK, 0, NULL,
	  NAMES("python*", "libpython*", "_socket.cpython-*", "_ssl.cpython-*", "php*", "libphp*"),
	  .else_from = CONDVAR, .else_to = KIND_LOCK },

	/* PostgreSQL waits for nearly everything in epoll_wait. */
	{ ANY_POLL, KIND_POLL, ANYWHERE, NAMES("WaitEventSetWait") },
	{ ANY_POLL | SLEEP | FUTEX, KIND_LOCK, ANYWHERE,
	  NAMES("ProcSleep", "ProcWaitForSignal", "LockAcquire*", "LWLock*", "s_lock",
		"XactLockTableWait") },
	{ POLL, KIND_SLEEP, ANYWHERE, NAMES("pg_sleep", "vacuum_delay_point") },
	{ POLL, KIND_RECEIVE, ANYWHERE, NAMES("secure_read") },
	{ POLL, KIND_NETWORK, ANYWHERE, NAMES("secure_write", "SyncRepWaitForLSN") },
	{ POLL, KIND_DISK, ANYWHERE, NAMES("WaitIO", "pgaio_io_wait", "pgaio_wref_wait") },
	{ ANY, KIND_SAME, SETTLES | ANYWHERE,
	  NAMES("PortalRun", "CommitTransactionCommand", "ParallelWorkerMain", "vacuum") },
	{ RECEIVE, KIND_SAME, IDLE | SETTLES | ANYWHERE, NAMES("PostgresMain"), .else_from = ANY,
	  .else_to = KIND_SAME },
	{ POLL | SELECT | SLEEP, KIND_SAME, IDLE | ANYWHERE, NAMES("PostmasterMain") },

	/* Guesses from the program's own names. */
	{ CONDVAR | CONDITION, KIND_LOCK, ANYWHERE,
	  .own_functions =
		  NAMES("lock*", "*_lock*", "*:lock*", "*.lock*", "*Lock*", "*mutex*", "*Mutex*",
			"*acquire*", "*Acquire*", "*borrow*", "*commit*", "*Commit*") },
	{ POLL | SELECT, KIND_EVENT_LOOP, IDLE,
	  .own_functions = NAMES("*loop", "*Loop", "*_process_events*", "aeApiPoll") },
	{ 0 },
};
