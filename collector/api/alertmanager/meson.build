collector_sources += files(
  'alert_bursts.c',
  'host_names.c',
  'notification.c',
  'pod_hosts.c',
  'webhook.c',
)
