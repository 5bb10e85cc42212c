agent_sources += files(
  'eager_rules.c',
  'outside.c',
  'parts.c',
  'programs.c',
  'publisher.c',
  'rule_pages.c',
  'space_mappings.c',
  'spaces.c',
  'walk_rule.c',
  'walker.c',
)
bpf_programs += files('entry.bpf.c', 'native.bpf.c')
