#include "agent/waits/kernel_waits.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <malloc.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/bpf/wait_abi.h"
#include "agent/capture/live_record.h"
#include "agent/host/procfs.h"
#include "agent/symbols/kallsyms.h"
#include "agent/unwind/architecture.h"
#include "agent/waits/kernel_types.h"
#include "shared/files.h"
#include "shared/units.h"

/* A ring has to hold a burst of stacks, and copies are large. */
#define BURST_NS (2 * NS_PER_SECOND)
#define BURST_OF_COPIES_NS (200 * NS_PER_MS)

enum {
	THROTTLES_PER_CPU = 256,
	SNAPSHOT_READ_SIZE = 32 << 10,
	/* The header, and the five fields of every sample. */
	FIXED_FIELDS_SIZE = RECORD_HEADER_SIZE + 5 * sizeof(uint64_t),
};

static const unsigned char object_file[] __attribute__((aligned(8))) = {
#include "agent/bpf/waits.bpf.inc"
};

static const char *const hooks[] = { "perfleet_leave", "perfleet_wake", "perfleet_new",
				     "perfleet_new_program", "perfleet_last_sums" };
static const char *const throttle_probes[] = { "perfleet_unthrottle_probe",
					       "perfleet_throttle_probe" };
/* GCC may have given it another name. */
static const char *const switch_functions[] = { "finish_task_switch.isra.0", "finish_task_switch" };

struct kernel_waits {
	const Target *target;
	struct kernel_types types;
	struct bpf_object *object;
	struct wait_settings *settings; /* the map's own memory */
	GPtrArray *links;
	struct bpf_link *iterator;
	bool by_kprobe; /* that is how a wait's end is seen */
	bool sees_throttles;
	WalkPrograms *walk;
	GHashTable *outputs; /* from a counter's id to its enum event_role */
	uint64_t lost;
	WaitHistory *history;
};

static struct bpf_program *program_named(const KernelWaits *waits, const char *name)
{
	return bpf_object__find_program_by_name(waits->object, name);
}

static int map_fd(const KernelWaits *waits, const char *name)
{
	return bpf_object__find_map_fd_by_name(waits->object, name);
}

/* False with errno set. */
static bool load_object(KernelWaits *waits)
{
	waits->object = bpf_object__open_mem(object_file, sizeof(object_file), NULL);
	if (!waits->object)
		return false;
	bpf_map__set_max_entries(bpf_object__find_map_by_name(waits->object, "throttles"),
				 waits->types.throttles_threads
					 ? 1
					 : MAX(libbpf_num_possible_cpus(), 4) * THROTTLES_PER_CPU);
	const TaskFilter *filter = waits->target->filter;
	struct bpf_map *marks = bpf_object__find_map_by_name(waits->object, "marks");
	return (!filter || bpf_map__reuse_fd(marks, task_filter_marks_fd(filter)) == 0) &&
	       bpf_object__load(waits->object) == 0;
}

static void destroy_link(void *link)
{
	bpf_link__destroy(link);
}

static bool keep_link(KernelWaits *waits, struct bpf_link *link)
{
	if (link)
		g_ptr_array_add(waits->links, link);
	return link;
}

static bool attach(KernelWaits *waits, const char *name)
{
	return keep_link(waits, bpf_program__attach(program_named(waits, name)));
}

/* All or none. */
static bool attach_all(KernelWaits *waits, const char *const *names, size_t count)
{
	int before = (int)waits->links->len;
	for (size_t i = 0; i < count; i++) {
		if (!attach(waits, names[i])) {
			int errnum = errno;
			g_ptr_array_set_size(waits->links, before);
			errno = errnum;
			return false;
		}
	}
	return true;
}

/* Otherwise libbpf would define one in tracefs, where it outlives a killed agent. */
static bool has_kprobes(void)
{
	return access("/sys/bus/event_source/devices/kprobe", F_OK) == 0;
}

static bool attach_to_switch_in(KernelWaits *waits)
{
	if (attach(waits, "perfleet_back"))
		return true;
	if (!has_kprobes())
		return false;
	struct bpf_program *probe = program_named(waits, "perfleet_back_probe");
	for (size_t i = 0; !waits->by_kprobe && i < G_N_ELEMENTS(switch_functions); i++)
		waits->by_kprobe = keep_link(
			waits, bpf_program__attach_kprobe(probe, false, switch_functions[i]));
	return waits->by_kprobe;
}

static struct error *attach_hooks(KernelWaits *waits)
{
	if (!attach_to_switch_in(waits))
		return error_new(ERROR_FAILED, "it needs Linux 6.16, or kprobes");
	waits->iterator = bpf_program__attach(program_named(waits, "perfleet_snapshot"));
	if (!waits->iterator || !attach_all(waits, hooks, G_N_ELEMENTS(hooks)))
		return error_errno(errno, "attaching to the scheduler");
	attach(waits, "perfleet_rx"); /* a kernel may have no network */
	waits->sees_throttles = waits->types.throttles_threads ||
				(has_kprobes() &&
				 attach_all(waits, throttle_probes, G_N_ELEMENTS(throttle_probes)));
	return NULL;
}

static struct error *write_settings(KernelWaits *waits)
{
	void *memory = mmap(NULL, sizeof(*waits->settings), PROT_READ | PROT_WRITE, MAP_SHARED,
			    map_fd(waits, "wait_settings"), 0);
	if (memory == MAP_FAILED)
		return error_errno(errno, "mapping the BPF programs' settings");
	struct wait_settings *settings = waits->settings = memory;
	struct stat namespace;
	if (stat("/proc/self/ns/pid", &namespace) != 0)
		return error_errno(errno, "reading /proc/self/ns/pid");
	settings->pid_namespace = procfs_in_pid_namespace() ? namespace.st_ino : 0;
	settings->target = waits->target->kind == TARGET_HOST     ? WAITS_OF_ALL
			   : waits->target->kind == TARGET_CGROUP ? WAITS_OF_CGROUP
								  : WAITS_OF_MARKED;
	settings->interrupt_mask = waits->types.interrupt_mask;
	settings->preempt_count_at = waits->types.preempt_count_at;
	return NULL;
}

static struct error *check_host(const Target *target, const struct kernel_support *support)
{
	if (!architecture_native())
		return error_new(ERROR_FAILED, "it needs x86-64 or arm64");
	if (!support->lost_counters)
		return error_new(ERROR_FAILED, "it needs Linux 6.0");
	if (!support->whole_host || (target_kind_is_tasks(target->kind) && !target->filter))
		return error_new(ERROR_DENIED, "it needs root, or CAP_BPF and CAP_PERFMON");
	return NULL;
}

struct error *kernel_waits_load(const Target *target, const struct kernel_support *support,
				KernelWaits **waits)
{
	TRY(check_host(target, support));
	g_autoptr(KernelWaits) made = g_new0(KernelWaits, 1);
	made->target = target;
	made->links = g_ptr_array_new_with_free_func(destroy_link);
	made->outputs = g_hash_table_new(NULL, NULL);
	set_libbpf_log();
	made->types = kernel_types_read();
	if (!load_object(made))
		return error_errno(errno, errno == EPERM
						  ? "it needs root, or CAP_BPF and CAP_PERFMON"
						  : "it needs a kernel with BPF events and BTF");
	TRY(write_settings(made));
	TRY(attach_hooks(made));
	malloc_trim(0); /* libbpf has read all of the kernel's types */
	made->history = wait_history_new(KALLSYMS_PATH);
	*waits = g_steal_pointer(&made);
	return NULL;
}

void kernel_waits_free(KernelWaits *waits)
{
	if (!waits)
		return;
	if (waits->walk)
		walk_programs_set_wait_maps(waits->walk, -1, -1);
	g_ptr_array_unref(waits->links);
	bpf_link__destroy(waits->iterator);
	if (waits->settings)
		munmap(waits->settings, sizeof(*waits->settings));
	bpf_object__close(waits->object);
	g_hash_table_unref(waits->outputs);
	wait_history_free(waits->history);
	g_free(waits);
}

bool kernel_waits_see_throttles(const KernelWaits *waits)
{
	return waits->sees_throttles;
}

static struct error *hand_over_to(KernelWaits *waits, enum entry_program entry, const char *array)
{
	TRY(walk_programs_serve(waits->walk, entry));
	int first = 0, fd = walk_programs_entry_fd(waits->walk, entry);
	if (bpf_map_update_elem(map_fd(waits, array), &first, &fd, BPF_ANY) != 0)
		return error_errno(errno, "linking the BPF programs for waits and for stacks");
	return NULL;
}

struct error *kernel_waits_prepare_walk(KernelWaits *waits, KernelWalk *walk)
{
	if (!walk)
		return NULL;
	if (!waits->walk) {
		waits->walk = kernel_walk_programs(walk);
		walk_programs_set_wait_maps(waits->walk, map_fd(waits, "wait_stacks"),
					    map_fd(waits, "next_wait"));
	}
	TRY(hand_over_to(waits, ENTRY_WAIT, "walk_entry"));
	return waits->by_kprobe ? hand_over_to(waits, ENTRY_WAIT_PROBE, "probe_walk_entry") : NULL;
}

static struct error *connect_group(KernelWaits *waits, const CounterGroup *group, const char *array)
{
	for (unsigned i = 0; i < group->counters->len; i++) {
		const struct open_counter *counter =
			&g_array_index(group->counters, struct open_counter, i);
		uint32_t cpu = counter->identity.cpu;
		g_hash_table_insert(waits->outputs, GSIZE_TO_POINTER(counter->own_id),
				    GINT_TO_POINTER(counter_group_leader(group)->role));
		if (bpf_map_update_elem(map_fd(waits, array), &cpu, &counter->fd, BPF_ANY) != 0)
			return error_errno(errno, "connecting the output of waits on CPU %u", cpu);
	}
	return NULL;
}

struct error *kernel_waits_connect(KernelWaits *waits, const Counters *counters)
{
	struct stat cgroup;
	if (waits->target->kind == TARGET_CGROUP && fstat(waits->target->cgroup_fd, &cgroup) == 0)
		waits->settings->cgroup = cgroup.st_ino;
	const struct perf_event_attr *attr = &counters->kernel_waits->attr;
	waits->settings->walks = attr_walks_stacks(attr);
	waits->settings->burst_ns = attr_copies_stacks(attr) ? BURST_OF_COPIES_NS : BURST_NS;
	for (unsigned i = 0; i < counters->groups->len; i++) {
		const CounterGroup *group = counters->groups->pdata[i];
		enum event_role role = counter_group_leader(group)->role;
		if (role_is_for_waits(role))
			TRY(connect_group(waits, group,
					  role == ROLE_WAITS ? "wait_stacks" : "wait_records"));
	}
	return NULL;
}

struct error *kernel_waits_start(KernelWaits *waits, uint64_t origin)
{
	if (waits->settings->running)
		return NULL;
	waits->settings->adopted_since = origin;
	__atomic_store_n(&waits->settings->running, true, __ATOMIC_SEQ_CST);
	g_autoptr(GByteArray) ignored = g_byte_array_new();
	struct error *err = kernel_waits_snapshot(waits, ignored);
	waits->settings->adopted_since = 0;
	return err;
}

void kernel_waits_stop(KernelWaits *waits)
{
	__atomic_store_n(&waits->settings->running, false, __ATOMIC_SEQ_CST);
}

struct error *kernel_waits_snapshot(KernelWaits *waits, GByteArray *records)
{
	g_auto(Fd) fd = bpf_iter_create(bpf_link__fd(waits->iterator));
	for (uint8_t buffer[SNAPSHOT_READ_SIZE]; fd >= 0;) {
		ssize_t size = read(fd, buffer, sizeof(buffer));
		if (size == 0)
			return NULL;
		if (size > 0)
			g_byte_array_append(records, buffer, size);
		else if (errno != EAGAIN) /* which is how the kernel pauses a long walk */
			break;
	}
	return error_errno(errno, "listing the threads that wait");
}

bool kernel_waits_find_record(const KernelWaits *waits, const EventTable *events,
			      const struct record *sample, struct span *record)
{
	uint64_t id = live_record_sample_id(sample).id;
	int role = GPOINTER_TO_INT(g_hash_table_lookup(waits->outputs, GSIZE_TO_POINTER(id)));
	if (!role_is_for_waits(role) || event_table_find(events, id))
		return false;
	struct cursor fields = cursor_over(sample->bytes);
	cursor_span(&fields, FIXED_FIELDS_SIZE);
	if (role == ROLE_WAITS)
		cursor_array(&fields, cursor_u64(&fields), sizeof(uint64_t));
	*record = cursor_span(&fields, cursor_u32(&fields));
	return true;
}

uint64_t kernel_waits_take_loss(KernelWaits *waits)
{
	uint64_t before = waits->lost;
	waits->lost = __atomic_load_n(&waits->settings->lost, __ATOMIC_RELAXED);
	return waits->lost - before;
}

WaitHistory *kernel_waits_history(const KernelWaits *waits)
{
	return waits->history;
}

uint64_t kernel_waits_count_switches(const KernelWaits *waits)
{
	return per_cpu_counter_sum(map_fd(waits, "switch_count"));
}
