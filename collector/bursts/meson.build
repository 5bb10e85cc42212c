collector_sources += files(
  'bursts.c',
  'host_filter.c',
  'live_hosts.c',
  'order_book.c',
  'pod_rules.c',
  'progress.c',
  'reports.c',
  'target.c',
  'upkeep.c',
)
