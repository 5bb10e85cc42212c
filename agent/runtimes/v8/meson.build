agent_sources += files(
  'builtins.c',
  'code_names.c',
  'function.c',
  'heap.c',
  'layout.c',
  'machine_code.c',
  'maglev.c',
  'positions.c',
  'scripts.c',
  'translation.c',
  'v8.c',
)

object = custom_target(input: 'v8.bpf.c', output: 'v8.bpf.o', depfile: 'v8.bpf.d',
  command: bpf_compile)
agent_sources += custom_target(input: object, output: 'v8.bpf.inc', command: bpf_embed,
  feed: true, capture: true)
