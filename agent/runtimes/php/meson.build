agent_sources += files(
  'anchors.c',
  'build.c',
  'layout.c',
  'names.c',
  'php.c',
)

object = custom_target(input: 'php.bpf.c', output: 'php.bpf.o', depfile: 'php.bpf.d',
  command: bpf_compile)
agent_sources += custom_target(input: object, output: 'php.bpf.inc', command: bpf_embed,
  feed: true, capture: true)
