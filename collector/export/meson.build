collector_sources += files(
  'cache_path.c',
  'events.c',
  'feed.c',
  'firefox.c',
  'flamegraph.c',
  'folded.c',
  'formats.c',
  'kernels.c',
  'layout.c',
  'merge.c',
  'namesakes.c',
  'perf_data.c',
  'pids.c',
  'pprof.c',
  'quantity.c',
  'samples.c',
  'stash.c',
  'survey.c',
  'symbols_tar.c',
  'translator.c',
  'viewer.c',
  'widen.c',
)
collector_sources += custom_target(
  input: 'pprof.proto', output: ['pprof.pb-c.c', 'pprof.pb-c.h'], command: protoc)
collector_libraries += dependency('libarchive')
