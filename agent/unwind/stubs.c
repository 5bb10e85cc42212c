#include "agent/unwind/stubs.h"

#include "agent/unwind/instruction.h"

struct plts stubs_find_plts(Elf *elf)
{
	static const char *const names[PLT_SECTIONS] = { ".plt", ".plt.got", ".plt.sec", ".iplt" };
	struct plts plts = { 0 };
	for (size_t i = 0; i < PLT_SECTIONS; i++) {
		GElf_Shdr header;
		if (elf_section_named(elf, names[i], &header) && header.sh_size <= UINT32_MAX) {
			plts.sections[i].address = header.sh_addr;
			plts.sections[i].size = header.sh_size;
		}
	}
	return plts;
}

/* Most linkers' entries push a number before they jump to the head. mold's head does it itself. */
static int32_t pushed_at_head(const struct code *plt)
{
	for (uint32_t at = plt->offset; at < code_end(plt);) {
		struct instruction instruction = instruction_decode(plt, at);
		if (instruction.flow != FLOW_NEXT || instruction.sp_change)
			return instruction.pushes_memory ? plt->architecture->word_size : 0;
		at += instruction.size;
	}
	return 0;
}

/* Every linker's entries are straight runs of instructions that end in a jump. */
static void add_plt(const struct code *plt, int32_t pushed, TableBuilder *builder)
{
	for (uint32_t at = plt->offset; at < code_end(plt);) {
		struct instruction instruction = instruction_decode(plt, at);
		struct rule rule = rule_frameless(plt->architecture, pushed);
		table_builder_add(builder, at, (int64_t)at + instruction.size, &rule);
		at += instruction.size;
		if (instruction.flow >= FLOW_JUMP)
			pushed = 0;
		else
			pushed = (int32_t)CLAMP((int64_t)pushed - instruction.sp_change, 0,
						INT16_MAX);
	}
}

void stubs_add_plt_rows(const struct plts *plts, const struct code *code, TableBuilder *builder)
{
	for (size_t i = 0; i < PLT_SECTIONS; i++) {
		int64_t start = code_offset_of(code, plts->sections[i].address);
		struct code plt =
			code_between(code, start, start + (int64_t)plts->sections[i].size);
		add_plt(&plt, i == 0 && plt.offset == start ? pushed_at_head(&plt) : 0, builder);
	}
}

#define TRAMPOLINE(machine, kind, bytes)                                                           \
	{                                                                                          \
		machine, kind, bytes, sizeof(bytes) - 1                                            \
	}

static const struct trampoline {
	uint16_t machine;
	enum rule_kind kind;
	const char *bytes;
	size_t size;
} trampolines[] = {
	/* rt_sigreturn: mov $15, %rax; syscall, and the same with %eax */
	TRAMPOLINE(EM_X86_64, RULE_KERNEL_SIGNAL, "\x48\xc7\xc0\x0f\0\0\0\x0f\x05"),
	TRAMPOLINE(EM_X86_64, RULE_KERNEL_SIGNAL, "\xb8\x0f\0\0\0\x0f\x05"),
	/* mov x8, #139; svc #0 */
	TRAMPOLINE(EM_AARCH64, RULE_KERNEL_SIGNAL, "\x68\x11\x80\xd2\x01\0\0\xd4"),
	/* glibc's __start_context: mov %rbx, %rsp; mov (%rsp), %rdi; test %rdi, %rdi */
	TRAMPOLINE(EM_X86_64, RULE_NO_CALL, "\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"),
	TRAMPOLINE(EM_X86_64, RULE_NO_CALL,
		   "\xf3\x0f\x1e\xfa\x48\x89\xdc\x48\x8b\x3c\x24\x48\x85\xff"),
};

static void add_trampolines(const struct trampoline *trampoline, const struct code *code,
			    TableBuilder *builder)
{
	const uint8_t *at = code->bytes.data, *end = at + code->bytes.size;
	for (; (at = memmem(at, end - at, trampoline->bytes, trampoline->size)); at++) {
		/* A return address is looked up at the byte before it. */
		int64_t start = code->offset + (at - code->bytes.data);
		table_builder_add(
			builder, start - 1,
			start + (trampoline->kind == RULE_NO_CALL ? 0 : (int64_t)trampoline->size),
			&(struct rule){ trampoline->kind });
	}
}

void stubs_add_trampoline_rows(const struct code *code, TableBuilder *builder)
{
	for (size_t i = 0; i < G_N_ELEMENTS(trampolines); i++)
		if (trampolines[i].machine == code->architecture->elf_machine)
			add_trampolines(&trampolines[i], code, builder);
}
