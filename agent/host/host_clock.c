#include "agent/host/host_clock.h"

#include <dlfcn.h>
#include <gnu/lib-names.h>
#include <stdatomic.h>
#include <sys/timerfd.h>

#include "shared/files.h"
#include "shared/units.h"

enum {
	ANCHOR_TRIES = 4,
	PROC_FILE_MAX = 4096,
};

static struct {
	int (*read)(clockid_t clock, struct timespec *time);
	int64_t monotonic_shift, boot_shift; /* what this time namespace adds */
} kernel_clocks;

/* The offsets have a line "NAME SECONDS NANOSECONDS" for each clock. */
static int64_t namespace_shift(const char *offsets, const char *name)
{
	const char *line = strstr(offsets, name);
	if (!line)
		return 0;
	char *rest;
	int64_t seconds = g_ascii_strtoll(line + strlen(name), &rest, 10);
	return seconds * NS_PER_SECOND + g_ascii_strtoll(rest, NULL, 10);
}

static void *find_kernel_clocks(void *unused)
{
	/* A preloaded library can change what clock_gettime() says, but not the kernel's stamps. */
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	void *function = libc ? dlsym(libc, "clock_gettime") : NULL;
	kernel_clocks.read = function ? function : (void *)clock_gettime;

	g_autofree char *offsets = NULL;
	if (g_file_get_contents("/proc/self/timens_offsets", &offsets, NULL, NULL)) {
		kernel_clocks.monotonic_shift = namespace_shift(offsets, "monotonic");
		kernel_clocks.boot_shift = namespace_shift(offsets, "boottime");
	}
	return NULL;
}

static int64_t nanoseconds(struct timespec time)
{
	return time.tv_sec * NS_PER_SECOND + time.tv_nsec;
}

static int64_t read_clock(clockid_t clock)
{
	static GOnce once = G_ONCE_INIT;
	g_once(&once, find_kernel_clocks, NULL);

	struct timespec time;
	if (clock == CLOCK_REALTIME) {
		/* The wall clock is whatever programs on this host are told. */
		clock_gettime(clock, &time);
		return nanoseconds(time);
	}
	kernel_clocks.read(clock, &time);
	return nanoseconds(time) -
	       (clock == CLOCK_BOOTTIME ? kernel_clocks.boot_shift : kernel_clocks.monotonic_shift);
}

uint64_t host_clock_now(void)
{
	return read_clock(SAMPLE_CLOCK);
}

int64_t host_clock_boot(void)
{
	return read_clock(CLOCK_BOOTTIME);
}

int64_t host_clock_shift_of(uint32_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/timens_offsets", pid);
	g_autofree char *offsets = NULL;
	return g_file_get_contents(path, &offsets, NULL, NULL)
		       ? namespace_shift(offsets, "monotonic")
		       : 0;
}

static uint64_t read_counter(void)
{
#if defined(__x86_64__)
	return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
	uint64_t counter;
	__asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(counter));
	return counter;
#else
	return 0;
#endif
}

/*
 * The boot clock is ahead of the monotonic one by the time spent in suspend. Readings of that
 * differ by some nanoseconds, which must not make one chunk overlap the next.
 */
static int64_t steady_suspend_time(int64_t reading)
{
	static _Atomic int64_t steady;
	if (ABS(reading - steady) > NS_PER_MS)
		steady = reading;
	return steady;
}

struct clock_anchor host_clock_anchor(void)
{
	struct clock_anchor best = { 0 };
	uint64_t shortest = UINT64_MAX;
	for (int i = 0; i < ANCHOR_TRIES; i++) {
		uint64_t before = host_clock_now();
		struct clock_anchor anchor = { .boot_ns = host_clock_boot() };
		anchor.counter = read_counter();
		anchor.wall_ns = read_clock(CLOCK_REALTIME);
		uint64_t took = host_clock_now() - before;
		if (took < shortest) {
			shortest = took;
			best = anchor;
			best.monotonic_ns = before + took / 2;
		}
	}
	best.perf_ns = best.monotonic_ns;
	best.boot_ns = best.perf_ns + steady_suspend_time((int64_t)(best.boot_ns - best.perf_ns));
	return best;
}

int64_t host_clock_suspended(void)
{
	struct clock_anchor anchor = host_clock_anchor();
	return (int64_t)(anchor.boot_ns - anchor.perf_ns);
}

void host_clock_await_jump(int fd)
{
	/* Setting the timer again also makes it unreadable until the next jump. */
	const struct itimerspec never = { .it_value.tv_sec = INT64_MAX / NS_PER_SECOND };
	timerfd_settime(fd, TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET, &never, NULL);
}

int host_clock_watch_jumps(void)
{
	int fd = timerfd_create(CLOCK_REALTIME, TFD_CLOEXEC | TFD_NONBLOCK);
	host_clock_await_jump(fd);
	return fd;
}

struct error *host_boot_id(char **boot_id)
{
	static const char path[] = "/proc/sys/kernel/random/boot_id";
	g_autoptr(GBytes) content = NULL;
	TRY(file_read(path, PROC_FILE_MAX, &content));
	struct span text = span_of_bytes(content);
	if (text.size == 0 || !g_ascii_isalnum(text.data[0]))
		return error_new(ERROR_INVALID, "%s holds no boot id", path);
	*boot_id = g_strndup((const char *)text.data, MIN(text.size, BOOT_ID_MAX));
	/* It goes into a header and a file name. */
	(*boot_id)[strspn(*boot_id, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-")] = '\0';
	return NULL;
}
