agent_sources += files(
  'anchors.c',
  'build.c',
  'code.c',
  'cpython.c',
  'key_slot.c',
  'layout.c',
  'line_table.c',
)

object = custom_target(input: 'cpython.bpf.c', output: 'cpython.bpf.o', depfile: 'cpython.bpf.d',
  command: bpf_compile)
agent_sources += custom_target(input: object, output: 'cpython.bpf.inc', command: bpf_embed,
  feed: true, capture: true)
