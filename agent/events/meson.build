agent_sources += files(
  'filter.c',
  'filter_steps.c',
  'generic.c',
  'kernel_support.c',
  'multiplexing.c',
  'names.c',
  'open.c',
  'plan.c',
  'pmu.c',
  'probe_spec.c',
  'spec.c',
  'syntax.c',
  'tracepoints.c',
)
agent_libraries += [cc.find_library('pfm'), dependency('libtracefs', version: '>= 1.0', include_type: 'system')]
