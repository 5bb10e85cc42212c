agent_sources = []
bpf_programs = []
agent_libraries = [shared_dep]

subdir('cli')
subdir('record')
subdir('import')
subdir('orders')
subdir('waits')
subdir('probes')
subdir('capture')
subdir('events')
subdir('pipeline')
subdir('sleepers')
subdir('walk')
subdir('unwind')
subdir('runtimes')
subdir('probe_sites')
subdir('symbols')
subdir('kubernetes')
subdir('delivery')
subdir('host')
subdir('bpf')

agent_dep = declare_dependency(
  link_with: static_library('agent', agent_sources, c_args: oldest_glib,
    dependencies: agent_libraries),
  dependencies: agent_libraries)

agent_program = executable('perfleet-agent', 'main.c', c_args: oldest_glib,
  dependencies: agent_dep, install: true)
