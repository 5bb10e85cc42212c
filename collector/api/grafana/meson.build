collector_sources += files(
  'flame_graph.c',
  'listings.c',
  'profile_type.c',
  'querier.c',
  'series.c',
)
collector_sources += custom_target(
  input: 'querier.proto', output: ['querier.pb-c.c', 'querier.pb-c.h'], command: protoc)
