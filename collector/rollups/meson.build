collector_sources += files(
  'frame_folder.c',
)
