collector_sources += files(
  'arrival.c',
  'batch.c',
  'entry.c',
  'ingest.c',
  'standing.c',
  'stream_route.c',
)
