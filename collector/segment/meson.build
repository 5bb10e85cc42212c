collector_sources += files(
  'block.c',
  'block_codec.c',
  'column.c',
  'decoder.c',
  'dictionary.c',
  'dictionary_codec.c',
  'interner.c',
  'radix_sort.c',
  'rebuilder.c',
  'record_columns.c',
  'rollup.c',
  'sample_columns.c',
  'segment.c',
  'segment_writer.c',
  'stack_encoder.c',
  'unmapped_columns.c',
)
collector_libraries += dependency('libzstd')
