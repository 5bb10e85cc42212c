collector_sources += files(
  'bursts.c',
  'catalog.c',
  'clocks.c',
  'hosts.c',
  'imports.c',
  'leases.c',
  'lookups.c',
  'objects.c',
  'orphans.c',
  'pairing.c',
  'pod_labels.c',
  'pods.c',
  'removal.c',
  'retention.c',
  'rollups.c',
  'stream_list.c',
  'streams.c',
  'symbol_files.c',
)

subdir('migrations')
subdir('postgres')
subdir('sqlite')
