agent_sources += files(
  'attachment.c',
  'builds.c',
  'frame_cache.c',
  'interleave.c',
  'memory.c',
  'memory_reader.c',
  'runtime_file.c',
  'runtimes.c',
  'source_names.c',
  'cold_part.c',
)

subdir('jit')

# HotSpot
subdir('hotspot')

# V8
subdir('v8')

# CPython
subdir('cpython')

# Ruby
subdir('ruby')

# PHP
subdir('php')
