agent_sources += files(
  'check.c',
  'configuration.c',
  'flags.c',
  'subcommands.c',
)
