collector_sources += files(
  'pieces.c',
  'sums_segment.c',
)
