foreach source : run_command('sh', '-c', 'cd "$0" && ls fuzz_*.c | grep -vx fuzz_limits.c',
                             meson.current_source_dir(), check: true).stdout().split()
  executable(source.split('.')[0], source, dependencies: kerf_core,
    c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
endforeach

executable('fuzz_limits', 'fuzz_limits.c', limiter_grant, '../../sim/models.c',
  include_directories: nvidia_include, c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
