agent_sources += files(
  'anchors.c',
  'build.c',
  'code.c',
  'interpreter.c',
  'lines.c',
  'objects.c',
  'probe.c',
  'ruby.c',
  'thread_slots.c',
)
runtime_programs += files('ruby.bpf.c')
