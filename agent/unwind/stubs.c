#include "agent/unwind/stubs.h"

#include <sys/stat.h>

#include "shared/files.h"

enum {
	PLT_SIZE_MAX = 4 << 20,
	VDSO_SIZE_MAX = 64 << 10,
	X86_PLT_ENTRY_SIZE = 16,
	X86_PLT_HEAD_PUSHED = 6, /* where the push has been done */
	X86_PLT_ENTRY_PUSHED = 11,
	ARM64_INSTRUCTION_SIZE = 4,
	ARM64_PLT_HEAD_SIZE = 32,
};

static void add_stub(GArray *stubs, uint64_t start, uint64_t size, enum stub_kind kind)
{
	if (size <= PLT_SIZE_MAX && start < UINT32_MAX - PLT_SIZE_MAX - X86_PLT_ENTRY_SIZE)
		g_array_append_vals(stubs, &(struct stub){ start, start + size, kind }, 1);
}

/* The kernel leaves the trampoline in its vDSO without CFI, for unwinders to know by its code. */
static void find_arm64_signal_return(GArray *stubs, int fd)
{
	static const uint32_t code[] = { 0xd2801168, 0xd4000001 }; /* mov x8, #139; svc #0 */
	struct stat file;
	if (fstat(fd, &file) != 0 || file.st_size <= 0 || file.st_size > VDSO_SIZE_MAX)
		return;
	g_autofree uint8_t *image = g_malloc(file.st_size);
	g_autoptr(Error) err = fd_read_at(fd, 0, image, file.st_size, "a binary");
	const uint8_t *found = err ? NULL : memmem(image, file.st_size, code, sizeof(code));
	/* With the instruction before it, where a return address is looked up. */
	if (found && found - image >= ARM64_INSTRUCTION_SIZE)
		add_stub(stubs, found - image - ARM64_INSTRUCTION_SIZE,
			 ARM64_INSTRUCTION_SIZE + sizeof(code), STUB_ARM64_SIGNAL);
}

GArray *stubs_find(Elf *elf, int fd, const struct architecture *architecture)
{
	static const char *const plts[] = { ".plt", ".plt.got", ".plt.sec", ".iplt" };
	GArray *stubs = g_array_new(false, false, sizeof(struct stub));
	GElf_Shdr header;
	bool dynamic = elf_section_of_type(elf, SHT_DYNAMIC, &header);
	for (size_t i = 0; i < G_N_ELEMENTS(plts); i++)
		if (elf_section_named(elf, plts[i], &header))
			add_stub(stubs, header.sh_offset, header.sh_size,
				 i == 0 && dynamic ? STUB_LAZY_PLT : STUB_JUMPS);
	if (architecture == &architecture_arm64)
		find_arm64_signal_return(stubs, fd);
	return stubs;
}

/* As at a function's first instruction, but with pushed words on the stack. */
static void add_jumps(TableBuilder *builder, uint32_t start, uint32_t end, int pushed,
		      const struct architecture *architecture)
{
	int word = architecture->word_size;
	struct rule rule = { RULE_CALL,
			     { REG_RULE_REGISTER, architecture->sp, .offset = pushed * word } };
	if (architecture->link != NO_REGISTER) {
		rule.saved[SAVED_RETURN] =
			(struct reg_rule){ REG_RULE_REGISTER, architecture->link };
	} else {
		rule.cfa.offset += word;
		rule.saved[SAVED_RETURN] = (struct reg_rule){ REG_RULE_OFFSET, .offset = -word };
	}
	table_builder_add(builder, start, end, &rule);
}

static void add_lazy_plt(TableBuilder *builder, const struct stub *plt,
			 const struct architecture *architecture)
{
	uint32_t at = plt->start;
	if (architecture == &architecture_arm64) {
		add_jumps(builder, at, at + ARM64_INSTRUCTION_SIZE, 0, architecture);
		add_jumps(builder, at, MIN(at + ARM64_PLT_HEAD_SIZE, plt->end), 2, architecture);
		add_jumps(builder, at, plt->end, 0, architecture);
		return;
	}
	for (; at + X86_PLT_ENTRY_SIZE <= plt->end; at += X86_PLT_ENTRY_SIZE) {
		bool head = at == plt->start;
		add_jumps(builder, at, at + (head ? X86_PLT_HEAD_PUSHED : X86_PLT_ENTRY_PUSHED),
			  head, architecture);
		add_jumps(builder, at, at + X86_PLT_ENTRY_SIZE, head + 1, architecture);
	}
}

void stub_add_rows(TableBuilder *builder, const struct stub *stub,
		   const struct architecture *architecture)
{
	if (stub->kind == STUB_ARM64_SIGNAL)
		table_builder_add(builder, stub->start, stub->end,
				  &(struct rule){ RULE_ARM64_SIGNAL });
	else if (stub->kind == STUB_LAZY_PLT)
		add_lazy_plt(builder, stub, architecture);
	else
		add_jumps(builder, stub->start, stub->end, 0, architecture);
}
