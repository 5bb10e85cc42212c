collector_sources += files(
  'hosts.c',
  'pattern.c',
  'selection.c',
  'selector.c',
)
collector_libraries += dependency('libpcre2-8')
