#include "agent/runtimes/ruby/build.h"

#include "shared/symbols/elf_file.h"

static void read_text(const struct runtime_file *file, const char *name,
		      char text[RUNTIME_VERSION_SIZE])
{
	struct file_symbol symbol = runtime_file_symbol(file, name);
	size_t size = MIN(symbol.size, RUNTIME_VERSION_SIZE - 1);
	text[runtime_file_read(file, symbol.address, text, size) ? size : 0] = '\0';
}

/* Other implementations of the language offer the same symbols to extensions. */
static const struct ruby_version *read_version(const struct runtime_file *file,
					       char version[RUNTIME_VERSION_SIZE])
{
	char engine[RUNTIME_VERSION_SIZE];
	read_text(file, "ruby_engine", engine);
	read_text(file, "ruby_version", version);
	if (strcmp(engine, "ruby") != 0 || !g_str_has_prefix(version, "3."))
		return NULL;
	return ruby_version_find(strtoul(version + strlen("3."), NULL, 10));
}

static struct file_symbol find_section(const struct runtime_file *file, const char *name)
{
	GElf_Shdr header;
	if (!elf_section_named(file->elf, name, &header))
		return (struct file_symbol){ 0 };
	return (struct file_symbol){ header.sh_addr, header.sh_size };
}

static bool find_variables(const struct runtime_file *file, struct ruby_build *build)
{
	const char *const classes[RUBY_CORE_CLASS_COUNT] = { RUBY_CORE_CLASSES };
	for (size_t i = 0; i < RUBY_CORE_CLASS_COUNT; i++)
		if (!(build->classes[i] = runtime_file_symbol(file, classes[i]).address))
			return false;
	build->argv0 = runtime_file_symbol(file, "rb_argv0").address;
	build->vm = runtime_file_symbol(file, "ruby_current_vm_ptr").address;
	build->symbols = runtime_file_symbol(file, "ruby_global_symbols");
	if (!build->symbols.size)
		build->symbols = find_section(file, ".data");
	return build->argv0 && build->symbols.size && build->symbols.size <= MEMORY_READ_MAX;
}

struct ruby_build *ruby_build_inspect(const struct runtime_file *file,
				      char version[RUNTIME_VERSION_SIZE])
{
	struct ruby_build build = { .version = read_version(file, version),
				    .text = find_section(file, ".text") };
	if (!build.version || !build.text.size || !find_variables(file, &build) ||
	    !ruby_thread_slots_find(file, &build.slots) ||
	    !ruby_interpreter_find(file, &build.interpreter))
		return NULL;
	return g_memdup2(&build, sizeof(build));
}
