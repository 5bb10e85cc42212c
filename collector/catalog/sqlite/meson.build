collector_sources += files(
  'catalog_sqlite.c',
  'connection.c',
)
collector_libraries += dependency('sqlite3', version: '>= 3.35')
