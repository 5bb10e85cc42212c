agent_sources += files(
  'probe_name.c',
)
