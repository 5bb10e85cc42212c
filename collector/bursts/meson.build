collector_sources += files(
  'bursts.c',
  'host_filter.c',
  'order_book.c',
  'pod_rules.c',
  'progress.c',
  'reports.c',
  'target.c',
  'upkeep.c',
)
