agent_sources += files(
  'architecture.c',
  'cfi.c',
  'cfi_index.c',
  'cfi_rows.c',
  'code_analysis.c',
  'code_file.c',
  'expression.c',
  'frame_state.c',
  'go_rows.c',
  'instruction_arm64.c',
  'instruction_x86.c',
  'rule_source.c',
  'step.c',
  'stubs.c',
  'table_builder.c',
  'unwind_cache.c',
  'unwinder.c',
  'walks.c',
)

agent_libraries += [dependency('libdw', version: '>= 0.176'), cc.find_library('Zydis')]
# Zydis 4 has no pkg-config file to state its version.
cc.has_header_symbol('Zydis/Zydis.h', 'ZydisDecoderDecodeOperands', required: true)
