/*
 * odd_frames SECONDS [forever]: spends that CPU time under each of several frames that no compiler
 * makes, on x86-64. main calls run_NAME for each, and the assembly is in odd_frames.S. With forever
 * it repeats all but the last, which only the agent can unwind.
 */
#include <ucontext.h>

#include "../workload.h"

void bare_leaf(void), bare_caller(void), in_rax(void), in_r12(void), in_memory(void),
	in_indexed_memory(void);
void enter_fiber(void *top, void (*function)(void), void (*bottom)(void));
void enter_bare_fiber(void *top, void (*function)(void));

void leave_fiber(void), fiber_bottom(void);

static double seconds;
static _Alignas(16) char fiber_stack[64 << 10];

#define RUN(name, call)                                                                            \
	NAMED void run_##name(void)                                                                \
	{                                                                                          \
		double end = clock_seconds(CLOCK_THREAD_CPUTIME_ID) + seconds;                     \
		while (clock_seconds(CLOCK_THREAD_CPUTIME_ID) < end)                               \
			call;                                                                      \
	}

NAMED void in_fiber(void)
{
	bare_leaf();
}

NAMED void in_context(void)
{
	bare_leaf();
}

NAMED void switch_context(void)
{
	static ucontext_t caller, fiber;
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = fiber_stack, .ss_size = sizeof(fiber_stack) };
	fiber.uc_link = &caller;
	makecontext(&fiber, in_context, 0);
	swapcontext(&caller, &fiber);
}

NAMED void on_function(void)
{
	in_fiber();
	leave_fiber();
}

NAMED void on_zero(void)
{
	in_fiber();
	leave_fiber();
}

NAMED void on_assembly(void)
{
	in_fiber();
	leave_fiber();
}

RUN(bare_leaf, bare_leaf())
RUN(bare_caller, bare_caller())
RUN(in_rax, in_rax())
RUN(in_r12, in_r12())
RUN(in_memory, in_memory())
RUN(in_indexed_memory, in_indexed_memory())
RUN(context, switch_context())
RUN(on_function, enter_fiber(fiber_stack + sizeof(fiber_stack), on_function, fiber_bottom))
RUN(on_zero, enter_fiber(fiber_stack + sizeof(fiber_stack), on_zero, NULL))
RUN(on_assembly, enter_bare_fiber(fiber_stack + sizeof(fiber_stack), on_assembly))

int main(int argc, char **argv)
{
	seconds = argument(argc, argv, 1, 1);
	do {
		run_bare_leaf();
		run_bare_caller();
		run_in_rax();
		run_in_memory();
		run_in_indexed_memory();
		run_context();
		run_on_function();
		run_on_zero();
		run_on_assembly();
	} while (argc > 2);
	run_in_r12();
	return 0;
}
