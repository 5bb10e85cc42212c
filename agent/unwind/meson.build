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

agent_libraries += [dependency('libdw'), meson.get_compiler('c').find_library('Zydis')]
