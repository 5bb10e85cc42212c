agent_sources += files(
  'memory.c',
  'runtime_file.c',
  'runtimes.c',
)

subdir('jit')

# HotSpot

# V8

# CPython

# Ruby

# PHP
