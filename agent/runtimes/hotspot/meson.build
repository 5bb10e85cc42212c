object = custom_target(input: 'hotspot.bpf.c', output: 'hotspot.bpf.o', depfile: 'hotspot.bpf.d',
  command: bpf_compile)
agent_sources += custom_target(input: object, output: 'hotspot.bpf.inc', command: bpf_embed,
  feed: true, capture: true)
agent_sources += files('hotspot.c', 'layout.c', 'method.c', 'nmethod.c', 'stub.c', 'vm_tables.c')
