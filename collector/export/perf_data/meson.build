collector_sources += files(
  'cache_path.c',
  'chunk_cursor.c',
  'dso_collisions.c',
  'header.c',
  'kernel_space.c',
  'merge.c',
  'merged_events.c',
  'pass_cache.c',
  'perf_data.c',
  'pid_map.c',
  'prescan.c',
  'reader_state.c',
  'symbols_tar.c',
  'tracepoint_formats.c',
  'translator.c',
  'widen.c',
)
collector_libraries += dependency('libarchive')
