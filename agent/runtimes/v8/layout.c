#include "agent/runtimes/v8/layout.h"

#include "agent/runtimes/runtime_file.h"
#include "agent/runtimes/v8/builtins.h"

#define FIELD(name) offsetof(struct v8_layout, name)

/* Some symbols end in a C++ type, which changes often. So these are prefixes. */
static const struct stated_field {
	const char *prefix;
	size_t offset;
	bool optional;
} stated_fields[] = {
	{ "TaggedSize", FIELD(tagged_size) },
	{ "class_Map__instance_type__", FIELD(config.map_type) },
	{ "class_JSFunction__shared__", FIELD(config.function_shared) },
	{ "class_SharedFunctionInfo__script", FIELD(config.shared_script) },
	{ "class_SharedFunctionInfo__length__", FIELD(config.shared_counts) },
	{ "class_SharedFunctionInfo__flags__", FIELD(config.shared_flags) },
	{ "class_SharedFunctionInfo__name_or_scope_info__", FIELD(shared_name) },
	{ "class_Script__source__", FIELD(script_source) },
	{ "class_Script__name__", FIELD(script_name) },
	{ "class_BytecodeArray__data__", FIELD(config.bytecode_data) },
	{ "class_Code__instruction_start__uintptr_t", FIELD(instructions) },
	{ "class_InstructionStream__instruction_start__", FIELD(instructions) },
	{ "class_Code__instruction_stream__", FIELD(code_stream), true },
	{ "class_Code__flags__", FIELD(code_flags) },
	{ "class_Code__instruction_size__", FIELD(code_size) },
	{ "scopeinfo_idx_first_vars", FIELD(scope_first_variable) },
	{ "CodeKindBaseline", FIELD(baseline_kind) },
	{ "DeoptimizationDataLiteralArrayIndex", FIELD(literals_index) },
	{ "DeoptimizationDataSharedFunctionInfoIndex", FIELD(shared_index) },
	{ "DeoptimizationDataWrappedSharedFunctionInfoIndex", FIELD(shared_index) },
	{ "DeoptimizationDataInliningPositionsIndex", FIELD(inlining_index) },
	{ "frametype_WasmFrame", FIELD(config.wasm_marker) },
	{ "frametype_IrregexpFrame", FIELD(config.regexp_marker), true },
	{ "type_SharedFunctionInfo__", FIELD(config.shared_type) },
	{ "type_SharedFunctionInfoWrapper__", FIELD(shared_wrapper_type), true },
	{ "type_Script__", FIELD(script_type) },
	{ "type_ScopeInfo__", FIELD(scope_type) },
	{ "type_BytecodeArray__", FIELD(bytecode_type) },
	{ "type_InterpreterData__", FIELD(interpreter_data_type) },
	{ "type_DebugInfo__", FIELD(debug_info_type) },
	{ "type_Code__", FIELD(code_type) },
	{ "type_InstructionStream__", FIELD(stream_type), true },
	{ "type_Oddball__", FIELD(oddball_type) },
	{ "type_WeakArrayList__", FIELD(weak_list_type) },
	{ "type_ByteArray__", FIELD(byte_array_type) },
	{ "type_TrustedByteArray__", FIELD(trusted_byte_array_type), true },
};

/* What each version leaves unstated. */
static const struct v8_layout versions[] = {
	{ .major = 10,
	  .minor = 2, /* Node 18 */
	  .page_heap = 16,
	  .bytecode_positions = 32,
	  .code_deoptimization = 16,
	  .code_positions = 24,
	  .literals_index = 2,
	  .shared_index = 6,
	  .inlining_index = 7 },
	{ .major = 11,
	  .minor = 3, /* Node 20 */
	  .page_heap = 16,
	  .bytecode_positions = 32,
	  .code_deoptimization = 16,
	  .code_positions = 24,
	  .code_stream = 32,
	  .code_flags = 48,
	  .code_size = 56 },
	{ .major = 12,
	  .minor = 4, /* Node 22 */
	  .page_heap = 24,
	  .operand_counts = "5333213432103311111111111111111101111121",
	  .bytecode_positions = 24,
	  .code_deoptimization = 8,
	  .code_positions = 16 },
	{ .major = 13,
	  .minor = 6, /* Node 24 */
	  .page_metadata = 8,
	  .page_heap = 64,
	  .operand_counts = "643321343331003311101111111111111111101111121",
	  .safepoint_count = 4,
	  .bytecode_positions = 24,
	  .code_deoptimization = 8,
	  .code_positions = 16 },
};

struct reading {
	const struct runtime_file *file;
	struct v8_layout *layout;
	uint64_t bytecode_sizes;
	unsigned reads_left;
};

static uint32_t *field_at(struct v8_layout *layout, size_t offset)
{
	return (uint32_t *)((char *)layout + offset);
}

static uint32_t *field_of_symbol(struct v8_layout *layout, const char *name)
{
	if (strcmp(name, "_ZN2v88internal7Version6major_E") == 0)
		return &layout->major;
	if (strcmp(name, "_ZN2v88internal7Version6minor_E") == 0)
		return &layout->minor;
	if (strcmp(name, "_ZN2v88internal7Version6build_E") == 0)
		return &layout->patch;
	if (!g_str_has_prefix(name, "v8dbg_") || strcmp(name, "v8dbg_TaggedSizeLog2") == 0)
		return NULL;
	for (size_t i = 0; i < G_N_ELEMENTS(stated_fields); i++)
		if (g_str_has_prefix(name + strlen("v8dbg_"), stated_fields[i].prefix))
			return field_at(layout, stated_fields[i].offset);
	return NULL;
}

static bool read_symbol(void *context, const char *name, struct file_symbol symbol)
{
	struct reading *reading = context;
	if (strcmp(name, "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE") == 0)
		reading->bytecode_sizes = symbol.address;
	uint32_t *field = field_of_symbol(reading->layout, name);
	if (!field)
		return true;
	runtime_file_read(reading->file, symbol.address, field, sizeof(*field));
	return --reading->reads_left > 0;
}

/* Fills in the unstated fields, and tells whether all are known then. */
static bool complete(struct v8_layout *layout, struct v8_layout known)
{
	layout->page_metadata = known.page_metadata;
	layout->page_heap = known.page_heap;
	layout->bytecode_positions = known.bytecode_positions;
	layout->code_deoptimization = known.code_deoptimization;
	layout->code_positions = known.code_positions;
	layout->operand_counts = known.operand_counts;
	layout->safepoint_count = known.safepoint_count;
	for (size_t i = 0; i < G_N_ELEMENTS(stated_fields); i++) {
		uint32_t *field = field_at(layout, stated_fields[i].offset);
		if (*field == 0)
			*field = *field_at(&known, stated_fields[i].offset);
		if (*field == 0 && !stated_fields[i].optional)
			return false;
	}
	/* A frame holds its type shifted, as a small integer of 31 bits would be. */
	layout->config.wasm_marker <<= 1;
	layout->config.regexp_marker <<= 1;
	return true;
}

static bool is_for_x86_64(const struct runtime_file *file)
{
	GElf_Ehdr header;
	return gelf_getehdr(file->elf, &header) && header.e_machine == EM_X86_64;
}

bool v8_layout_read(const struct runtime_file *file, struct v8_layout *layout)
{
	*layout = (struct v8_layout){ 0 };
	struct reading reading = { file, layout, .reads_left = 4 * G_N_ELEMENTS(stated_fields) };
	if (!runtime_file_visit(file, SHT_DYNSYM, read_symbol, &reading))
		return false;
	/* Compressed pointers change every layout. */
	if (!is_for_x86_64(file) || layout->tagged_size != sizeof(uint64_t))
		return false;
	for (size_t i = 0; i < G_N_ELEMENTS(versions); i++)
		if (versions[i].major == layout->major && versions[i].minor == layout->minor)
			return complete(layout, versions[i]) &&
			       v8_builtins_find(file, &layout->config) &&
			       v8_bytecode_sizes_find(file, reading.bytecode_sizes, layout);
	return false;
}
