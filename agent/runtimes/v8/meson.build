agent_sources += files(
  'builtins.c',
  'code_names.c',
  'function.c',
  'heap.c',
  'layout.c',
  'machine_code.c',
  'maglev.c',
  'positions.c',
  'script_list.c',
  'scripts.c',
  'translation.c',
  'v8.c',
)
runtime_programs += files('v8.bpf.c')
