agent_sources += files(
  'memory.c',
  'runtime_file.c',
  'runtimes.c',
  'source_names.c',
)

subdir('jit')

# HotSpot

# V8

# CPython
subdir('cpython')

# Ruby

# PHP
