agent_sources += files(
  'anchors.c',
  'build.c',
  'code.c',
  'cpython.c',
  'key_slot.c',
  'layout.c',
  'line_table.c',
)
runtime_programs += files('cpython.bpf.c')
