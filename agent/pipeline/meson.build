agent_sources += files(
  'cutter.c',
  'deferred.c',
  'group_reads.c',
  'head.c',
  'head_tasks.c',
  'jit_frames.c',
  'normal_events.c',
  'normal_records.c',
  'offcpu.c',
  'pipeline.c',
  'sweeper.c',
  'thread_states.c',
)
