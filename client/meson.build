client_sources = files(
  'burst.c',
  'burst_progress.c',
  'burst_report.c',
  'burst_spec.c',
  'burst_text.c',
  'bursts.c',
  'connection.c',
  'download.c',
  'flags.c',
  'hosts.c',
  'interrupt.c',
  'lanes.c',
  'report.c',
  'stats.c',
  'streams.c',
  'table.c',
  'terminal.c',
  'text_lines.c',
  'threads.c',
  'top.c',
)

client_dep = declare_dependency(
  link_with: static_library('client', client_sources, c_args: oldest_glib,
    dependencies: shared_dep),
  dependencies: shared_dep)

client_program = executable('perfleet', 'main.c', c_args: oldest_glib,
  dependencies: client_dep, install: true)
