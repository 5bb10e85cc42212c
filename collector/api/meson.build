collector_sources += files(
  'bursts.c',
  'clock.c',
  'diff.c',
  'exports.c',
  'histogram.c',
  'hosts.c',
  'labels.c',
  'openapi.c',
  'operations.c',
  'orders.c',
  'own_modules.c',
  'parameters.c',
  'reply_warnings.c',
  'report.c',
  'routes.c',
  'stats.c',
  'stream_list.c',
  'streams.c',
  'symbols.c',
  'table.c',
  'threads.c',
  'timelines.c',
  'tree.c',
)

openapi = import('fs').read('openapi.json')
configure_file(output: 'openapi_text.h', configuration: {
  'OPENAPI_TEXT': '"@0@"'.format(openapi.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '')),
})

subdir('alertmanager')
subdir('grafana')
subdir('metrics')
subdir('web')
