shared_sources = files(
  'answer_headers.c',
  'bursts/burst.c',
  'bursts/fields.c',
  'bursts/orders.c',
  'chunk/chunk.c',
  'chunk/envelope.c',
  'chunk/fingerprint.c',
  'chunk/lz4_frames.c',
  'chunk/pods.c',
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
  'perf/probe_text.c',
  'perf/record.c',
  'perf/sample.c',
  'perf/sideband.c',
  'perf/time_conv.c',
  'perf/trace_format.c',
  'perf/tracing_data.c',
  'periodic.c',
  'printable.c',
  'sample_keys.c',
  'speed.c',
  'supervisor.c',
  'symbols/demangle.c',
  'symbols/dwarf_section.c',
  'symbols/elf_file.c',
  'symbols/go_table.c',
  'symbols/plt.c',
  'symbols/source_module.c',
  'symbols/split_dwarf.c',
  'symbols/symbol_file.c',
  'units.c',
)

if get_option('b_sanitize') == 'thread'
  shared_sources += files('../tests/tsan_glib.c')
endif

# For the agent, the client and this library: a function of a later GLib is a warning.
oldest_glib = [
  '-DGLIB_VERSION_MIN_REQUIRED=GLIB_VERSION_2_68',
  '-DGLIB_VERSION_MAX_ALLOWED=GLIB_VERSION_2_68',
]

# Red Hat has <demangle.h> in /usr/include itself.
demangle_h = '-idirafter/usr/include/libiberty'

shared_libraries = [
  cc.find_library('iberty'),
  dependency('glib-2.0', version: '>= 2.68', include_type: 'system'),
  dependency('jansson', version: '>= 2.13'),
  dependency('libcurl', version: '>= 7.76'),
  dependency('libelf', version: '>= 0.176'),
  dependency('liblz4', version: '>= 1.9'),
  dependency('libsystemd', version: '>= 209'),
  dependency('libxxhash', version: '>= 0.8'),
  dependency('libzstd', version: '>= 1.4'),
  dependency('threads'),
  dependency('zlib', version: '>= 1.2.3'),
]

shared_dep = declare_dependency(
  link_with: static_library('shared', shared_sources, c_args: [oldest_glib, demangle_h],
    include_directories: root, dependencies: shared_libraries),
  include_directories: root,
  dependencies: shared_libraries)
