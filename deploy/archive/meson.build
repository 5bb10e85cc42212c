# It runs before any libc, so nothing in it may need one, or need relocating.
executable('launcher', 'launcher.c', pie: true,
  c_args: ['-ffreestanding', '-fno-stack-protector', '-U_FORTIFY_SOURCE'],
  link_args: ['-nostdlib', '-static-pie', '-Wl,--entry=launcher_entry,-z,noexecstack',
    '-Wno-unused-command-line-argument'],
  override_options: ['b_sanitize=none', 'b_coverage=false', 'b_lto=false', 'optimization=1'])
