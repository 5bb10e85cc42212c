collector_sources += files(
  'map_fit.c',
  'retime.c',
)
