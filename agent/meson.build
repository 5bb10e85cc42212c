agent_sources = []
agent_libraries = [shared_dep]

subdir('capture')
subdir('cli')
subdir('delivery')
subdir('import')
subdir('pipeline')
subdir('symbols')
subdir('unwind')

agent_dep = declare_dependency(
  link_with: static_library('agent', agent_sources, dependencies: agent_libraries),
  dependencies: agent_libraries)

agent_program = executable('perfleet-agent', 'main.c', dependencies: agent_dep, install: true)
