collector_sources += files(
  'directory.c',
  'disk_space.c',
  'objects.c',
)

subdir('s3')
