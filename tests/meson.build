# A hundred programs link the product's libraries, which takes the default linker a minute.
quick_linker = ['-fuse-ld=gold']

if get_option('b_sanitize') != 'thread'
  subdir('fuzz')
endif
if not get_option('fuzz')
  subdir('unit')
  subdir('workloads')
endif
