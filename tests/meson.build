subdir('fuzz')
subdir('unit')
subdir('workloads')
