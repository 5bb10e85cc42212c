collector_sources += files(
  'buckets.c',
  'cut_counts.c',
  'filter.c',
  'groups.c',
  'idle_classifier.c',
  'query.c',
  'replay.c',
  'run_set.c',
  'scan.c',
  'stack_aggregator.c',
  'symbolizer.c',
  'totals.c',
)
