agent_sources += files(
  'check.c',
  'commands.c',
  'config_file.c',
  'configuration.c',
  'flags.c',
)
