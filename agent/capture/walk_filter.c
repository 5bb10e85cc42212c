#include "agent/capture/walk_filter.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <glib.h>

static const unsigned char program[] __attribute__((aligned(8))) = {
#include "agent/bpf/walk_filter.bpf.inc"
};

struct walk_filter {
	struct bpf_object *object;
};

static bool load(struct bpf_object *object, const struct compiled_filter *compiled, int walker_fd)
{
	struct bpf_map *constants = bpf_object__find_map_by_name(object, ".rodata.filter");
	uint32_t first = 0;
	return bpf_map__set_initial_value(constants, compiled, sizeof(*compiled)) == 0 &&
	       bpf_object__load(object) == 0 &&
	       bpf_map_update_elem(bpf_object__find_map_fd_by_name(object, "walker"), &first,
				   &walker_fd, BPF_ANY) == 0;
}

WalkFilter *walk_filter_load(const struct compiled_filter *compiled, int walker_fd)
{
	WalkFilter *filter = g_new(WalkFilter, 1);
	filter->object = bpf_object__open_mem(program, sizeof(program), NULL);
	if (!filter->object || !load(filter->object, compiled, walker_fd))
		g_clear_pointer(&filter, walk_filter_free);
	return filter;
}

void walk_filter_free(WalkFilter *filter)
{
	if (!filter)
		return;
	bpf_object__close(filter->object);
	g_free(filter);
}

int walk_filter_program_fd(const WalkFilter *filter)
{
	return bpf_program__fd(bpf_object__find_program_by_name(filter->object, "perfleet_filter"));
}
