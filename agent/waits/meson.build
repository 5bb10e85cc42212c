agent_sources += files(
  'kernel_types.c',
  'kernel_waits.c',
)
bpf_programs += files('waits.bpf.c')
