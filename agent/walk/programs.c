#include "agent/walk/programs.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <malloc.h>
#include <sys/mman.h>

typedef struct bpf_object BpfObject;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(BpfObject, bpf_object__close)

static const unsigned char entry_object[] __attribute__((aligned(8))) = {
#include "agent/bpf/entry.bpf.inc"
};

static const unsigned char native_object[] __attribute__((aligned(8))) = {
#include "agent/bpf/native.bpf.inc"
};

/* A tail call cannot leave a program type, so each type has its own copy of every program. */
struct program_type {
	enum bpf_prog_type type;
	const char *state, *programs; /* its maps */
};

enum {
	TICKS,
	HITS,
	PROBES,
	WAITS,
	WAIT_PROBES,
	PROGRAM_TYPES,
};

static const struct program_type types[] = {
	[TICKS] = { BPF_PROG_TYPE_PERF_EVENT, "tick_state", "tick_programs" },
	[HITS] = { BPF_PROG_TYPE_TRACEPOINT, "hit_state", "hit_programs" },
	[PROBES] = { BPF_PROG_TYPE_KPROBE, "probe_state", "probe_programs" },
	[WAITS] = { BPF_PROG_TYPE_RAW_TRACEPOINT, "wait_state", "wait_programs" },
	[WAIT_PROBES] = { BPF_PROG_TYPE_KPROBE, "wait_state", "wait_probe_programs" },
};

static const struct {
	const char *name;
	unsigned type;
} entries[] = {
	[ENTRY_TICK] = { "perfleet_tick", TICKS },
	[ENTRY_MARKED] = { "perfleet_marked", TICKS },
	[ENTRY_HIT] = { "perfleet_hit", HITS },
	[ENTRY_RATIONED] = { "perfleet_rationed", HITS },
	[ENTRY_PROBE] = { "perfleet_probe", PROBES },
	[ENTRY_RATIONED_PROBE] = { "perfleet_rationed_probe", PROBES },
	[ENTRY_WAIT] = { "perfleet_wait", WAITS },
	[ENTRY_WAIT_PROBE] = { "perfleet_wait_probe", WAIT_PROBES },
};

static const char *const shared_maps[] = { "spaces",     "settings",  "rules",   "rows",
					   "code_pages", "seen_code", "outputs", "wakeups" };

struct walk_programs {
	/* Between them, these two own all shared maps. */
	BpfObject *entry, *native;
	struct span objects[WALK_PROGRAMS_MAX]; /* those that are loaded */
	bool serves[PROGRAM_TYPES];
	struct walk_maps maps;
	struct ring_buffer *wakeups;
	struct clock_ticks *clocks;
	unsigned clock_count;
	int wait_stacks_fd, next_wait_fd;
};

static int map_fd(const WalkPrograms *programs, const char *name)
{
	int fd = bpf_object__find_map_fd_by_name(programs->entry, name);
	return fd < 0 && programs->native ? bpf_object__find_map_fd_by_name(programs->native, name)
					  : fd;
}

static bool share_map(BpfObject *object, const char *name, int fd)
{
	struct bpf_map *map = bpf_object__find_map_by_name(object, name);
	return fd < 0 || !map || bpf_map__reuse_fd(map, fd) == 0;
}

/* NULL with errno set. */
static BpfObject *load_walker(const WalkPrograms *programs, const struct program_type *type,
			      uint32_t number, struct span file)
{
	g_autoptr(BpfObject) object = bpf_object__open_mem(file.data, file.size, NULL);
	if (!object || !share_map(object, "walk_state", map_fd(programs, type->state)))
		return NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(shared_maps); i++)
		if (!share_map(object, shared_maps[i], map_fd(programs, shared_maps[i])))
			return NULL;
	if (type >= &types[WAITS] && !(share_map(object, "wait_stacks", programs->wait_stacks_fd) &&
				       share_map(object, "next_wait", programs->next_wait_fd)))
		return NULL;
	struct bpf_program *program = bpf_object__find_program_by_name(object, "perfleet_walk");
	if (bpf_program__set_type(program, type->type) != 0 || bpf_object__load(object) != 0)
		return NULL;
	int fd = bpf_program__fd(program);
	if (bpf_map_update_elem(map_fd(programs, type->programs), &number, &fd, BPF_ANY) != 0)
		return NULL;
	return g_steal_pointer(&object);
}

/* The array of programs keeps it loaded. */
static struct error *add_walker(const WalkPrograms *programs, const struct program_type *type,
				uint32_t number, struct span file)
{
	g_autoptr(BpfObject) object = load_walker(programs, type, number, file);
	return object ? NULL : error_errno(errno, "loading a BPF program");
}

static void *map_array(const WalkPrograms *programs, const char *name, size_t size)
{
	void *memory =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, map_fd(programs, name), 0);
	return memory == MAP_FAILED ? NULL : memory;
}

static void unmap_array(void *memory, size_t size)
{
	if (memory)
		munmap(memory, size);
}

static int ignore_wakeup(void *context, void *data, size_t size)
{
	return 0;
}

/* False with errno set. */
static bool start(WalkPrograms *programs, int marks_fd)
{
	programs->objects[0] = (struct span){ native_object, sizeof(native_object) };
	programs->clock_count = MAX(libbpf_num_possible_cpus(), 1) * CLOCKS_PER_CPU;
	programs->entry = bpf_object__open_mem(entry_object, sizeof(entry_object), NULL);
	if (!programs->entry || !share_map(programs->entry, "marks", marks_fd) ||
	    bpf_map__set_max_entries(bpf_object__find_map_by_name(programs->entry, "clocks"),
				     programs->clock_count) != 0 ||
	    bpf_object__load(programs->entry) != 0)
		return false;
	programs->serves[TICKS] = true;
	programs->native = load_walker(programs, &types[TICKS], 0, programs->objects[0]);
	if (!programs->native)
		return false;
	struct walk_maps *maps = &programs->maps;
	*maps = (struct walk_maps){
		.spaces = map_array(programs, "spaces", SPACE_SLOTS * sizeof(struct space)),
		.rules = map_array(programs, "rules", sizeof(struct walk_rules)),
		.rows = map_array(programs, "rows", ROW_SEGMENTS * sizeof(struct row_segment)),
		.settings = map_array(programs, "settings", sizeof(struct walk_settings)),
		.code_pages_fd = map_fd(programs, "code_pages"),
		.processes_fd = map_fd(programs, "processes"),
		.outputs_fd = map_fd(programs, "outputs"),
		.cgroup_fd = map_fd(programs, "target_cgroup"),
	};
	programs->wakeups =
		ring_buffer__new(map_fd(programs, "wakeups"), ignore_wakeup, NULL, NULL);
	programs->clocks =
		map_array(programs, "clocks", programs->clock_count * sizeof(struct clock_ticks));
	return programs->clocks && maps->spaces && maps->rules && maps->rows && maps->settings &&
	       programs->wakeups;
}

static int print_log(enum libbpf_print_level level, const char *format, va_list arguments)
{
	return level == LIBBPF_DEBUG ? 0 : vfprintf(stderr, format, arguments);
}

void set_libbpf_log(void)
{
	libbpf_set_print(g_getenv("PERFLEET_BPF_LOG") ? print_log : NULL);
}

uint64_t per_cpu_counter_sum(int fd)
{
	uint32_t first = 0;
	int cpus = MAX(libbpf_num_possible_cpus(), 1);
	g_autofree uint64_t *counts = g_new0(uint64_t, cpus);
	bpf_map_lookup_elem(fd, &first, counts);
	uint64_t sum = 0;
	for (int i = 0; i < cpus; i++)
		sum += counts[i];
	return sum;
}

struct error *walk_programs_load(int marks_fd, WalkPrograms **programs)
{
	WalkPrograms *made = g_new0(WalkPrograms, 1);
	set_libbpf_log();
	if (!start(made, marks_fd)) {
		struct error *err = error_errno(errno, "loading the BPF programs");
		walk_programs_free(made);
		return err;
	}
	malloc_trim(0); /* libbpf has read all of the kernel's types */
	*programs = made;
	return NULL;
}

void walk_programs_free(WalkPrograms *programs)
{
	if (!programs)
		return;
	ring_buffer__free(programs->wakeups);
	unmap_array(programs->maps.spaces, SPACE_SLOTS * sizeof(struct space));
	unmap_array(programs->maps.rules, sizeof(struct walk_rules));
	unmap_array(programs->maps.rows, ROW_SEGMENTS * sizeof(struct row_segment));
	unmap_array(programs->maps.settings, sizeof(struct walk_settings));
	unmap_array(programs->clocks, programs->clock_count * sizeof(struct clock_ticks));
	bpf_object__close(programs->native);
	bpf_object__close(programs->entry);
	g_free(programs);
}

const struct walk_maps *walk_programs_maps(const WalkPrograms *programs)
{
	return &programs->maps;
}

int walk_programs_entry_fd(const WalkPrograms *programs, enum entry_program entry)
{
	return bpf_program__fd(
		bpf_object__find_program_by_name(programs->entry, entries[entry].name));
}

struct error *walk_programs_add(WalkPrograms *programs, unsigned number, struct span object)
{
	g_assert(number < WALK_PROGRAMS_MAX);
	if (programs->objects[number].data)
		return NULL;
	for (unsigned type = 0; type < PROGRAM_TYPES; type++)
		if (programs->serves[type])
			TRY(add_walker(programs, &types[type], number, object));
	programs->objects[number] = object;
	return NULL;
}

struct error *walk_programs_serve(WalkPrograms *programs, enum entry_program entry)
{
	unsigned type = entries[entry].type;
	for (unsigned i = 0; !programs->serves[type] && i < WALK_PROGRAMS_MAX; i++)
		if (programs->objects[i].data)
			TRY(add_walker(programs, &types[type], i, programs->objects[i]));
	programs->serves[type] = true;
	return NULL;
}

void walk_programs_unload(WalkPrograms *programs, enum entry_program entry)
{
	unsigned type = entries[entry].type;
	for (uint32_t i = 0; programs->serves[type] && i < WALK_PROGRAMS_MAX; i++)
		if (programs->objects[i].data)
			bpf_map_delete_elem(map_fd(programs, types[type].programs), &i);
	programs->serves[type] = false;
}

void walk_programs_set_wait_maps(WalkPrograms *programs, int stacks_fd, int next_wait_fd)
{
	walk_programs_unload(programs, ENTRY_WAIT);
	walk_programs_unload(programs, ENTRY_WAIT_PROBE);
	programs->wait_stacks_fd = stacks_fd;
	programs->next_wait_fd = next_wait_fd;
}

int walk_programs_wakeup_fd(const WalkPrograms *programs)
{
	return ring_buffer__epoll_fd(programs->wakeups);
}

void walk_programs_clear_wakeup(WalkPrograms *programs)
{
	ring_buffer__consume(programs->wakeups);
}

uint64_t walk_programs_skipped_ns(const WalkPrograms *programs, unsigned cpu, uint64_t id)
{
	size_t index = (size_t)cpu * CLOCKS_PER_CPU + id % CLOCKS_PER_CPU;
	if (index >= programs->clock_count)
		return 0;
	struct clock_ticks *clock = &programs->clocks[index];
	if (clock->id != id) {
		*clock = (struct clock_ticks){ 0 };
		__atomic_store_n(&clock->id, id, __ATOMIC_RELEASE);
	}
	return __atomic_load_n(&clock->skipped_ns, __ATOMIC_RELAXED);
}

uint64_t walk_programs_skipped_hits(const WalkPrograms *programs)
{
	uint64_t sum = 0;
	for (enum entry_program entry = ENTRY_HIT; entry < G_N_ELEMENTS(entries); entry++) {
		struct bpf_prog_info info = { 0 };
		uint32_t size = sizeof(info);
		bpf_obj_get_info_by_fd(walk_programs_entry_fd(programs, entry), &info, &size);
		sum += info.recursion_misses;
	}
	return sum;
}
