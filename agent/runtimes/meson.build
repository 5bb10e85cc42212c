agent_sources += files(
  'attachment.c',
  'builds.c',
  'cold_part.c',
  'frame_cache.c',
  'interleave.c',
  'memory.c',
  'memory_reader.c',
  'runtime_file.c',
  'runtimes.c',
  'source_names.c',
)

runtime_programs = []
subdir('cpython')
subdir('hotspot')
subdir('jit')
subdir('php')
subdir('ruby')
subdir('v8')

# Each runs in the kernel, and in the agent for threads that are asleep.
bpf_programs += runtime_programs
agent_sources += runtime_programs
