collector_sources += files(
  'demangle.c',
  'dwarf_file.c',
  'dwarf_process.c',
  'dwarf_unit.c',
  'elf_names.c',
  'fetcher.c',
  'go_names.c',
  'jit_parts.c',
  'layout.c',
  'module_dwarf.c',
  'plt_names.c',
  'routes.c',
  'source_table.c',
  'source_writer.c',
  'stored_file.c',
  'symbol_list.c',
  'symbol_table.c',
  'symbols.c',
  'table_cache.c',
  'verify.c',
)

collector_libraries += [cc.find_library('iberty'), dependency('libdw'), dependency('libcurl'), dependency('liblzma')]
