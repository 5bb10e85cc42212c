#include "agent/capture/ring.h"

#include <errno.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "agent/events/kernel_support.h"
#include "agent/host/host_clock.h"
#include "shared/files.h"

enum {
	STACKS_WATERMARK = 4 << 20
};

static void ring_clear(void *data)
{
	struct ring *ring = data;
	munmap(ring->page, getpagesize() + ring->size);
	close(ring->fd);
}

/* A wake-up costs as much as copying thirty stacks, and a mebibyte holds only sixty. */
static size_t watermark(size_t size, enum ring_kind kind)
{
	if (kind == RING_WAKEUP)
		return 1;
	bool large = kind == RING_STACKS && size / 2 >= STACKS_WATERMARK;
	return MAX(size / 4, large ? STACKS_WATERMARK : 0);
}

static struct error *ring_open(int cpu, size_t size, enum ring_kind kind, struct ring *ring)
{
	struct perf_event_attr attr = dummy_attr();
	attr.use_clockid = true;
	attr.clockid = SAMPLE_CLOCK;
	attr.watermark = true;
	attr.wakeup_watermark = watermark(size, kind);
	g_auto(Fd) fd = sys_perf_event_open(&attr, 0, cpu, -1, 0);
	if (fd < 0)
		return error_errno(errno, "opening the ring of CPU %d", cpu);

	/* The kernel overwrites a ring whose reader cannot say how far it has read. */
	int protection = kind == RING_WAKEUP ? PROT_READ : PROT_READ | PROT_WRITE;
	uint8_t *memory = mmap(NULL, getpagesize() + size, protection, MAP_SHARED, fd, 0);
	if (memory == MAP_FAILED)
		return error_errno(errno, "mapping a ring of %zu KiB for CPU %d", size >> 10, cpu);
	*ring = (struct ring){
		.cpu = cpu,
		.fd = fd_steal(&fd),
		.page = (struct perf_event_mmap_page *)memory,
		.data = memory + getpagesize(),
		.size = size,
	};
	return NULL;
}

struct error *rings_open(const GArray *cpus, size_t pages, enum ring_kind kind, GArray **rings)
{
	g_autoptr(GArray) opened = g_array_new(false, false, sizeof(struct ring));
	g_array_set_clear_func(opened, ring_clear);
	for (unsigned i = 0; i < cpus->len; i++) {
		struct ring ring;
		TRY(ring_open(g_array_index(cpus, int, i), pages * getpagesize(), kind, &ring));
		g_array_append_val(opened, ring);
	}
	*rings = g_steal_pointer(&opened);
	return NULL;
}

size_t ring_waiting(const struct ring *ring)
{
	/* Pairs with the kernel's barrier between writing records and moving the head. */
	return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE) - ring->page->data_tail;
}

void ring_copy(const struct ring *ring, size_t offset, void *out, size_t size)
{
	struct span ahead = ring_ahead(ring, offset);
	size_t before_wrap = MIN(size, ahead.size);
	memcpy(out, ahead.data, before_wrap);
	memcpy((uint8_t *)out + before_wrap, ring->data, size - before_wrap);
}

void ring_release(struct ring *ring, size_t size)
{
	/* The copies must be done before the kernel may write over their source. */
	__atomic_store_n(&ring->page->data_tail, ring->page->data_tail + size, __ATOMIC_RELEASE);
}

void ring_provoke_lost(const struct ring *ring)
{
	struct perf_event_attr attr = dummy_attr();
	attr.disabled = false;
	attr.comm = attr.sample_id_all = attr.use_clockid = true;
	attr.clockid = SAMPLE_CLOCK;
	attr.sample_type = NORMAL_SAMPLE_FIELDS;
	g_auto(Fd) fd = sys_perf_event_open(&attr, 0, ring->cpu, -1, 0);

	cpu_set_t before, there;
	CPU_ZERO(&there);
	CPU_SET(ring->cpu, &there);
	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring->fd) != 0 ||
	    sched_getaffinity(0, sizeof(before), &before) != 0 ||
	    sched_setaffinity(0, sizeof(there), &there) != 0)
		return;
	char name[16] = "";
	prctl(PR_GET_NAME, name);
	prctl(PR_SET_NAME, name);
	sched_setaffinity(0, sizeof(before), &before);
}
