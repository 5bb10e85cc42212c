# Programs whose profile is known. Sanitizers would add frames and system calls of their own.
workload_options = ['b_sanitize=none', 'b_coverage=false', 'optimization=2']
workload_args = ['-g', '-fno-optimize-sibling-calls']
workload_args += cc.get_supported_arguments('-mno-omit-leaf-frame-pointer')

workloads = [
  'forbid_perf',
  'call_tree',
  'churn',
  'crowd',
  'filtered_calls',
  'forked_calls',
  'jit',
  'late',
  'short_tasks',
  'mappings',
  'sleeper',
  'slow_shop',
  'split',
  'switches',
  'stall',
  'stuck',
  'syscalls',
  'thread_exec',
  'throwaway',
  'wait_kinds',
]

foreach name : workloads
  executable(name, name + '.c', c_args: workload_args, link_args: '-Wl,--build-id',
    dependencies: dependency('threads'), override_options: workload_options)
endforeach

shared_module('fake_pmu', 'fake_pmu.c', name_prefix: '', override_options: workload_options)
shared_module('faults', 'faults.c', name_prefix: '', override_options: workload_options)

executable('scenes', 'scenes.c',
  c_args: ['-g', '-fno-optimize-sibling-calls', '-fomit-frame-pointer'],
  link_args: '-Wl,--build-id', dependencies: dependency('threads'),
  override_options: workload_options)

foreach name, flag : {'probed': '-fomit-frame-pointer', 'probed_fp': '-fno-omit-frame-pointer'}
  executable(name, 'probed.c', c_args: [workload_args, flag], link_args: '-Wl,--build-id',
    dependencies: dependency('threads'), override_options: workload_options)
endforeach
