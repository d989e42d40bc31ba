# clock.c and replica/seam.c take the place of the library's loop and HTTP, and of these functions.
wrapped = []
foreach name : ['clock_gettime', 'time', 'arc4random_uniform', 'arc4random_buf', 'RAND_bytes']
  wrapped += '-Wl,--wrap=' + name
endforeach

executable('storm',
  run_command('sh', '-c', 'cd "$0" && find * -name "*.c" | sort', meson.current_source_dir(),
              check: true).stdout().split(),
  dependencies: kerf_core, link_args: wrapped)
