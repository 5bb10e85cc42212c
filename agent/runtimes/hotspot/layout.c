#include "agent/runtimes/hotspot/layout.h"

enum {
	CONST_METHOD_HEADER_MAX = CONST_METHOD_READ_SIZE - sizeof(uint64_t) + 1,
	SEGMENT_BITS_MAX = 16,
	CODELETS_MAX = 1024,
	DESCRIPTION_SIZE_MAX = 128,
};

static uint16_t offset(VmTables *tables, const char *names)
{
	return vm_tables_get_small(tables, names, UINT16_MAX);
}

static uint16_t in_header(VmTables *tables, const char *names)
{
	return vm_tables_get_small(tables, names, BLOB_HEADER_MAX - sizeof(uint64_t));
}

static struct blob_layout read_blob_layout(VmTables *tables)
{
	return (struct blob_layout){
		.name = in_header(tables, "CodeBlob::_name"),
		.size = in_header(tables, "CodeBlob::_size"),
		.header_size = in_header(tables, "CodeBlob::_header_size"),
		.code = in_header(tables, "CodeBlob::_code_begin|CodeBlob::_code_offset"),
		.frame_size = in_header(tables, "CodeBlob::_frame_size"),
		.frame_complete = in_header(tables, "CodeBlob::_frame_complete_offset"),
		.method = in_header(tables, "CompiledMethod::_method|nmethod::_method"),
		.compile_id = in_header(tables, "nmethod::_compile_id"),
		.level = in_header(tables, "nmethod::_comp_level"),
		.original_pc = in_header(tables, "nmethod::_orig_pc_offset"),
		.deopt_handler = in_header(
			tables,
			"CompiledMethod::_deopt_handler_begin|nmethod::_deopt_handler_offset"),
		.deopt_handle_handler = in_header(tables, "CompiledMethod::_deopt_mh_handler_begin|"
							  "nmethod::_deopt_mh_handler_offset"),
		.nmethod_size = offset(tables, "nmethod"),
		.has_pointers = vm_tables_has(tables, "CodeBlob::_code_begin"),
	};
}

static struct method_layout read_method_layout(VmTables *tables)
{
	/* The hash is the high half of the field that it shares. */
	bool hash_is_alone = vm_tables_has(tables, "Symbol::_identity_hash");
	return (struct method_layout){
		.const_method = in_header(tables, "Method::_constMethod"),
		.pool = vm_tables_get_small(tables, "ConstMethod::_constants",
					    CONST_METHOD_HEADER_MAX),
		.code_size = vm_tables_get_small(tables, "ConstMethod::_code_size",
						 CONST_METHOD_HEADER_MAX),
		.bytecodes = offset(tables, "ConstMethod"),
		.holder = offset(tables, "ConstantPool::_pool_holder"),
		.class_name = offset(tables, "Klass::_name"),
		.symbol_hash = offset(tables, "Symbol::_identity_hash|Symbol::_hash_and_refcount") +
			       (hash_is_alone ? 0 : 2),
	};
}

static struct name_layout read_name_layout(VmTables *tables)
{
	return (struct name_layout){
		.words = offset(tables, "ConstMethod::_constMethod_size"),
		.flags = offset(tables, "ConstMethod::_flags|ConstMethod::_flags._flags"),
		.name_index = offset(tables, "ConstMethod::_name_index"),
		.pool_size = offset(tables, "ConstantPool"),
		.pool_length = offset(tables, "ConstantPool::_length"),
		.source_file = offset(tables, "InstanceKlass::_source_file_name_index|"
					      "ConstantPool::_source_file_name_index"),
		.source_file_in_class =
			vm_tables_has(tables, "InstanceKlass::_source_file_name_index"),
		.symbol_length = offset(tables, "Symbol::_length"),
		.symbol_body = offset(tables, "Symbol::_body"),
	};
}

static struct debug_layout read_debug_layout(VmTables *tables)
{
	struct debug_layout layout = {
		.scopes = in_header(
			tables, "CompiledMethod::_scopes_data_begin|nmethod::_scopes_data_offset"),
		.pcs = in_header(tables, "nmethod::_scopes_pcs_offset"),
		.pc_size = vm_tables_get_small(tables, "PcDesc", UINT8_MAX),
		.pc_offset = offset(tables, "PcDesc::_pc_offset"),
		.pc_scope = offset(tables, "PcDesc::_scope_decode_offset"),
	};
	if (vm_tables_has(tables, "nmethod::_immutable_data")) {
		layout.immutable_data = in_header(tables, "nmethod::_immutable_data");
		layout.immutable_size = in_header(tables, "nmethod::_immutable_data_size");
		layout.data = in_header(tables, "CodeBlob::_data_offset");
	} else {
		layout.pcs_end = in_header(tables, "nmethod::_dependencies_offset");
	}
	if (vm_tables_has(tables, "CodeBlob::_mutable_data")) {
		layout.mutable_data = in_header(tables, "CodeBlob::_mutable_data");
		layout.mutable_size = in_header(tables, "CodeBlob::_mutable_data_size");
		layout.metadata = in_header(tables, "CodeBlob::_relocation_size");
	} else {
		layout.metadata = in_header(tables, "nmethod::_metadata_offset");
	}
	return layout;
}

static uint64_t read_static(VmTables *tables, struct memory *memory, const char *name)
{
	return memory_u64(memory, vm_tables_get(tables, name));
}

/* The VM maps the archive before it generates the interpreter. */
static struct address_range read_archive(VmTables *tables, struct memory *memory)
{
	static const char base[] = "MetaspaceObj::_shared_metaspace_base";
	static const char top[] = "MetaspaceObj::_shared_metaspace_top";
	struct address_range archive = { 0 };
	if (vm_tables_has(tables, base) && vm_tables_has(tables, top))
		archive = (struct address_range){ read_static(tables, memory, base),
						  read_static(tables, memory, top) };
	return archive.start && archive.start < archive.end ? archive : (struct address_range){ 0 };
}

static bool read_heaps(struct hotspot_config *config, VmTables *tables, struct memory *memory)
{
	uint64_t list = read_static(tables, memory, "CodeCache::_heaps");
	uint32_t count = memory_u32(
		memory,
		list + offset(tables, "GrowableArrayBase::_len|GenericGrowableArray::_len"));
	uint64_t heaps = memory_u64(memory, list + offset(tables, "GrowableArray<int>::_data"));
	uint16_t low = offset(tables, "VirtualSpace::_low_boundary");
	uint16_t high = offset(tables, "VirtualSpace::_high_boundary");
	uint16_t space = offset(tables, "CodeHeap::_memory"),
		 map = offset(tables, "CodeHeap::_segmap");
	uint16_t bits = offset(tables, "CodeHeap::_log2_segment_size");
	for (uint64_t i = 0; i < MIN(count, CODE_HEAPS_MAX); i++) {
		uint64_t heap = memory_u64(memory, heaps + i * sizeof(uint64_t));
		config->heaps[i] = (struct code_heap){
			.reserved = { memory_u64(memory, heap + space + low),
				      memory_u64(memory, heap + space + high) },
			.segment_map = memory_u64(memory, heap + map + low),
		};
		config->segment_bits = memory_u16(memory, heap + bits);
		if (!config->heaps[i].segment_map)
			return false;
	}
	config->code_cache.start = read_static(tables, memory, "CodeCache::_low_bound");
	config->code_cache.end = read_static(tables, memory, "CodeCache::_high_bound");
	return count > 0 && count <= CODE_HEAPS_MAX && config->segment_bits <= SEGMENT_BITS_MAX &&
	       config->code_cache.start && config->code_cache.start < config->code_cache.end;
}

/* The interpreter is a row of codelets, among which the method entries lie together. */
static bool find_method_entries(struct hotspot_config *config, VmTables *tables,
				struct memory *memory)
{
	uint16_t size = offset(tables, "InterpreterCodelet::_size");
	uint16_t description = offset(tables, "InterpreterCodelet::_description");
	struct address_range *entries = &config->method_entries;
	uint64_t codelet = config->interpreter.start;
	for (int i = 0; i < CODELETS_MAX && codelet < config->interpreter.end; i++) {
		g_autofree char *text = memory_string(
			memory, memory_u64(memory, codelet + description), DESCRIPTION_SIZE_MAX);
		if (text && strstr(text, "method entry point")) {
			entries->start = entries->start ?: codelet;
		} else if (text && entries->start) {
			entries->end = codelet;
			return true;
		}
		codelet += memory_u32(memory, codelet + size);
	}
	return false;
}

/* When the interpreter is complete, the VM gives the rest of its buffer back. */
static bool find_interpreter(struct hotspot_config *config, VmTables *tables, struct memory *memory)
{
	uint64_t queue = read_static(tables, memory, "AbstractInterpreter::_code");
	uint64_t start = memory_u64(memory, queue + offset(tables, "StubQueue::_stub_buffer"));
	uint32_t limit = memory_u32(memory, queue + offset(tables, "StubQueue::_buffer_limit"));
	uint32_t used = memory_u32(memory, queue + offset(tables, "StubQueue::_queue_end"));
	config->interpreter = (struct address_range){ start, start + used };
	return queue && used && used == limit;
}

enum runtime_state vm_layout_read(struct vm_layout *layout, VmTables *tables, struct memory *memory,
				  unsigned major_version)
{
	*layout = (struct vm_layout){
		.config = {
			.call_stub_return =
				read_static(tables, memory, "StubRoutines::_call_stub_return_address"),
			.saved_exception_pc = offset(tables, "JavaThread::_saved_exception_pc"),
			.block_header_size = vm_tables_get_small(tables, "HeapBlock", BLOCK_HEADER_MAX + 1),
			.block_used = vm_tables_get_small(tables, "HeapBlock::Header::_used", BLOCK_HEADER_MAX),
			.blob = read_blob_layout(tables),
			.method = read_method_layout(tables),
		},
		.debug = read_debug_layout(tables),
		.names = read_name_layout(tables),
		.numbers_avoid_zero = major_version >= 20,
	};
	struct hotspot_config *config = &layout->config;
	bool started = find_interpreter(config, tables, memory) && config->call_stub_return &&
		       read_heaps(config, tables, memory) &&
		       find_method_entries(config, tables, memory);
	config->archive = read_archive(tables, memory);
	const struct debug_layout *debug = &layout->debug;
	if (!vm_tables_sufficed(tables) ||
	    MAX(debug->pc_offset, debug->pc_scope) + sizeof(uint32_t) > debug->pc_size)
		return RUNTIME_UNSUPPORTED;
	return started ? RUNTIME_SETTLED : RUNTIME_STARTING;
}
