agent_sources += files(
  'api_server.c',
  'pod_object.c',
  'pod_table.c',
  'pod_watch.c',
  'watch_events.c',
)
