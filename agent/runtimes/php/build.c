#include "agent/runtimes/php/build.h"

#include "agent/runtimes/cold_part.h"
#include "agent/runtimes/php/layout.h"
#include "shared/symbols/elf_file.h"

#define VERSION_PREFIX "X-Powered-By: PHP/"

enum {
	CONSTANTS_MAX = 64 << 20, /* bytes of .rodata that are searched */
	PIECE_SIZE = 64 << 10,
	PROLOGUE_SIZE = 512,
	TINY_FUNCTION_SIZE = 64,
};

/* The compiler may have split copies of the text, so only a whole one counts. */
static bool copy_version(const char *piece, size_t size, char version[RUNTIME_VERSION_SIZE])
{
	const size_t prefix = strlen(VERSION_PREFIX);
	for (const char *at = piece;
	     (at = memmem(at, piece + size - at, VERSION_PREFIX, prefix));) {
		at += prefix;
		size_t length = strspn(at, G_CSET_DIGITS G_CSET_a_2_z G_CSET_A_2_Z ".+-~");
		if (g_ascii_isdigit(*at) && at + length < piece + size && !at[length]) {
			g_strlcpy(version, at, RUNTIME_VERSION_SIZE);
			return true;
		}
	}
	return false;
}

static void find_version(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	GElf_Shdr section;
	*version = '\0';
	if (!elf_section_named(file->elf, ".rodata", &section))
		return;
	const size_t overlap = 4 * (size_t)RUNTIME_VERSION_SIZE;
	g_autofree char *piece = g_malloc(PIECE_SIZE + 1);
	for (uint64_t at = 0; at < MIN(section.sh_size, CONSTANTS_MAX);
	     at += PIECE_SIZE - overlap) {
		size_t size = MIN(section.sh_size - at, PIECE_SIZE);
		piece[size] = '\0';
		if (!runtime_file_read(file, section.sh_addr + at, piece, size) ||
		    copy_version(piece, size, version))
			return;
	}
}

/* GCC's builds jump from one opcode's handler to the next. The first such jump ends the prologue.
 */
static uint64_t find_dispatch(const struct runtime_file *file, struct file_symbol interpreter)
{
	static const char *const jumps[] = {
		"\x41\xff\x27",         /* jmp *(%r15) */
		"\x49\x8b\x07\xff\xe0", /* mov (%r15),%rax; jmp *%rax */
	};
	uint8_t code[PROLOGUE_SIZE];
	if (interpreter.size < sizeof(code) ||
	    !runtime_file_read(file, interpreter.address, code, sizeof(code)))
		return 0;
	for (size_t i = 0; i < G_N_ELEMENTS(jumps); i++) {
		const uint8_t *jump = memmem(code, sizeof(code), jumps[i], strlen(jumps[i]));
		if (jump) /* one more, as for a return address */
			return interpreter.address + (jump - code) + 1;
	}
	return 0;
}

/*
 * PHP has a function that tells its JIT where a thread's pointer to its globals is. That loads the
 * offset from the global offset table, unless the linker has made a constant of it.
 */
static bool find_thread_block(const struct runtime_file *file, struct php_build *build)
{
	enum {
		MOVE_SIZE = 7
	};
	struct file_symbol function = runtime_file_symbol(file, "tsrm_get_ls_cache_tcb_offset");
	uint8_t code[TINY_FUNCTION_SIZE];
	size_t size = MIN(function.size, sizeof(code));
	if (!runtime_file_read(file, function.address, code, size))
		return false;
	for (size_t at = 0; at + MOVE_SIZE <= size; at++) {
		int64_t operand = (int32_t)load_u32(code + at + 3);
		if (memcmp(code + at, "\x48\xc7\xc0", 3) == 0) { /* mov $operand,%rax */
			build->thread_block = operand;
			return operand < 0;
		}
		if (memcmp(code + at, "\x48\x8b\x05", 3) == 0) { /* mov operand(%rip),%rax */
			build->thread_block_slot = function.address + at + MOVE_SIZE + operand;
			return true;
		}
	}
	return false;
}

struct php_build *php_build_inspect(const struct runtime_file *file,
				    char version[RUNTIME_VERSION_SIZE])
{
	find_version(file, version);
	const struct php_layout *layout = php_layout_of(version);
	GElf_Ehdr header;
	if (!layout || !gelf_getehdr(file->elf, &header))
		return NULL;
	bool is_x86 = header.e_machine == EM_X86_64;
	struct php_build build = {
		.layout = *layout,
		.interpreter = runtime_file_symbol(file, "execute_ex"),
		.call_function = runtime_file_symbol(file, "zend_call_function"),
		.resume_generator = runtime_file_symbol(file, "zend_generator_resume"),
		.execute_script = runtime_file_symbol(file, "zend_execute"),
		.fiber_start = runtime_file_symbol(file, "make_fcontext"),
		.globals = runtime_file_symbol(file, "executor_globals").address,
	};
	if (!build.globals) {
		build.thread_safe = true;
		build.globals = runtime_file_symbol(file, "executor_globals_offset").address;
		if (!is_x86 || !find_thread_block(file, &build))
			return NULL;
	}
	if (!build.globals || !build.interpreter.size)
		return NULL;
	build.cold_interpreter = find_cold_part(file, build.interpreter);
	build.dispatch = is_x86 ? find_dispatch(file, build.interpreter) : 0;
	return g_memdup2(&build, sizeof(build));
}
