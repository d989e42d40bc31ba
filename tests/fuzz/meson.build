foreach source : run_command('sh', '-c', 'cd "$0" && find */ -name "fuzz_*.c" | sort',
                             meson.current_source_dir(), check: true).stdout().split()
  executable(source.split('/')[-1].split('.')[0], source, dependencies: [kerf_core, quick_linker],
    include_directories: include_directories('.', '../unit'),
    c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
endforeach

executable('fuzz_limits', 'fuzz_limits.c', limiter_parsers, '../../sim/models.c',
  include_directories: nvidia_include, c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
