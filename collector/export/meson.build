collector_sources += files(
  'firefox.c',
  'flamegraph.c',
  'folded.c',
  'pprof.c',
)
collector_sources += custom_target(
  input: 'pprof.proto', output: ['pprof.pb-c.c', 'pprof.pb-c.h'], command: protoc)

subdir('perf_data')
