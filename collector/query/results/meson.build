collector_sources += files(
  'call_tree.c',
  'diff.c',
  'host_timelines.c',
  'labels.c',
  'report.c',
  'row_table.c',
  'significance.c',
  'summary.c',
  'tracks.c',
  'tree_view.c',
  'unnamed_frames.c',
)
