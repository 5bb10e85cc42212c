collector_sources += files(
  'access.c',
  'body.c',
  'dispatch.c',
  'download.c',
  'gzip.c',
  'health.c',
  'listener.c',
  'openapi.c',
  'refusal.c',
  'request.c',
  'response.c',
  'router.c',
  'routes.c',
  'server.c',
  'tls.c',
  'tokens.c',
  'traffic.c',
  'veto.c',
  'watchdog.c',
  'workers.c',
)
collector_libraries += [dependency('gnutls'), dependency('libmicrohttpd'), dependency('zlib')]

openapi = import('fs').read('openapi.json')
configure_file(output: 'openapi_text.h', configuration: {
  'OPENAPI_TEXT': '"@0@"'.format(openapi.replace('\\', '\\\\').replace('"', '\\"').replace('\n', '')),
})
