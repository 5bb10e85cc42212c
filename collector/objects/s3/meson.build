collector_sources += files(
  'answer.c',
  'cache.c',
  'client.c',
  'credentials.c',
  'fetch.c',
  'http.c',
  'issued.c',
  'issuer.c',
  'location.c',
  'objects_s3.c',
  'renewal.c',
  'signature.c',
  'transport.c',
  'xml.c',
)
collector_libraries += [dependency('gnutls', version: '>= 3.6'), dependency('libcurl', version: '>= 7.83')]
