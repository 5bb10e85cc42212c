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
  'walk_outputs.c',
)

object = custom_target(input: 'task_filter.bpf.c', output: 'task_filter.bpf.o',
  depfile: 'task_filter.bpf.d', command: bpf_compile)
agent_sources += custom_target(input: object, output: 'task_filter.bpf.inc', command: bpf_embed,
  feed: true, capture: true)
