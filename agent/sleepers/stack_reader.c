#include "agent/sleepers/stack_reader.h"

#include "agent/runtimes/memory_reader.h"

enum {
	PAGE = 4096,
	COPY_MAX = 1 << 20,
	COPY_WITHOUT_END = 64 << 10,
	STACK_SIZE_MAX = 64 << 20,
};

struct stack_reader {
	Walker *walker;
	Unwinder *unwinder; /* only without a walker */
	MemoryReader *memory;
	GByteArray *callchain, *copy;
};

struct copy_job {
	const struct user_thread *thread;
	uint64_t sp;
	GByteArray *copy;
};

StackReader *stack_reader_new(Walker *walker, struct code_opener opener)
{
	StackReader *reader = g_new(StackReader, 1);
	*reader =
		(StackReader){ walker, walker ? NULL : unwinder_new(architecture_native(), opener),
			       memory_reader_new(), g_byte_array_new(), g_byte_array_new() };
	return reader;
}

void stack_reader_free(StackReader *reader)
{
	if (!reader)
		return;
	unwinder_free(reader->unwinder);
	memory_reader_free(reader->memory);
	g_byte_array_unref(reader->callchain);
	g_byte_array_unref(reader->copy);
	g_free(reader);
}

void stack_copy_from(struct memory *memory, const struct user_thread *thread, uint64_t sp,
		     GByteArray *copy)
{
	/* C libraries put a thread's control block just above its stack. */
	uint64_t size = MIN(thread->main_stack_end - sp, thread->thread_pointer - sp);
	uint64_t limit = size > STACK_SIZE_MAX ? COPY_WITHOUT_END : MIN(size + PAGE, COPY_MAX);
	uint8_t page[PAGE];
	for (uint64_t done = 0, piece; done < limit; done += piece) {
		piece = MIN(PAGE - (sp + done) % PAGE, limit - done);
		if (!memory_read(memory, sp + done, page, piece))
			return;
		put_bytes(copy, page, piece);
	}
}

static void run_copy(void *context, struct memory *memory)
{
	struct copy_job *job = context;
	stack_copy_from(memory, job->thread, job->sp, job->copy);
}

/* The kernel numbers a 32-bit process's registers as it does any other's. */
static struct registers known_registers(const struct architecture *architecture,
					const struct user_thread *thread, bool all)
{
	const struct architecture *host = architecture_native();
	uint64_t word_mask = UINT64_MAX >> (64 - 8 * architecture->word_size);
	struct registers registers = { 0 };
	for (unsigned bit = 0; bit < REGISTERS_MAX; bit++) {
		unsigned number = architecture->from_perf[bit];
		if (architecture->perf_mask >> bit & 1 &&
		    (all || number == architecture->sp || number == architecture->pc))
			registers_set(&registers, number,
				      thread->registers[host->from_perf[bit]] & word_mask);
	}
	return registers;
}

static void unwind_copy(StackReader *reader, const struct process *process,
			const struct user_thread *thread, struct unwind_start start,
			struct sample *sample)
{
	struct copy_job job = { thread, start.registers.values[start.architecture->sp],
				g_byte_array_set_size(reader->copy, 0) };
	if (!memory_reader_is_wary(reader->memory))
		memory_reader_run(reader->memory, sample->pid, run_copy, &job);
	start.stack = (struct stack_copy){ job.sp, span_of_array(job.copy),
					   start.architecture->word_size };
	struct unwound unwound = unwinder_continue(
		reader->unwinder ?: walker_unwinder(reader->walker), process, sample->time, &start);
	put_u64(reader->callchain, PERF_CONTEXT_USER);
	put_bytes(reader->callchain, unwound.pcs, unwound.count * sizeof(uint64_t));
	sample->callchain = span_of_array(reader->callchain);
	if (unwound.whole)
		return;
	bool lacks_input = unwound.cause == CUT_COPY_FULL ||
			   start.registers.known == (UINT64_C(1) << start.architecture->sp |
						     UINT64_C(1) << start.architecture->pc);
	sample->misc = misc_with_cut(sample->misc, lacks_input ? CUT_ASLEEP : unwound.cause);
}

static void add_user_frames(StackReader *reader, const struct process *process,
			    const struct snapshot *snapshot, struct sample *sample)
{
	struct user_thread thread;
	uint64_t abi = snapshot_user_thread(snapshot, &thread);
	if (snapshot->kernel_thread || (snapshot->has_registers && !abi))
		return;
	const struct architecture *architecture =
		abi ? architecture_of_process(architecture_native(), abi) : NULL;
	if (!architecture || !process) {
		sample->misc = misc_with_cut(sample->misc, CUT_ASLEEP);
		return;
	}
	if (reader->walker && abi == PERF_SAMPLE_REGS_ABI_64 &&
	    walker_try_sleeper(reader->walker, process, &thread, sample))
		return;
	struct unwind_start start = {
		architecture, known_registers(architecture, &thread, snapshot->has_all_registers),
		.interrupted = true
	};
	unwind_copy(reader, process, &thread, start, sample);
}

void stack_reader_read(StackReader *reader, const struct process *process,
		       const struct snapshot *snapshot, struct sample *sample)
{
	GByteArray *callchain = g_byte_array_set_size(reader->callchain, 0);
	if (snapshot->depth) {
		put_u64(callchain, PERF_CONTEXT_KERNEL);
		put_bytes(callchain, snapshot->frames, snapshot->depth * sizeof(uint64_t));
	}
	sample->misc = snapshot->depth ? PERF_RECORD_MISC_KERNEL : PERF_RECORD_MISC_USER;
	sample->callchain = span_of_array(callchain);
	add_user_frames(reader, process, snapshot, sample);
	sample->ip = sample_depth(sample) > 1 ? sample_entry(sample, 1) : 0;
}

void stack_reader_rest(StackReader *reader, uint64_t time)
{
	if (reader->unwinder)
		unwinder_close_idle_files(reader->unwinder, time);
}
