# Unoptimised, so that no function is inlined.
executable('primes', 'primes.c', override_options: ['b_sanitize=none', 'optimization=0'])
