collector_sources += files(
  'catalog.c',
  'catalog_sqlite.c',
  'data_directory.c',
  'object_file.c',
  'objects.c',
  'objects_directory.c',
  'sqlite_connection.c',
)
collector_libraries += dependency('sqlite3')
subdir('s3')

schema = import('fs').read('schema.sql')
configure_file(output: 'schema_text.h', configuration: {
  'SCHEMA_TEXT': '"@0@"'.format(schema.replace('"', '\\"').replace('\n', '\\n')),
})

collector_sources += files(
  'budget.c',
  'compaction.c',
  'inventory.c',
  'leftovers.c',
  'pins.c',
  'retention.c',
  'rewrite.c',
  'store.c',
  'symbol_retention.c',
  'verify.c',
)
