collector_sources += files(
  'cache_path.c',
  'events.c',
  'feed.c',
  'folded.c',
  'formats.c',
  'kernels.c',
  'layout.c',
  'merge.c',
  'perf_data.c',
  'pids.c',
  'samples.c',
  'survey.c',
  'symbols_tar.c',
  'translator.c',
  'viewer.c',
  'widen.c',
)
collector_libraries += dependency('libarchive')
