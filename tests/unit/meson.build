cmocka = dependency('cmocka')

# Each NAME is test_NAME.c, linked with the part that it tests.
unit_tests = {
  'backoff': agent_dep,
  'catalog': collector_dep,
  'clock': collector_dep,
  'files': shared_dep,
  'options': shared_dep,
  'spool': agent_dep,
  'units': shared_dep,
}

foreach name, part : unit_tests
  test(name, executable('test_' + name, 'test_' + name + '.c', dependencies: [part, cmocka]),
    timeout: 120)
endforeach
