collector_sources += files(
  'contested_times.c',
  'coverage.c',
  'events.c',
  'expiry.c',
  'field_printer.c',
  'folded_cgroup.c',
  'gaps.c',
  'key_values.c',
  'label_keys.c',
  'languages.c',
  'overlap.c',
  'overlap_samples.c',
  'pattern.c',
  'plan.c',
  'plan_hours.c',
  'plan_pods.c',
  'plan_runs.c',
  'plan_slices.c',
  'plan_streams.c',
  'plan_waits.c',
  'pods.c',
  'presence.c',
  'print_argument.c',
  'scope.c',
  'time_set.c',
  'selection.c',
  'selector_parser.c',
  'stack_advice.c',
  'warnings.c',
)
collector_libraries += [dependency('libpcre2-8', version: '>= 10.30'), cc.find_library('m')]

subdir('exec')
subdir('results')
subdir('wait_names')
