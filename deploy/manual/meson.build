programs = {
  'perfleet': client_program,
  'perfleet-agent': agent_program,
}
if get_option('collector')
  programs += {'perfleet-collector': collector_program}
endif

foreach name, program : programs
  install_data('completion.bash', rename: name,
    install_dir: get_option('datadir') / 'bash-completion/completions')

  # A page takes its options from the program, which a cross build may have no way to run.
  if meson.can_run_host_binaries()
    custom_target(name + '.1',
      input: name + '.1.in',
      output: name + '.1',
      command: [find_program('fill-page'), '@INPUT@', program],
      capture: true,
      install: true,
      install_dir: get_option('mandir') / 'man1')
  endif
endforeach
