collector_sources += files(
  'catalog_postgres.c',
  'connection.c',
  'transfer.c',
  'values.c',
  'watch.c',
)
collector_libraries += dependency('libpq', version: '>= 14')
