project('perfleet', 'c',
  version: '0.1.0',
  meson_version: '>= 0.61',
  default_options: ['c_std=gnu11', 'warning_level=2', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
if host_machine.endian() != 'little'
  error('perfleet runs on little-endian machines (x86-64, arm64)')
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DPERFLEET_VERSION="@0@"'.format(meson.project_version()),
  '-Wshadow', '-Wmissing-prototypes', '-Wstrict-prototypes', '-Wvla', '-Wformat=2',
  '-Wno-format-nonliteral', '-Wno-unused-parameter', '-Wno-missing-field-initializers',
  '-fno-omit-frame-pointer',
  language: 'c')

# clang 14 takes a variable for unused when only its cleanup uses it.
if cc.get_id() == 'clang'
  add_project_arguments('-Wno-unused-variable', language: 'c')
endif

if get_option('fuzz')
  add_project_arguments('-fsanitize=fuzzer-no-link', language: 'c')
endif

root = include_directories('.')

subdir('shared')
subdir('agent')
if get_option('collector')
  subdir('collector')
endif
subdir('client')
subdir('deploy/manual')
if not get_option('fuzz') # which needs a sanitizer's runtime in every program
  subdir('deploy/archive')
  subdir('deploy/demo')
endif
if get_option('tests')
  assert(get_option('collector'), 'the tests need -Dcollector=true')
  subdir('tests')
endif
