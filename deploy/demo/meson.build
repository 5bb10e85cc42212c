# Unoptimised, so that every function keeps its frame and its name.
foreach name : ['primes', 'sorting']
  executable(name, name + '.c', override_options: ['b_sanitize=none', 'optimization=0'])
endforeach
