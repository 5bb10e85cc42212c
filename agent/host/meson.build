agent_sources += files(
  'cgroups.c',
  'cpus.c',
  'host_clock.c',
  'kernel_files.c',
  'process_tree.c',
  'procfs.c',
)
