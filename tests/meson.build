if get_option('b_sanitize') != 'thread'
  subdir('fuzz')
endif
if not get_option('fuzz')
  subdir('unit')
  subdir('workloads')
endif
