collector_sources += files(
  'access.c',
  'body.c',
  'connections.c',
  'dispatch.c',
  'listener.c',
  'long_polls.c',
  'network_threads.c',
  'request.c',
  'request_stats.c',
  'response.c',
  'route.c',
  'server.c',
  'tls.c',
  'tokens.c',
  'watchdog.c',
  'workers.c',
)
collector_libraries += [dependency('gnutls', version: '>= 3.6'), dependency('libmicrohttpd', version: '>= 0.9.74')]
