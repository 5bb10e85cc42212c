/* Tells the program's own functions from those of the standard libraries and the runtimes. */
#include <string.h>

#include "collector/query/languages.h"
#include "collector/query/wait_names/rules.h"

/* clang-format off */
/* What starts any thread, and what ends any wait. */
static const char *const mute_functions[] = {
	"_start", "__libc_start_*", "__libc_init", "clone", "clone3", "__clone", "__clone3",
	"start_thread", "__start_thread", "__pthread_start", "*execute_native_thread_routine",
	"syscall", "__restore_rt", "__futex_*", "*lll_lock_wait*", "runtime.goexit", NULL,
};

static const char *const wrapper_dsos[] = {
	"libc.so*", "libc-2*", "libpthread*", "librt.so*", "librt-2*", "libdl.so*", "libdl-2*",
	"libm.so*", "libresolv*", "libnss_*", "ld-*", "linker", "linker64", "[vdso]", "libstdc++*",
	"libc++*", "libgcc_s*", "libstd-*", "libaio.so*", "liburing*", "libuv.so*", "libssl.so*",
	"libcrypto.so*", "libasan.so*", "libtsan.so*", "libjemalloc*", "libtcmalloc*", NULL,
};

static const char *const runtime_dsos[] = {
	"*.cpython-*", "*.abi3.so", "libjava.so", "libnio.so", "libnet.so", "libart.so",
	"libopenjdk*", "libglib-*", "libevent*", "libev.so*", "libgomp*", "libomp*", "libtbb*",
	"socket.so", NULL,
};

/* A static binary has the C library in its own file. */
static const char *const c_library[] = {
	"__*", "_IO_*", "_int_malloc", "_int_free*", "_dl_*", "pthread_*", "create_thread",
	"sem_wait", "sem_timedwait", "sem_clockwait", "do_futex_wait", "futex_wait*",
	"futex_abstimed_wait*", "lll_*", "mtx_lock", "cnd_wait", "cnd_timedwait", "thrd_*",
	"new_do_write", "malloc", "calloc", "realloc", "free", "memcpy", "memmove", "memset",
	"read", "readv", "pread", "pread64", "preadv*", "write", "writev", "pwrite", "pwrite64",
	"pwritev*", "open", "open64", "openat", "openat64", "close", "ioctl", "fcntl", "fcntl64",
	"flock", "lockf", "lockf64", "fsync", "fdatasync", "msync", "sync", "syncfs",
	"sync_file_range", "sendfile", "sendfile64", "splice", "recv", "recvfrom", "recvmsg",
	"recvmmsg", "send", "sendto", "sendmsg", "sendmmsg", "accept", "accept4", "connect",
	"getaddrinfo", "poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait*", "sleep",
	"usleep", "nanosleep", "clock_nanosleep", "sched_yield", "pause", "sigwait", "sigwaitinfo",
	"sigtimedwait", "sigsuspend", "wait", "wait4", "waitpid", "waitid", "vfork", "fork",
	"system", "do_system", "posix_spawn*", "pclose", "semop", "semtimedop", "msgrcv", "msgsnd",
	"mq_receive", "mq_timedreceive", "fread", "fwrite", "fgets", "fputs", "fflush", "fclose",
	"getc", "getchar", "getline", "getdelim", "puts", "printf", "fprintf", "vfprintf",
	"io_uring_*", "_io_uring_*", "io_getevents", NULL,
};

/* These look like a library's, but are the program's or have its lambda inlined into them. */
static const char *const own_functions[] = {
	"__pyx_*", "__*_MOD_*", "std::thread::_State_impl<*>::_M_run",
	"std::_Function_handler<*>::_M_invoke", "std::__*::__thread_proxy*",
	"std::__*::__function::__func<*", NULL,
};

static const char *const wrapper_functions[] = {
	/* C++ and Rust */
	"std::*", "core::*", "alloc::*", "boost::mutex::*", "boost::condition_variable*",
	"boost::unique_lock*", "boost::this_thread::*", "absl::*", "Absl*", "parking_lot*",
	"lock_api::*", "crossbeam*", "mio::*",
	/* Go */
	"runtime.futex*", "runtime.note*sleep*", "runtime.mPark", "runtime.usleep",
	"runtime.osyield", "runtime.epollwait", "runtime.lock*", "runtime.asmcgocall",
	"runtime.cgocall", "runtime/internal/*", "internal/*", "syscall.*", "golang.org/x/sys/*",
	/* libuv, GLib, nginx and PostgreSQL */
	"uv_*", "g_cond_wait*", "g_mutex_lock*", "ngx_thread_cond_wait", "ngx_thread_mutex_lock",
	"WaitEventSetWait*", "WaitLatch*", "PGSemaphoreLock", "ConditionVariable*Sleep",
	"pg_usleep", "pg_fsync*", "pg_fdatasync",
	/* HotSpot and Java */
	"os::Platform*", "Platform*::park*", "PlatformMonitor::*", "Parker::park", "Monitor::wait*",
	"PosixSemaphore::*", "*.misc.Unsafe.*", "java.util.concurrent.locks.*",
	"java.util.concurrent.*Queue*", "java.util.concurrent.*anagedBlock",
	"java.lang.Object.wait*", "java.lang.Thread.sleep*", "sun.nio.ch.*",
	/* CPython */
	"PyThread_*", "Condition.* (threading.py)", "* (selectors.py)", NULL,
};

static const char *const runtime_functions[] = {
	/* Rust */
	"tokio::*", "rayon_core::*",
	/* Go */
	"runtime.*", "runtime/*", "sync.*", "os.*", "os/*", "net.*", "net/*", "io.*", "io/*",
	"bufio.*", "bytes.*", "time.*", "fmt.*", "log.*", "log/*", "crypto/*", "encoding/*",
	"compress/*", "database/sql*", "path/filepath.*", "vendor/golang.org/*",
	/* Java */
	"java.*", "javax.*", "jdk.*", "sun.*", "com.sun.*", "android.os.*", "dalvik.*", "libcore.*",
	/* Python */
	"Py_*", "_Py*", "PyEval_*", "PyObject_*", "* (<frozen *",
	/* Node and Ruby */
	"* (node:*", "* (<internal:*", "* (*/lib/ruby/3.*", "* (*/lib/ruby/4.*", NULL,
};

/* An inlined function's name may lack its namespace, and then only its file tells. */
static const char *const wrapper_files[] = {
	"/usr/include/*", "*/include/c++/*", "/rustc/*", NULL,
};
/* clang-format on */

static enum frame_rank rank_of_managed(const struct frame_text *text, const char *name)
{
	bool is_builtin =
		!*text->file && (text->language == LANGUAGE_RUBY || text->language == LANGUAGE_PHP);

	if (!name)
		return RANK_MUTE;
	if (is_builtin || names_match(wrapper_functions, name))
		return RANK_WRAPPER;
	return python_library_file(text) || names_match(runtime_functions, name)
		       ? RANK_MANAGED_RUNTIME
		       : RANK_MANAGED_OWN;
}

static enum frame_rank rank_of_unnamed(const char *dso)
{
	return *dso == '[' || names_match(wrapper_dsos, dso) || names_match(runtime_dsos, dso) ||
			       dso_is_interpreter(dso)
		       ? RANK_MUTE
		       : RANK_UNNAMED_OWN;
}

enum frame_rank rank_of_user_frame(const struct frame_text *text, const char *name)
{
	if (text->language != LANGUAGE_NATIVE)
		return rank_of_managed(text, name);
	if (!name)
		return rank_of_unnamed(text->dso);
	if (names_match(mute_functions, name))
		return RANK_MUTE;
	if (names_match(wrapper_dsos, text->dso))
		return RANK_WRAPPER;

	bool in_runtime = dso_is_interpreter(text->dso) || names_match(runtime_dsos, text->dso);
	if (!in_runtime && names_match(own_functions, name))
		return RANK_OWN;
	/* A Rust thread's closure may be inlined into this. */
	if (strstr(name, "::__rust_begin_short_backtrace"))
		return RANK_RUNTIME;
	if (names_match(c_library, name) || names_match(wrapper_functions, name) ||
	    names_match(wrapper_files, text->file))
		return RANK_WRAPPER;
	return in_runtime || names_match(runtime_functions, name) ? RANK_RUNTIME : RANK_OWN;
}
