collector_sources += files('clock.c', 'estimate.c', 'placement.c')
