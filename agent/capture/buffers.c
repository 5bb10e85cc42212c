#include "agent/capture/buffers.h"

#include <errno.h>
#include <unistd.h>

#include "agent/events/plan.h"
#include "agent/host/cpus.h"
#include "shared/log.h"

enum {
	RING_SIZE_MIN = 256 << 10,
	COPIES_PER_RING_MIN = 16,
	ALL_RINGS_SIZE = 16 << 20, /* many CPUs get smaller rings, down to the minimum */
};

struct sizes {
	size_t ring, queue;
	/*
	 * The bytes that wait before a busy reader is woken. A wake-up costs more than a hundred
	 * samples, and a busy reader also comes on its own timer.
	 */
	size_t batch;
};

static struct sizes default_sizes(const GPtrArray *plan)
{
	/* The queue is small here, since the unwind tables need memory too. */
	if (plan_stack_copy(plan))
		return (struct sizes){ 8 << 20, 20 << 20, 4 << 20 };
	if (plan_has_unbounded_rate(plan))
		return (struct sizes){ 4 << 20, 64 << 20, 768 << 10 };
	/* The first samples of a process bring copies of its stack. */
	if (plan_walks_stacks(plan))
		return (struct sizes){ 1 << 20, 20 << 20, 768 << 10 };
	return (struct sizes){ 512 << 10, 8 << 20, 768 << 10 };
}

static size_t default_pages(unsigned cpus, size_t size)
{
	while (size > RING_SIZE_MIN && size * cpus > ALL_RINGS_SIZE)
		size /= 2;
	return size / getpagesize();
}

static struct error *explain_limit(struct error *err)
{
	if (err && err->errnum == EMFILE)
		return error_wrap(err,
				  "the limit of descriptors is too low (ulimit -n, LimitNOFILE=)");
	if (err && err->errnum == EPERM)
		return error_wrap(err,
				  "the rings need more locked memory: lower -m, or raise `ulimit "
				  "-l` or kernel.perf_event_mlock_kb, or add CAP_IPC_LOCK");
	return err && err->errnum == ENOMEM ? error_wrap(err, "lower -m") : err;
}

/* Halves the rings until they fit in the locked memory that is left to this user. */
static struct error *open_default_rings(const GArray *cpus, size_t size, enum ring_kind kind,
					GArray **rings)
{
	for (size_t pages = default_pages(cpus->len, size);; pages /= 2) {
		struct error *err = rings_open(cpus, pages, kind, rings);
		if (!err && pages * getpagesize() < RING_SIZE_MIN)
			log_warning("locked memory is short, so each ring has only %zu KiB: raise "
				    "`ulimit -l` or kernel.perf_event_mlock_kb",
				    pages * getpagesize() >> 10);
		if (!err || err->errnum != EPERM || pages == 1)
			return err;
		error_free(err);
	}
}

struct error *buffers_fit_plan(const Buffers *buffers, bool may_shrink, GPtrArray *plan)
{
	size_t ring = buffers_ring_size(buffers);
	if (may_shrink)
		plan_limit_stack_copy(plan, MIN(ring / COPIES_PER_RING_MIN, STACK_COPY_MAX));
	if (ring >= 2 * (size_t)plan_stack_copy(plan))
		return NULL;
	return error_new(ERROR_USAGE,
			 "a ring of %zu KiB is too small for samples with %u bytes of stack: raise "
			 "-m, or lower the size in --call-graph dwarf,SIZE",
			 ring >> 10, plan_stack_copy(plan));
}

void buffers_warn_if_small(const Buffers *buffers, const GPtrArray *before, const GPtrArray *plan)
{
	unsigned cpus = buffers->rings->len;
	size_t ring = buffers_ring_size(buffers);
	size_t pages = default_pages(cpus, default_sizes(plan).ring);
	if (pages > default_pages(cpus, default_sizes(before).ring) && pages * getpagesize() > ring)
		log_warning("the rings keep their %zu KiB until a restart, which gives these "
			    "settings %zu KiB; until then, samples are lost sooner",
			    ring >> 10, pages * getpagesize() >> 10);
}

struct error *buffers_open(size_t pages, const GPtrArray *plan, Buffers **buffers)
{
	struct sizes sizes = default_sizes(plan);
	g_autoptr(GArray) cpus = NULL;
	TRY(cpus_present(&cpus));

	enum ring_kind kind = plan_stack_copy(plan) ? RING_STACKS : RING_RECORDS;
	g_autoptr(Buffers) made = g_new0(Buffers, 1);
	TRY(explain_limit(pages ? rings_open(cpus, pages, kind, &made->rings)
				: open_default_rings(cpus, sizes.ring, kind, &made->rings)));
	g_autoptr(Error) no_wakeup_rings = rings_open(cpus, 1, RING_WAKEUP, &made->wakeup_rings);
	if (no_wakeup_rings)
		made->wakeup_rings = g_array_new(false, false, sizeof(struct ring));

	size_t all_rings = buffers_ring_size(made) * cpus->len;
	/* Stacks are trimmed as they are drained, so it is enough that the rings' content fits. */
	size_t least = kind == RING_STACKS ? all_rings + all_rings / 4 : 2 * all_rings;
	TRY(explain_limit(
		drain_start(made->rings, MAX(sizes.queue, least), sizes.batch, &made->drain)));
	made->merge = merge_new();
	*buffers = g_steal_pointer(&made);
	return NULL;
}

void buffers_skip(Buffers *buffers, uint64_t time)
{
	struct drain_batch batch = drain_take(buffers->drain);
	merge_add(buffers->merge, &batch);
	for (struct record record; merge_next(buffers->merge, time, &record);)
		continue;
	merge_hold(buffers->merge);
	drain_give_back(buffers->drain);
}

void buffers_free(Buffers *buffers)
{
	if (!buffers)
		return;
	merge_free(buffers->merge);
	drain_free(buffers->drain);
	walk_outputs_free(buffers->walk_outputs);
	g_clear_pointer(&buffers->wakeup_rings, g_array_unref);
	g_clear_pointer(&buffers->rings, g_array_unref);
	g_free(buffers);
}
