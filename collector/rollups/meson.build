collector_sources += files(
  'apart_runs.c',
  'frame_folder.c',
)
