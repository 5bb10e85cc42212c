collector_sources += files(
  'catalog.c',
  'catalog_sqlite.c',
  'data_directory.c',
  'disk_space.c',
  'object_file.c',
  'objects.c',
  'objects_directory.c',
  'sqlite_connection.c',
)
collector_libraries += dependency('sqlite3')
subdir('postgres')
subdir('s3')

schemas = {}
foreach name, file : {
  'SCHEMA_1_TEXT': 'schema.sql',
  'SCHEMA_2_TEXT': 'schema_2.sql',
  'POSTGRES_SCHEMA_TEXT': 'postgres/schema.sql',
}
  # Without the comments, which SQLite would store in every catalog.
  schema = ''
  foreach line : import('fs').read(file).split('\n')
    schema += line.split('--')[0].strip() + '\n'
  endforeach
  schemas += {name: '"@0@"'.format(schema.replace('"', '\\"').replace('\n', '\\n'))}
endforeach
configure_file(output: 'schema_text.h', configuration: schemas)

collector_sources += files(
  'budget.c',
  'compaction.c',
  'expired_ranges.c',
  'inventory.c',
  'lease.c',
  'leftovers.c',
  'pairing.c',
  'pins.c',
  'retention.c',
  'retired.c',
  'rewrite.c',
  'room.c',
  'sharing.c',
  'store.c',
  'symbol_retention.c',
  'usage.c',
  'verify.c',
)
