#include "agent/runtimes/hotspot/hotspot.h"

#include "agent/runtimes/hotspot/nmethod.h"
#include "agent/runtimes/hotspot/stub.h"
#include "agent/runtimes/runtime_file.h"
#include "shared/symbols/elf_file.h"

enum {
	OLDEST_VERSION = 11,
	NEWEST_VERSION = 25,
	CONSTANTS_SIZE_MAX = 32 << 20,
};

struct instance {
	struct hotspot_build build;
	uint64_t bias;
	uint64_t started_at; /* the address of a variable that is 0 until the VM generates code */
	struct vm_layout layout;
	bool settled;
};

/* One of them is set. */
struct code {
	JavaMethod *interpreted;
	Nmethod *compiled;
	StubBlob *stub;
};

static const uint8_t program[] __attribute__((aligned(8))) = {
#include "agent/bpf/hotspot.bpf.inc"
};

/* From the text "... Server VM (17.0.2+8) for linux-amd64 JRE (17.0.2+8), built on ...". */
static bool read_version(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	static const char lead[] = " JRE (";
	GElf_Shdr header;
	if (!elf_section_named(file->elf, ".rodata", &header) ||
	    header.sh_size > CONSTANTS_SIZE_MAX)
		return false;
	g_autofree char *constants = g_malloc0(header.sh_size + 1);
	if (!runtime_file_read(file, header.sh_addr, constants, header.sh_size))
		return false;
	const char *found = memmem(constants, header.sh_size, lead, strlen(lead));
	if (!found)
		return false;
	const char *number = found + strlen(lead), *text = found;
	g_snprintf(version, RUNTIME_VERSION_SIZE, "%.*s", (int)strspn(number, "0123456789._"),
		   number);
	while (text > constants && text[-1])
		text--;
	/* Zero, the port without generated code, has the tables too. */
	return !strstr(text, "Zero VM");
}

static bool is_for_x86_64(Elf *elf)
{
#ifdef __x86_64__
	GElf_Ehdr header;
	return gelf_getehdr(elf, &header) && header.e_machine == EM_X86_64;
#else
	return false;
#endif
}

static void *inspect(const struct runtime_file *file, char version[RUNTIME_VERSION_SIZE])
{
	struct hotspot_build build = { 0 };
	if (!read_version(file, version))
		return NULL;
	build.major_version = MIN(g_ascii_strtoull(version, NULL, 10), UINT_MAX);
	if (build.major_version < OLDEST_VERSION || build.major_version > NEWEST_VERSION ||
	    !is_for_x86_64(file->elf) || !vm_symbols_find(file, &build.symbols))
		return NULL;
	build.stub_list = runtime_file_symbol(file, "_ZN12StubCodeDesc5_listE").address;
	return g_memdup2(&build, sizeof(build));
}

static void *attach(const void *build, uint64_t bias)
{
	struct instance *instance = g_new0(struct instance, 1);
	instance->build = *(const struct hotspot_build *)build;
	instance->bias = bias;
	return instance;
}

/* The library's constructors fill the tables, so they count only once the VM has started. */
static enum runtime_state settle(struct instance *instance, struct memory *memory)
{
	if (instance->started_at && !memory_u64(memory, instance->started_at))
		return RUNTIME_STARTING;
	g_autoptr(VmTables) tables =
		vm_tables_read(&instance->build.symbols, instance->bias, memory);
	if (!tables)
		return RUNTIME_STARTING;
	instance->started_at = vm_tables_get(tables, "AbstractInterpreter::_code");
	if (!memory_u64(memory, instance->started_at))
		return RUNTIME_STARTING;
	enum runtime_state state =
		vm_layout_read(&instance->layout, tables, memory, instance->build.major_version);
	if (instance->build.stub_list)
		instance->layout.stub_list = instance->build.stub_list + instance->bias;
	instance->settled = state == RUNTIME_SETTLED;
	return state;
}

static enum runtime_state configure(void *untyped, struct memory *memory, void *config)
{
	struct instance *instance = untyped;
	enum runtime_state state = instance->settled ? RUNTIME_SETTLED : settle(instance, memory);
	if (state == RUNTIME_SETTLED)
		memcpy(config, &instance->layout.config, sizeof(instance->layout.config));
	return state;
}

static void *read_code(void *untyped, struct memory *memory, const struct managed_frame *frame,
		       size_t *size)
{
	const struct instance *instance = untyped;
	struct code code = { 0 };
	if (!instance->settled)
		return NULL;
	if (frame->flags & HOTSPOT_STUB)
		code.stub = stub_blob_read(&instance->layout, memory, frame, size);
	else if (frame->flags & HOTSPOT_COMPILED)
		code.compiled = nmethod_read(&instance->layout, memory, frame, size);
	else
		code.interpreted =
			java_method_read_interpreted(&instance->layout, memory, frame, size);
	return code.stub || code.compiled || code.interpreted ? g_memdup2(&code, sizeof(code))
							      : NULL;
}

static void free_code(void *untyped)
{
	struct code *code = untyped;
	java_method_free(code->interpreted);
	nmethod_free(code->compiled);
	stub_blob_free(code->stub);
	g_free(code);
}

static int locate(void *instance, struct memory *memory, void *untyped,
		  const struct managed_frame *frame, struct source_frame places[INLINED_FRAMES_MAX])
{
	const struct code *code = untyped;
	if (frame->flags & HOTSPOT_HIDDEN)
		return 0;
	if (code->compiled)
		return nmethod_locate(code->compiled, frame, places);
	if (code->stub)
		places[0] = (struct source_frame){ stub_blob_name(code->stub, frame->position) };
	else
		places[0] = java_method_locate(code->interpreted, (int32_t)frame->position);
	return 1;
}

outside_program hotspot_walk_outside;

const struct runtime hotspot_runtime = {
	.name = "HotSpot",
	.language = LANGUAGE_JAVA,
	.marker = "gHotSpotVMStructs",
	.program = { program, sizeof(program) },
	.walk_outside = hotspot_walk_outside,
	.unwinds = true,
	.generates_all_code = true,
	.inspect = inspect,
	.free_build = g_free,
	.attach = attach,
	.free_instance = g_free,
	.configure = configure,
	.read_code = read_code,
	.free_code = free_code,
	.locate = locate,
};
