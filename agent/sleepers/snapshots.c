#include "agent/sleepers/snapshots.h"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <malloc.h>
#include <sys/user.h>

#include "agent/sleepers/proc_snapshot.h"
#include "agent/unwind/architecture.h"
#include "shared/files.h"

static const unsigned char program[] __attribute__((aligned(8))) = {
#include "agent/bpf/snapshot.bpf.inc"
};

struct snapshots {
	struct bpf_object *object; /* NULL without BPF */
	int program_fd;
	GHashTable *kernel_functions; /* NULL until /proc names one */
};

static bool iterate(const Snapshots *snapshots, uint32_t tid, struct snapshot *out)
{
	union bpf_iter_link_info task = { .task.tid = tid };
	LIBBPF_OPTS(bpf_link_create_opts, options, .iter_info = &task,
		    .iter_info_len = sizeof(task));
	g_auto(Fd) link = bpf_link_create(snapshots->program_fd, 0, BPF_TRACE_ITER, &options);
	g_auto(Fd) iterator = link >= 0 ? bpf_iter_create(link) : -1;
	return iterator >= 0 && read(iterator, out, sizeof(*out)) == sizeof(*out);
}

static bool load(Snapshots *snapshots)
{
	set_libbpf_log();
	snapshots->object = bpf_object__open_mem(program, sizeof(program), NULL);
	if (!snapshots->object || bpf_object__load(snapshots->object) != 0)
		return false;
	snapshots->program_fd = bpf_program__fd(bpf_object__next_program(snapshots->object, NULL));
	return iterate(snapshots, gettid(), &(struct snapshot){ 0 });
}

Snapshots *snapshots_new(void)
{
	Snapshots *snapshots = g_new0(Snapshots, 1);
	if (!load(snapshots))
		g_clear_pointer(&snapshots->object, bpf_object__close);
	malloc_trim(0); /* libbpf has read all of the kernel's types */
	return snapshots;
}

void snapshots_free(Snapshots *snapshots)
{
	if (!snapshots)
		return;
	snapshots_rest(snapshots);
	bpf_object__close(snapshots->object);
	g_free(snapshots);
}

bool snapshots_take(Snapshots *snapshots, uint32_t pid, uint32_t tid, bool stack,
		    struct snapshot *out)
{
	if (snapshots->object)
		return iterate(snapshots, tid, out);
	if (!proc_snapshot_take(pid, tid, out))
		return false;
	if (stack && out->off_cpu)
		proc_snapshot_add_stack(pid, tid, &snapshots->kernel_functions, out);
	return true;
}

bool snapshots_confirm(Snapshots *snapshots, uint32_t pid, uint32_t tid,
		       const struct snapshot *snapshot)
{
	struct snapshot now;
	return snapshots_take(snapshots, pid, tid, false, &now) && now.off_cpu &&
	       now.switches == snapshot->switches;
}

void snapshots_rest(Snapshots *snapshots)
{
	g_clear_pointer(&snapshots->kernel_functions, g_hash_table_unref);
}

#ifdef __x86_64__
static bool convert_registers(const struct snapshot *snapshot, uint64_t *out)
{
	enum {
		USER_32_CS = 0x23
	};
	struct user_regs_struct saved;
	memcpy(&saved, snapshot->registers, sizeof(saved));
	const uint64_t ordered[] = { saved.rax, saved.rdx, saved.rcx, saved.rbx, saved.rsi,
				     saved.rdi, saved.rbp, saved.rsp, saved.r8,  saved.r9,
				     saved.r10, saved.r11, saved.r12, saved.r13, saved.r14,
				     saved.r15, saved.rip };
	memcpy(out, ordered, sizeof(ordered));
	return (uint16_t)saved.cs == USER_32_CS;
}
#else
static bool convert_registers(const struct snapshot *snapshot, uint64_t *out)
{
	enum {
		PSTATE_32_BIT = 0x10
	};
	memcpy(out, snapshot->registers, WALK_REGISTERS * sizeof(*out));
	return snapshot->registers[WALK_REGISTERS] & PSTATE_32_BIT;
}
#endif

uint64_t snapshot_user_thread(const struct snapshot *snapshot, struct user_thread *thread)
{
	const struct architecture *host = architecture_native();
	*thread = (struct user_thread){ .thread_pointer = snapshot->thread_pointer,
					.main_stack_end = snapshot->main_stack_end };
	if (!snapshot->has_registers || !host)
		return PERF_SAMPLE_REGS_ABI_NONE;
	bool is_32_bit;
	if (snapshot->has_all_registers) {
		is_32_bit = convert_registers(snapshot, thread->registers);
	} else {
		thread->registers[host->sp] = snapshot->registers[0];
		thread->registers[host->pc] = snapshot->registers[1];
		is_32_bit = snapshot->main_stack_end && snapshot->main_stack_end <= UINT32_MAX;
	}
	/* The threads of io_uring never leave the kernel. */
	if (!thread->registers[host->sp])
		return PERF_SAMPLE_REGS_ABI_NONE;
	return is_32_bit ? PERF_SAMPLE_REGS_ABI_32 : PERF_SAMPLE_REGS_ABI_64;
}
