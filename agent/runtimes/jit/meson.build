agent_sources += files(
  'code.c',
  'code_log.c',
  'code_table.c',
  'generation.c',
  'jit.c',
  'jit_clock.c',
  'jit_process.c',
  'jitdump.c',
  'map_owner.c',
  'perf_map.c',
)
