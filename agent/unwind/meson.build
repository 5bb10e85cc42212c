agent_sources += files(
  'architecture.c',
  'cfi.c',
  'cfi_rows.c',
  'expression.c',
  'step.c',
  'stubs.c',
  'table.c',
  'table_builder.c',
  'unwind_cache.c',
  'unwinder.c',
)

agent_libraries += [dependency('libdw')]
