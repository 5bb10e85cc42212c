#include "agent/walk/outside.h"

#include <bpf/bpf.h>

#include "agent/bpf/native_step.bpf.h"

enum {
	COPY_CREDIT = 1 << 20
};

WALK_STATE_MAP(walk_state);

/* A helper has no argument for these. */
static const struct outside_walk *running;
static struct memory *running_memory;

long outside_read(void *out, __u32 size, __u64 address)
{
	if (memory_read(running_memory, address, out, size))
		return 0;
	memset(out, 0, size);
	return -EFAULT;
}

long outside_send(const void *part, __u64 size)
{
	parts_add(running->parts, 0, running->tid, (struct span){ part, size });
	return 0;
}

#undef bpf_map_lookup_elem

void *outside_find_block(const void *page)
{
	static __u32 block;
	return bpf_map_lookup_elem(running->maps->code_pages_fd, page, &block) == 0 ? &block : NULL;
}

/* A map that is not shared with the kernel is made at its first use, and kept. */
void *outside_element(void **values, size_t count, size_t size, __u32 index)
{
	if (!*values)
		*values = g_malloc0_n(count, size);
	return index < count ? (char *)*values + index * size : NULL;
}

static void start_walk(struct walk *walk, const struct outside_walk *outside)
{
	/* Cached rules go by the id of a space, which another walker may have had. */
	memset(walk, 0, sizeof(*walk));
	memcpy(walk->registers, outside->thread->registers, sizeof(walk->registers));
	walk->flags = FRAME_INTERRUPTED;
	walk->thread_pointer = outside->thread->thread_pointer;
	walk->tid = outside->tid;
	walk->tgid = outside->pid;
	walk->outcome = STEP_COPY;
	walk->main_stack_end = outside->thread->main_stack_end;
	walk->address_mask = outside->space->address_mask;
	walk->copy_credit = COPY_CREDIT;
	walk->window_address = NO_WINDOW;
	walk->part =
		(struct part_header){ .sp = walk->registers[REG_SP], .space = outside->space->id };
}

void outside_walk_run(void *context, struct memory *memory)
{
	static struct walk walk;
	running = context;
	running_memory = memory;
	spaces.value = running->maps->spaces;
	rules.value = running->maps->rules;
	rows.value = (struct row_segment *)running->maps->rows;
	walk_state.value = &walk;
	start_walk(&walk, running);
	running->runtime->walk_outside(NULL);
}
