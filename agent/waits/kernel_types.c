#include "agent/waits/kernel_types.h"

#include <bpf/btf.h>
#include <string.h>

enum {
	INTERRUPT_MASK = 0x00ff0000,
	/* Where those bits count how often interrupts have been disabled. */
	HIGHER_INTERRUPT_MASK = 0x7f000000,
};

struct variable {
	const struct btf_type *type; /* NULL if there is none */
	__u32 offset;
};

static bool has_name(const struct btf *btf, __u32 name_offset, const char *name)
{
	return strcmp(btf__name_by_offset(btf, name_offset), name) == 0;
}

static struct variable find_per_cpu(const struct btf *btf, const char *name)
{
	int id = btf__find_by_name_kind(btf, ".data..percpu", BTF_KIND_DATASEC);
	const struct btf_type *section = id > 0 ? btf__type_by_id(btf, id) : NULL;
	for (int i = 0; section && i < btf_vlen(section); i++) {
		const struct btf_var_secinfo *entry = &btf_var_secinfos(section)[i];
		const struct btf_type *variable = btf__type_by_id(btf, entry->type);
		if (has_name(btf, variable->name_off, name))
			return (struct variable){ btf__type_by_id(btf, variable->type),
						  entry->offset };
	}
	return (struct variable){ 0 };
}

/* It may lie in members that have no name. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the kernel's struct. */
static struct variable find_member(const struct btf *btf, struct variable outer, const char *name)
{
	for (int i = 0; outer.type && btf_is_composite(outer.type) && i < btf_vlen(outer.type);
	     i++) {
		const struct btf_member *member = &btf_members(outer.type)[i];
		struct variable inner = { btf__type_by_id(btf, member->type),
					  outer.offset + btf_member_bit_offset(outer.type, i) / 8 };
		if (!member->name_off)
			inner = find_member(btf, inner, name);
		else if (!has_name(btf, member->name_off, name))
			continue;
		if (inner.type)
			return inner;
	}
	return (struct variable){ 0 };
}

struct kernel_types kernel_types_read(void)
{
	struct kernel_types types = { INTERRUPT_MASK };
	struct btf *btf = btf__load_vmlinux_btf();
	if (!btf)
		return types;
	if (find_per_cpu(btf, "local_interrupt_disable_state").type)
		types.interrupt_mask = HIGHER_INTERRUPT_MASK;
	struct variable queues = find_per_cpu(btf, "runqueues");
	struct variable count = find_per_cpu(btf, "__preempt_count");
	if (!count.type) /* from Linux 6.2 to 6.14 */
		count = find_member(btf, find_per_cpu(btf, "pcpu_hot"), "preempt_count");
	if (queues.type && count.type)
		types.preempt_count_at = (int32_t)(count.offset - queues.offset);
	struct variable task = { btf__type_by_id(
		btf, btf__find_by_name_kind(btf, "task_struct", BTF_KIND_STRUCT)) };
	types.throttles_threads = find_member(btf, task, "throttled").type;
	btf__free(btf);
	return types;
}
