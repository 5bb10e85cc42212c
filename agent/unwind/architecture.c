#include "agent/unwind/architecture.h"

#include <elf.h>
#include <glib.h>
#include <linux/perf_event.h>

/* perf's order on x86 is ax, bx, cx, dx, si, di, bp, sp, ip, flags, six segments, r8 to r15. */
const struct architecture architecture_x86_64 = {
	.elf_machine = EM_X86_64,
	.word_size = 8,
	.pc = 16,
	.sp = 7,
	.fp = 6,
	.link = NO_REGISTER,
	.base = 3,
	.callee_saved = 0xf048, /* rbx, rbp, and r12 to r15 */
	.from_perf = { 0, 3, 2, 1, 4, 5, 6, 7, 16, [16] = 8, 9, 10, 11, 12, 13, 14, 15 },
	.perf_mask = 0xff01ff,
};

const struct architecture architecture_i386 = {
	.elf_machine = EM_386,
	.word_size = 4,
	.pc = 8,
	.sp = 4,
	.fp = 5,
	.link = NO_REGISTER,
	.base = 3,
	.callee_saved = 0xe8, /* ebx, ebp, esi and edi */
	.from_perf = { 0, 3, 1, 2, 6, 7, 5, 4, 8 },
	.perf_mask = 0x1ff,
};

const struct architecture architecture_arm64 = {
	.elf_machine = EM_AARCH64,
	.word_size = 8,
	.pc = 32,
	.sp = 31,
	.fp = 29,
	.link = 30,
	.base = 19,
	.callee_saved = 0x7ff80000, /* x19 to x30 */
	.from_perf = { 0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16,
		       17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32 },
	.perf_mask = 0x1ffffffff,
};

const struct architecture *architecture_named(const char *name)
{
	static const struct {
		const char *pattern;
		const struct architecture *architecture;
	} names[] = {
		{ "x86_64", &architecture_x86_64 }, { "amd64", &architecture_x86_64 },
		{ "i?86", &architecture_i386 },     { "aarch64", &architecture_arm64 },
		{ "arm64", &architecture_arm64 },
	};
	for (size_t i = 0; name && i < G_N_ELEMENTS(names); i++)
		if (g_pattern_match_simple(names[i].pattern, name))
			return names[i].architecture;
	return NULL;
}

const struct architecture *architecture_native(void)
{
#if defined(__x86_64__)
	return &architecture_x86_64;
#elif defined(__aarch64__)
	return &architecture_arm64;
#else
	return NULL;
#endif
}

const struct architecture *architecture_of_process(const struct architecture *host, uint64_t abi)
{
	if (!host || abi != PERF_SAMPLE_REGS_ABI_32)
		return host;
	return host == &architecture_arm64 ? NULL : &architecture_i386;
}
