# The schema's versions, in order. To add one, write NAME.sql and add its line here. What only
# PostgreSQL needs goes into NAME.postgres.sql. Never change a migration that has been released.
migrations = [
  '001_initial',
  '002_targets_and_expired_ranges',
  '003_rollups_and_sums',
  '004_bursts',
  '005_pods',
]

fs = import('fs')
entries = []
foreach name : migrations
  texts = []
  foreach file : [name + '.sql', name + '.postgres.sql']
    # Without the comments, which SQLite would store in every catalog.
    sql = ''
    if file == name + '.sql' or fs.exists(file)
      foreach line : fs.read(file).split('\n')
        sql += line.split('--')[0].strip() + '\n'
      endforeach
    endif
    texts += '"@0@"'.format(sql.replace('"', '\\"').replace('\n', '\\n'))
  endforeach
  entries += '{ @0@ }'.format(', '.join(texts))
endforeach
configure_file(output: 'list.h', configuration: {'MIGRATION_LIST': ', '.join(entries)})

collector_sources += files('migrations.c')
