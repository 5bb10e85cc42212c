collector_sources += files('clock.c', 'estimate.c', 'neighbours.c', 'placement.c', 'placing.c')
