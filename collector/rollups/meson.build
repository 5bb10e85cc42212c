collector_sources += files(
  'apart_runs.c',
  'cgroup_folder.c',
  'frame_folder.c',
  'job.c',
  'merge.c',
  'roll_up.c',
  'rollups.c',
)
