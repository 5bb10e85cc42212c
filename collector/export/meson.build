collector_sources += files(
  'folded.c',
  'cache_path.c',
  'events.c',
  'formats.c',
  'kernels.c',
  'layout.c',
  'merge.c',
  'perf_data.c',
  'pids.c',
  'plan.c',
  'samples.c',
  'source.c',
  'symbols_tar.c',
  'translator.c',
  'viewer.c',
  'widen.c',
)
collector_libraries += dependency('libarchive')
