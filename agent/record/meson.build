agent_sources += files(
  'command.c',
  'kernel_maps.c',
  'processes.c',
  'reconfigure.c',
  'recorder.c',
  'reload_attach.c',
  'session.c',
  'setuid.c',
  'sleepers.c',
  'stacks.c',
  'stream.c',
  'target_metadata.c',
)
