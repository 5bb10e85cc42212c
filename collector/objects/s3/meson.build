collector_sources += files(
  'answer.c',
  'cache.c',
  'client.c',
  'credentials.c',
  'location.c',
  'objects_s3.c',
  'signature.c',
  'transport.c',
)
collector_libraries += [dependency('gnutls'), dependency('libcurl')]
