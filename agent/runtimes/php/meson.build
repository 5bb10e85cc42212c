agent_sources += files(
  'anchors.c',
  'build.c',
  'layout.c',
  'names.c',
  'php.c',
)
runtime_programs += files('php.bpf.c')
