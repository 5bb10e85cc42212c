subdir('fuzz')
if not get_option('fuzz')
  subdir('unit')
  subdir('workloads')
endif
