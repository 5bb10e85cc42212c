shared_sources = files(
  'chunk/chunk.c',
  'chunk/envelope.c',
  'chunk/lz4_frames.c',
  'chunk/stream_target.c',
  'chunk/verify.c',
  'clock_estimate.c',
  'clock_exchange.c',
  'cursor.c',
  'deferred_error.c',
  'endpoint.c',
  'error.c',
  'files.c',
  'gzip.c',
  'json_writer.c',
  'log.c',
  'module_id.c',
  'options.c',
  'own_usage.c',
  'perf/alias.c',
  'perf/events.c',
  'perf/idle.c',
  'perf/ksymbol.c',
  'perf/machine.c',
  'perf/mapping_tree.c',
  'perf/mappings.c',
  'perf/preamble.c',
  'perf/record.c',
  'perf/sample.c',
  'perf/sideband.c',
  'perf/time_conv.c',
  'perf/tracing_data.c',
  'periodic.c',
  'printable.c',
  'sample_keys.c',
  'supervisor.c',
  'symbols/elf_file.c',
  'symbols/go_table.c',
  'symbols/symbol_file.c',
  'units.c',
)

if get_option('b_sanitize') == 'thread'
  shared_sources += files('../tests/tsan_glib.c')
endif

shared_libraries = [
  dependency('glib-2.0', include_type: 'system'),
  dependency('inih'),
  dependency('jansson'),
  dependency('libcurl'),
  dependency('libelf'),
  dependency('liblz4'),
  dependency('libsystemd'),
  dependency('libxxhash'),
  dependency('threads'),
  dependency('zlib'),
]

shared_dep = declare_dependency(
  link_with: static_library('shared', shared_sources,
    include_directories: root, dependencies: shared_libraries),
  include_directories: root,
  dependencies: shared_libraries)
