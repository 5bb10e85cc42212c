#include "agent/capture/hotplug.h"

#include <errno.h>
#include <linux/netlink.h>
#include <sys/socket.h>

#include "agent/events/kernel_support.h"
#include "agent/host/cpus.h"
#include "shared/files.h"

enum {
	KERNEL_UEVENT_GROUP = 1
};

struct hotplug {
	const GArray *rings;
	GArray *known; /* int: the CPUs that have been present */
	int uevent_fd;
	int *sentinels; /* for each ring: a counter whose time stops when its CPU does, or -1 */
};

static int open_uevent_socket(void)
{
	struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = KERNEL_UEVENT_GROUP };
	g_auto(Fd) fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK,
			       NETLINK_KOBJECT_UEVENT);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) != 0)
		return -1;
	return fd_steal(&fd);
}

static int open_sentinel(const Hotplug *hotplug, unsigned ring_index)
{
	struct perf_event_attr attr = dummy_attr();
	attr.disabled = false;
	attr.read_format = PERF_FORMAT_TOTAL_TIME_ENABLED;
	return sys_perf_event_open(
		&attr, -1, g_array_index(hotplug->rings, struct ring, ring_index).cpu, -1, 0);
}

Hotplug *hotplug_new(const GArray *rings)
{
	Hotplug *hotplug = g_new0(Hotplug, 1);
	hotplug->rings = rings;
	hotplug->uevent_fd = open_uevent_socket();
	hotplug->sentinels = g_new(int, rings->len);
	hotplug->known = g_array_new(false, false, sizeof(int));
	for (unsigned i = 0; i < rings->len; i++) {
		hotplug->sentinels[i] = open_sentinel(hotplug, i);
		g_array_append_val(hotplug->known, g_array_index(rings, struct ring, i).cpu);
	}
	return hotplug;
}

void hotplug_free(Hotplug *hotplug)
{
	if (!hotplug)
		return;
	for (unsigned i = 0; i < hotplug->rings->len; i++)
		fd_close(hotplug->sentinels[i]);
	g_array_unref(hotplug->known);
	g_free(hotplug->sentinels);
	fd_close(hotplug->uevent_fd);
	g_free(hotplug);
}

int hotplug_fd(const Hotplug *hotplug)
{
	return hotplug->uevent_fd;
}

bool hotplug_read_uevents(Hotplug *hotplug)
{
	char head[128]; /* a message starts with ACTION@PATH */
	bool changed = false;
	ssize_t size;
	while ((size = recv(hotplug->uevent_fd, head, sizeof(head) - 1, 0)) > 0) {
		head[size] = '\0';
		changed |= strstr(head, "@/devices/system/cpu/") != NULL;
	}
	return changed || errno == ENOBUFS;
}

bool hotplug_cpus_added(Hotplug *hotplug)
{
	g_autoptr(GArray) present = NULL;
	error_free(cpus_present(&present));
	unsigned before = hotplug->known->len;
	for (unsigned i = 0; present && i < present->len; i++)
		if (!cpus_contain(hotplug->known, g_array_index(present, int, i)))
			g_array_append_val(hotplug->known, g_array_index(present, int, i));
	return hotplug->known->len > before;
}

static uint64_t time_enabled(int sentinel)
{
	uint64_t values[2];
	return read(sentinel, values, sizeof(values)) == sizeof(values) ? values[1] : 0;
}

static bool is_ticking(int sentinel)
{
	uint64_t first = time_enabled(sentinel);
	if (time_enabled(sentinel) != first)
		return true;
	/* Some machines' scheduler clocks move only once in a tick. */
	g_usleep(G_USEC_PER_SEC / 50);
	return time_enabled(sentinel) != first;
}

bool hotplug_cpu_returned(Hotplug *hotplug, unsigned ring_index)
{
	int *sentinel = &hotplug->sentinels[ring_index];
	if (*sentinel >= 0 && is_ticking(*sentinel))
		return false;
	fd_close(*sentinel);
	*sentinel = open_sentinel(hotplug, ring_index);
	return *sentinel >= 0;
}
