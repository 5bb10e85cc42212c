# Unoptimised, so that no function is inlined.
executable('primes', 'primes.c', c_args: '-g',
  override_options: ['b_sanitize=none', 'optimization=0'])
