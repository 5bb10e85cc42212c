collector_sources += files(
  'check.c',
  'commit.c',
  'dedup.c',
  'ingest.c',
  'pack.c',
  'pod_update.c',
  'replacement.c',
)
