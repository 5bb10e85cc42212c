agent_sources += files(
  'architecture.c',
  'cfi_entries.c',
  'cfi_rows.c',
  'cfi_sections.c',
  'expression.c',
  'pointer_chain.c',
  'step.c',
  'stubs.c',
  'table.c',
  'table_builder.c',
  'table_cache.c',
  'unwinder.c',
)

agent_libraries += [dependency('libdw')]
