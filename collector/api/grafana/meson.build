collector_sources += files(
  'bars.c',
  'diff.c',
  'flame_graph.c',
  'json_codec.c',
  'label_sets.c',
  'listings.c',
  'profile_type.c',
  'querier.c',
  'series.c',
)
collector_sources += custom_target(
  input: 'querier.proto', output: ['querier.pb-c.c', 'querier.pb-c.h'], command: protoc)
