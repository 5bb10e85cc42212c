/*
 * The unwinder, on a binary that a profiled process supplies. The same bytes serve as registers and
 * stack, and none of their words may get out unless it is an address in the binary.
 */
#include <sys/mman.h>

#include "agent/symbols/eh_frame.h"
#include "agent/unwind/unwinder.h"
#include "shared/files.h"
#include "shared/perf/mappings.h"

enum {
	SAMPLES = 64,
	CHAIN_DEPTH = 8,
	STACK_ADDRESS = 0x100,
};

static int open_input(void *fd, uint32_t pid, const struct mapping *mapping, int *debug_fd)
{
	if (debug_fd)
		*debug_fd = dup(*(int *)fd);
	return dup(*(int *)fd);
}

static void unwind_from(Unwinder *unwinder, const struct architecture *architecture,
			const struct process *process, struct span input, uint64_t pc)
{
	g_autoptr(GByteArray) registers = g_byte_array_new();
	struct cursor words = cursor_over(input);
	put_u64(registers,
		architecture->word_size == 8 ? PERF_SAMPLE_REGS_ABI_64 : PERF_SAMPLE_REGS_ABI_32);
	for (uint64_t mask = architecture->perf_mask; mask; mask &= mask - 1) {
		unsigned reg = architecture->from_perf[__builtin_ctzll(mask)];
		uint64_t any = cursor_u16(&words);
		put_u64(registers, reg == architecture->pc
					   ? pc
					   : (reg == architecture->sp ? STACK_ADDRESS : any));
	}

	struct sample sample = { .user_regs = span_of_array(registers), .user_stack = input };
	g_autoptr(GByteArray) chain = g_byte_array_new();
	put_u64(chain, PERF_CONTEXT_USER);
	put_u64(chain, pc);
	for (unsigned i = 0; i < CHAIN_DEPTH; i++)
		put_u64(chain, cursor_u16(&words));
	sample.callchain = span_of_array(chain);
	unwinder_unwind(unwinder, process, architecture->perf_mask, true, &sample);
	g_assert(sample_depth(&sample) >= 2 && sample_depth(&sample) <= UNWOUND_FRAMES_MAX + 1);
	for (size_t i = 2; i < sample_depth(&sample); i++)
		g_assert(sample_entry(&sample, i) <= input.size);
}

/* The runtimes' readers load the list of .eh_frame_hdr as a whole. */
static void search_functions(int fd)
{
	g_autoptr(Elf) elf = NULL;
	g_autoptr(Error) err = elf_file_open(fd, &elf);
	if (err)
		return;
	g_auto(FunctionList) list = function_list_load(elf, fd);
	for (uint32_t i = 0; i + 1 < list.count; i++) {
		struct function_extent function = function_list_at(&list, i);
		uint64_t last = function.address + function.size - 1;
		g_assert(function.size <= UINT32_MAX);
		g_assert(!function.size || function_list_find(&list, last).index == i);
	}
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const char *const hosts[] = { "x86_64", "i686", "aarch64" };
	struct span input = { data, size };
	g_auto(Fd) fd = memfd_create("binary", 0);
	g_autoptr(Error) err = fd_write_all(fd, input, "the input");
	g_assert(!err);
	search_functions(fd);

	struct mmap_record mmap = { .size = size,
				    .module = module_id_make(MODULE_BUILD_ID, "id", 2),
				    .path = "/input" };
	struct process process = { 0 };
	process_map(&process, &mmap, 1);
	for (size_t i = 0; i < G_N_ELEMENTS(hosts); i++) {
		const struct architecture *architecture = architecture_named(hosts[i]);
		g_autoptr(Unwinder) unwinder =
			unwinder_new(architecture, (struct code_opener){ open_input, &fd });
		for (size_t pc = 0; pc < size; pc += size / SAMPLES + 1)
			unwind_from(unwinder, architecture, &process, input, pc);
	}
	mapping_tree_clear(&process.mappings);
	return 0;
}
