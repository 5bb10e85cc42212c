agent_sources += files(
  'adoption.c',
  'buffers.c',
  'capture.c',
  'cgroups.c',
  'command.c',
  'counter_group.c',
  'counter_open.c',
  'counters.c',
  'cpus.c',
  'drain.c',
  'duplicates.c',
  'event_names.c',
  'event_spec.c',
  'event_syntax.c',
  'generic_events.c',
  'handover.c',
  'hotplug.c',
  'idle_plan.c',
  'kernel_files.c',
  'kernel_support.c',
  'kernel_view.c',
  'merge.c',
  'open_error.c',
  'plan.c',
  'pmu.c',
  'pmu_trial.c',
  'process_tree.c',
  'processes.c',
  'procfs.c',
  'recorder.c',
  'ring.c',
  'ring_loss.c',
  'seam.c',
  'stack_trim.c',
  'stream.c',
  'target.c',
  'target_statement.c',
  'task_filter.c',
  'tracepoints.c',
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

agent_libraries += [
  dependency('libbpf', include_type: 'system'),
  cc.find_library('pfm'),
  dependency('libtracefs', include_type: 'system'),
]
