collector_sources += files(
  'agents.c',
  'collector.c',
  'exposition.c',
  'scrape.c',
)
