agent_sources += files(
  'attacher.c',
  'locations.c',
  'probe.c',
  'probes.c',
  'return_addresses.c',
  'sharing.c',
)
bpf_programs += files('forks.bpf.c', 'probe.bpf.c')
