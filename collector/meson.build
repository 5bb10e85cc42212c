collector_sources = files('backup.c', 'migrate.c', 'serve.c', 'settings.c', 'verify.c')
collector_libraries = [shared_dep, dependency('libprotobuf-c')]

# For a custom_target() that makes NAME.pb-c.c and NAME.pb-c.h of NAME.proto.
protoc = [
  find_program('protoc-c'),
  '--proto_path=@SOURCE_ROOT@',
  '--c_out=@BUILD_ROOT@',
  '@INPUT@',
]

subdir('clock')
subdir('export')
subdir('http')
subdir('ingest')
subdir('metrics')
subdir('pyroscope')
subdir('query')
subdir('segment')
subdir('store')
subdir('symbols')
subdir('web')

collector_dep = declare_dependency(
  link_with: static_library('collector', collector_sources, dependencies: collector_libraries),
  dependencies: collector_libraries)

collector_program = executable('perfleet-collector', 'main.c',
  dependencies: collector_dep, install: true)
