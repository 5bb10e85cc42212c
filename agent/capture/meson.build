agent_sources += files(
  'buffers.c',
  'counter_group.c',
  'counters.c',
  'drain.c',
  'duplicate_records.c',
  'hotplug.c',
  'kernel_walk.c',
  'merge.c',
  'ring.c',
  'ring_loss.c',
  'stack_trim.c',
  'target.c',
  'task_filter.c',
  'unsampled.c',
  'walk_filter.c',
  'walk_outputs.c',
)
bpf_programs += files('task_filter.bpf.c', 'walk_filter.bpf.c')
