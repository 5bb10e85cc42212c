agent_sources += files(
  'backoff.c',
  'chunk_sender.c',
  'client.c',
  'clock_sync.c',
  'collectors.c',
  'delivery.c',
  'host_clock.c',
  'spool.c',
  'spool_dir.c',
  'spool_index.c',
  'spool_room.c',
  'symbol_sender.c',
  'tombstones.c',
  'worker.c',
)
agent_libraries += dependency('libcurl')
