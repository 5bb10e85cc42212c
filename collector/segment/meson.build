collector_sources += files(
  'block.c',
  'block_codec.c',
  'column.c',
  'decoder.c',
  'dictionary.c',
  'dictionary_codec.c',
  'extras.c',
  'framer.c',
  'interner.c',
  'rebuilder.c',
  'rollup.c',
  'sample_columns.c',
  'segment.c',
  'segment_writer.c',
  'sort.c',
)
collector_libraries += dependency('libzstd')
