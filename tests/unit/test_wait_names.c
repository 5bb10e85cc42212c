/* What the names in a wait's stack say, for kernels and runtimes that the tests do not run. */
#include "collector/query/wait_names/frame_traits.h"
#include "shared/symbols/source_module.h"
#include "tests/unit/unit.h"

/*
 * A stack starts at the root. A frame is "FUNCTION", "FUNCTION|DSO" or "FUNCTION|DSO|FILE", and
 * has no name if FUNCTION is empty. The kernel's frames follow the user's.
 */
struct scene {
	const char *user, *kernel;
	const char *meaning; /* "REASON[ idle] in FUNCTION" */
};

#define X86(functions)                                                                             \
	"entry_SYSCALL_64_after_hwframe;do_syscall_64;" functions ";schedule;__schedule"
#define ARM(functions)                                                                             \
	"el0t_64_sync;el0_svc;do_el0_svc;invoke_syscall.constprop.0;" functions                    \
	";schedule;__schedule"
#define FUTEX X86("__x64_sys_futex;do_futex;futex_wait;futex_wait_queue_me")
#define EPOLL X86("__x64_sys_epoll_wait;do_epoll_wait;ep_poll;schedule_hrtimeout_range")
#define POLL X86("__x64_sys_poll;do_sys_poll;poll_schedule_timeout.constprop.0")
#define COND "pthread_cond_wait@@GLIBC_2.3.2|libc.so.6"
#define PARK                                                                                       \
	"java.util.concurrent.locks.LockSupport.park|[java];jdk.internal.misc.Unsafe.park|[java];" \
	"Unsafe_Park|libjvm.so;Parker::park|libjvm.so;" COND
#define AQS "java.util.concurrent.locks.AbstractQueuedSynchronizer"
#define PYTHON(function, file) function "|[python]|/usr/lib/python3.9/" file ";|python3.9;"
#define SEMAPHORE "PyThread_acquire_lock_timed|python3.9;sem_wait|libpthread-2.31.so"
#define LATCH "WaitLatch;WaitEventSetWait;epoll_wait|libc.so.6"
#define BACKEND "main;PostmasterMain;ServerLoop;PostgresMain;"

static struct frame_traits traits_of(char **parts, bool in_kernel)
{
	const char *dso = parts[1] ? parts[1] : "app";
	struct frame_text text = { in_kernel ? LANGUAGE_KERNEL : source_module_language(dso), dso,
				   **parts ? *parts : NULL,
				   g_strv_length(parts) > 2 ? parts[2] : "" };

	return frame_traits_of(&text);
}

static char *meaning_of(const struct scene *scene)
{
	g_autofree char *function = NULL;
	struct wait_reader reader = { 0 };
	int highest = -1;

	for (int in_kernel = 1; in_kernel >= 0; in_kernel--) {
		g_auto(GStrv) frames = g_strsplit(in_kernel ? scene->kernel : scene->user, ";", -1);

		for (unsigned i = g_strv_length(frames); i-- > 0;) {
			g_auto(GStrv) parts = g_strsplit(frames[i], "|", -1);
			struct frame_traits traits = traits_of(parts, in_kernel);

			wait_reader_add(&reader, traits);
			if (traits.rank <= highest)
				continue;
			highest = traits.rank;
			g_free(function);
			function = g_strdup(*parts);
		}
	}
	if (reader.is_preempted)
		return g_strdup_printf("runqueue in %s", function);
	return g_strdup_printf("%s%s in %s", wait_reason_name(wait_reader_reason(&reader)),
			       reader.idle ? " idle" : "", function);
}

static void check(const struct scene *scenes, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		g_autofree char *meaning = meaning_of(&scenes[i]);

		assert_string_equal(meaning, scenes[i].meaning);
	}
}

static void the_kernels_functions_give_the_reason(void **state)
{
	static const struct scene scenes[] = {
		{ "f", FUTEX, "lock in f" },
		{ "f", ARM("__arm64_sys_futex;do_futex.cfi;futex_wait$8a3f"), "lock in f" },
		{ "f", "el0_svc_naked;SyS_nanosleep;schedule;__schedule", "timer in f" },
		{ "f", "__arm64_sys_clock_nanosleep", "timer in f" },
		{ "f", ARM("__arm64_compat_sys_rt_sigtimedwait_time64"), "other idle in f" },
		{ "f", X86("vfs_write;pipe_write;pipe_wait"), "pipe in f" },
		{ "f", X86("__x64_sys_fdatasync;xfs_file_fsync;xlog_wait_on_iclog.isra.0"),
		  "disk in f" },
		{ "f", X86("vfs_read;wait_on_page_bit_common;io_schedule"), "disk in f" },
		{ "f", X86("ext4_file_write_iter;down_write;rwsem_down_write_slowpath"),
		  "lock in f" },
		{ "f", X86("tcp_sendmsg;handle_mm_fault;filemap_fault;io_schedule"), "disk in f" },
		{ "f", X86("__do_sys_io_uring_enter;io_cqring_wait;io_schedule"), "poll in f" },
		{ "f", X86("tcp_sendmsg;try_to_free_pages;shrink_slab;mutex_lock"), "memory in f" },
		{ "f", "page_fault;handle_mm_fault;do_swap_page;io_schedule;schedule",
		  "memory in f" },
		{ "f", X86("__x64_sys_vfork;_do_fork;wait_for_completion_killable"), "child in f" },
		{ "f", X86("exit_to_user_mode_loop;get_signal;do_signal_stop"), "other in f" },
		{ "f;nanosleep|libc.so.6", X86("get_signal;do_signal_stop"), "other in f" },
		{ "f;epoll_wait|libc.so.6", X86("get_signal"), "other in f" },
		{ "", "ret_from_fork;kthread;worker_thread;schedule",
		  "other idle in worker_thread" },
		{ "", "kthread;worker_thread;process_one_work;flush;schedule", "other in flush" },

		{ "f", "retint_user;prepare_exit_to_usermode;exit_to_usermode_loop;schedule",
		  "runqueue in f" },
		{ "f", "work_pending;do_notify_resume;schedule;__schedule", "runqueue in f" },
		{ "f", "pipe_read;el1_irq;arm64_preempt_schedule_irq;__schedule", "runqueue in f" },
		{ "f", "do_futex;_cond_resched;__schedule;bpf_trace_run4;|bpf", "runqueue in f" },
	};

	check(scenes, G_N_ELEMENTS(scenes));
}

static void libraries_are_passed_over_and_refine_the_reason(void **state)
{
	static const struct scene scenes[] = {
		{ "run;std::mutex::lock;__gthread_mutex_lock;__pthread_mutex_lock", FUTEX,
		  "lock in run" },
		{ "run;std::condition_variable::wait<std::unique_lock<std::mutex> >;" COND, FUTEX,
		  "lock idle in run" },
		{ "lock_row;await;" COND, FUTEX, "lock in await" },
		{ "run;std::__1::__assoc_sub_state::wait|libc++.so.1;" COND, FUTEX, "lock in run" },
		{ "__libc_start_main;main;stop;__pthread_clockjoin_ex", FUTEX,
		  "child idle in stop" },
		{ "start_thread;serve;__pthread_clockjoin_ex", FUTEX, "child in serve" },
		{ "event_base_loop|libevent.so;on_read;poll", POLL, "poll in on_read" },
		{ "main;main_loop;poll", POLL, "poll idle in main_loop" },
		{ "main;flush;|app;fsync|libc.so.6", X86("__x64_sys_fsync"), "disk in flush" },
		{ "app::pay;parking_lot::raw_mutex::RawMutex::lock_slow;syscall", FUTEX,
		  "lock in app::pay" },
		{ "app::pool;<std::sys::sync::condvar::futex::Condvar>::wait;syscall", FUTEX,
		  "lock idle in app::pool" },
		{ "main.store;os.(*File).Sync;internal/poll.(*FD).Fsync;syscall.Syscall",
		  X86("__x64_sys_fsync"), "disk in main.store" },
		{ "runtime.sysmon;runtime.notetsleep;runtime.futex.abi0", FUTEX,
		  "timer idle in runtime.sysmon" },
		{ "runtime.findRunnable;runtime.gcstopm;runtime.stopm;runtime.notesleep", FUTEX,
		  "lock in runtime.stopm" },

		/* Android's recordings have no kernel frames. */
		{ "android::Looper::pollInner|libutils.so;__epoll_pwait|libc.so", "",
		  "poll idle in android::Looper::pollInner" },
		{ "draw;pthread_cond_wait|libc.so;__futex_wait_ex|libc.so;syscall|libc.so", "",
		  "lock idle in draw" },
	};

	check(scenes, G_N_ELEMENTS(scenes));
}

static void a_managed_program_waits_in_its_own_language(void **state)
{
	static const struct scene scenes[] = {
		{ "Shop.retry|[java];java.lang.Thread.sleep|[java];JVM_Sleep|libjvm.so;" COND,
		  FUTEX, "timer in Shop.retry" },
		{ "Shop.pay|[java];ObjectMonitor::enter|libjvm.so;" COND, FUTEX,
		  "lock in Shop.pay" },
		{ "Shop.pay|[java];" AQS ".acquire|[java];" PARK, FUTEX, "lock in Shop.pay" },
		{ "Shop.pay|[java];java.util.concurrent.FutureTask.get|[java];" PARK, FUTEX,
		  "lock in Shop.pay" },
		{ "java.util.concurrent.ThreadPoolExecutor.getTask|[java];" AQS
		  "$ConditionObject.await|[java];" PARK,
		  FUTEX, "lock idle in java.util.concurrent.ThreadPoolExecutor.getTask" },
		{ "Bag.borrow|[java];java.util.concurrent.SynchronousQueue.poll|[java];" PARK,
		  FUTEX, "lock in Bag.borrow" },

		{ "take|[python]|/srv/a.py;" PYTHON("Queue.get", "queue.py")
			  PYTHON("Condition.wait", "threading.py") SEMAPHORE,
		  FUTEX, "lock idle in take" },
		{ "pay|[python]|/srv/a.py;" PYTHON("Future.result", "concurrent/futures/_base.py")
			  PYTHON("Condition.wait", "threading.py") SEMAPHORE,
		  FUTEX, "lock in pay" },
		{ "spin|[python]|/srv/a.py;|python3.9;" COND, FUTEX, "lock in spin" },
		{ "ask|[python]|/srv/a.py;|python3.9;poll|libc.so.6", POLL, "network in ask" },
		{ PYTHON("query",
			 "site-packages/db.py") "execute|_db.so;PQgetResult|libpq.so.5;poll",
		  POLL, "network in query" },

		{ "rb_vm_exec|libruby.so;spin|[ruby]|/a.rb;|libruby.so;" COND, FUTEX,
		  "lock in spin" },
		{ "rb_vm_exec|libruby.so;take|[ruby]|/a.rb;Thread::Queue#pop|[ruby];" COND, FUTEX,
		  "lock idle in take" },
		{ "ask|[php]|/a.php;fread|[php];|php8.2;__poll|libc.so.6", POLL, "network in ask" },
	};

	check(scenes, G_N_ELEMENTS(scenes));
}

static void postgresql_waits_for_everything_in_epoll(void **state)
{
	static const struct scene scenes[] = {
		{ BACKEND "PortalRun;heap_update;ProcSleep;" LATCH, EPOLL, "lock in ProcSleep" },
		{ BACKEND "PortalRun;pg_sleep;" LATCH, EPOLL, "timer in pg_sleep" },
		{ BACKEND "PortalRun;gather;" LATCH, EPOLL, "poll in gather" },
		{ BACKEND "pq_getbyte;secure_read;" LATCH, EPOLL, "network idle in secure_read" },
		{ BACKEND "PortalRun;CopyFrom;secure_read;" LATCH, EPOLL,
		  "network in secure_read" },
		{ BACKEND "LWLockAcquire;PGSemaphoreLock;sem_wait", FUTEX,
		  "lock in LWLockAcquire" },
		{ "main;PostmasterMain;WalWriterMain;" LATCH, EPOLL, "poll idle in WalWriterMain" },
	};

	check(scenes, G_N_ELEMENTS(scenes));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_kernels_functions_give_the_reason),
		cmocka_unit_test(libraries_are_passed_over_and_refine_the_reason),
		cmocka_unit_test(a_managed_program_waits_in_its_own_language),
		cmocka_unit_test(postgresql_waits_for_everything_in_epoll),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
