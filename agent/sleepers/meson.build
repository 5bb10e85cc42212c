agent_sources += files(
  'proc_snapshot.c',
  'snapshots.c',
  'stack_reader.c',
)
bpf_programs += files('snapshot.bpf.c')
