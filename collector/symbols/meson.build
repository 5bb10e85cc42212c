collector_sources += files(
  'demangle.c',
  'elf_names.c',
  'fetcher.c',
  'go_names.c',
  'jit_parts.c',
  'layout.c',
  'plt_names.c',
  'routes.c',
  'source_table.c',
  'stored_file.c',
  'symbol_list.c',
  'symbol_table.c',
  'symbols.c',
  'table_cache.c',
  'verify.c',
)

collector_libraries += [cc.find_library('iberty'), dependency('libcurl'), dependency('liblzma')]
