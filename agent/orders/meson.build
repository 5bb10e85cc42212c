agent_sources += files(
  'budget.c',
  'demands.c',
  'listener.c',
  'merge.c',
  'meter.c',
  'policy.c',
  'reporter.c',
  'schedule.c',
  'status.c',
)
