test_support = declare_dependency(dependencies: [kerf_core, dependency('cmocka')],
  link_with: static_library('support', 'support.c', dependencies: kerf_headers))

foreach source : run_command('sh', '-c', 'cd "$0" && ls test_*.c', meson.current_source_dir(),
                             check: true).stdout().split()
  executable(source.split('.')[0], source, dependencies: test_support,
    link_args: source == 'test_waiting.c' ? ['-Wl,--allow-multiple-definition'] : [])
endforeach
