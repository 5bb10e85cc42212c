collector_sources = []
collector_libraries = [shared_dep]

subdir('clock')
subdir('export')
subdir('http')
subdir('ingest')
subdir('query')
subdir('segment')
subdir('store')
subdir('symbols')

collector_dep = declare_dependency(
  link_with: static_library('collector', collector_sources, dependencies: collector_libraries),
  dependencies: collector_libraries)
