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

object = custom_target(input: 'ruby.bpf.c', output: 'ruby.bpf.o', depfile: 'ruby.bpf.d',
  command: bpf_compile)
agent_sources += custom_target(input: object, output: 'ruby.bpf.inc', command: bpf_embed,
  feed: true, capture: true)
