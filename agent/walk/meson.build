foreach name : ['entry', 'native']
  object = custom_target(input: name + '.bpf.c', output: name + '.bpf.o',
    depfile: name + '.bpf.d', command: bpf_compile)
  agent_sources += custom_target(input: object, output: name + '.bpf.inc', command: bpf_embed,
    feed: true, capture: true)
endforeach
