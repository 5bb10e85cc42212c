collector_sources = files(
  'command_backup.c',
  'command_copy_to_remote.c',
  'command_serve.c',
  'command_verify.c',
  'settings.c',
)
collector_libraries = [
  shared_dep,
  dependency('glib-2.0', version: '>= 2.72', include_type: 'system'),
  dependency('libprotobuf-c', version: '>= 1.3'),
]

# For a custom_target() that makes NAME.pb-c.c and NAME.pb-c.h of NAME.proto.
protoc = [
  find_program('protoc-c'),
  '--proto_path=@SOURCE_ROOT@',
  '--c_out=@BUILD_ROOT@',
  '@INPUT@',
]

subdir('api')
subdir('http')
subdir('bursts')
subdir('export')
subdir('sums')
subdir('rollups')
subdir('query')
subdir('ingest')
subdir('symbols')
subdir('clock')
subdir('store')
subdir('segment')
subdir('catalog')
subdir('objects')

collector_dep = declare_dependency(
  link_with: static_library('collector', collector_sources, dependencies: collector_libraries),
  dependencies: collector_libraries)

collector_program = executable('perfleet-collector', 'main.c',
  dependencies: collector_dep, install: true)
