agent_sources += files(
  'buffers.c',
  'counter_group.c',
  'counters.c',
  'drain.c',
  'duplicate_records.c',
  'hotplug.c',
  'merge.c',
  'ring.c',
  'ring_loss.c',
  'stack_trim.c',
  'target.c',
  'task_filter.c',
  'unsampled.c',
)

# BPF code is the same for every little-endian machine, so this machine's kernel headers serve.
clang = find_program('clang')
multiarch = run_command(clang, '-print-multiarch', check: true).stdout().strip()
task_filter_object = custom_target(input: 'task_filter.bpf.c', output: 'task_filter.bpf.o',
  depend_files: 'task_filter_abi.h',
  command: [clang, '-target', 'bpf', '-O2', '-g', '-Wall', '-Wextra', '-Wno-unused-parameter',
    get_option('werror') ? '-Werror' : [], '-idirafter', '/usr/include' / multiarch,
    '-fdebug-compilation-dir=.', '-c', '@INPUT@', '-o', '@OUTPUT@'])
agent_sources += custom_target(input: task_filter_object, output: 'task_filter.bpf.inc',
  command: [find_program('xxd'), '-i'], feed: true, capture: true)

agent_libraries += dependency('libbpf', include_type: 'system')
