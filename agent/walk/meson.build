agent_sources += files(
  'eager_rules.c',
  'parts.c',
  'programs.c',
  'publisher.c',
  'rule_pages.c',
  'space_mappings.c',
  'spaces.c',
  'walk_rule.c',
  'walker.c',
)

foreach name : ['entry', 'native']
  object = custom_target(input: name + '.bpf.c', output: name + '.bpf.o',
    depfile: name + '.bpf.d', command: bpf_compile)
  agent_sources += custom_target(input: object, output: name + '.bpf.inc', command: bpf_embed,
    feed: true, capture: true)
endforeach
