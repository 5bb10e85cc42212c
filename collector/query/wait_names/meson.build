collector_sources += files(
  'frame_traits.c',
  'kernel_rules.c',
  'ranks.c',
  'user_rules.c',
)
