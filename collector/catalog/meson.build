collector_sources += files(
  'catalog.c',
  'clocks.c',
  'hosts.c',
  'leases.c',
  'objects.c',
  'orphans.c',
  'pairing.c',
  'retention.c',
  'rollups.c',
  'streams.c',
  'symbol_files.c',
)

subdir('migrations')
subdir('postgres')
subdir('sqlite')
