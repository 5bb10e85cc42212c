collector_sources += files(
  'coverage.c',
  'events.c',
  'expiry.c',
  'gaps.c',
  'key_values.c',
  'languages.c',
  'overlap.c',
  'pattern.c',
  'plan.c',
  'selection.c',
  'selector_parser.c',
  'stack_advice.c',
  'warnings.c',
)
collector_libraries += [dependency('libpcre2-8'), cc.find_library('m')]

subdir('exec')
subdir('results')
