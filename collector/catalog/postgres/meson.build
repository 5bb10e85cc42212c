collector_sources += files(
  'catalog_postgres.c',
  'connection.c',
  'copy.c',
  'heartbeat.c',
  'values.c',
)
collector_libraries += dependency('libpq', version: '>= 14')
