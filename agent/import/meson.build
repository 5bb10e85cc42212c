agent_sources += files(
  'build_ids.c',
  'byte_order.c',
  'dump.c',
  'file_header.c',
  'fingerprinter.c',
  'import.c',
  'input.c',
  'local_code.c',
  'loss.c',
  'metadata.c',
  'ordered_records.c',
  'print.c',
  'progress.c',
  'record_stream.c',
  'recording.c',
  'sorter.c',
)
agent_libraries += dependency('libzstd', version: '>= 1.4')
