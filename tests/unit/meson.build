test_support = declare_dependency(dependencies: [kerf_core, quick_linker, dependency('cmocka')],
  include_directories: include_directories('.'),
  link_with: static_library('support', 'support.c', dependencies: kerf_headers))

example_modules = files('sched/example/widget.c', 'sched/example/standby.c')

# These tests define some of the library's functions themselves, such as the clock or a write.
with_stand_ins = run_command('sh', '-c', 'cd "$0" && grep -rl -e virtual_control.h -e "^void kube_write" *',
                               meson.current_source_dir(), check: true).stdout().split()

# The folders are those of src. core/test_ledger.c becomes the program core-test_ledger.
foreach source : run_command('sh', '-c', 'cd "$0" && find * -name "test_*.c" | sort',
                             meson.current_source_dir(), check: true).stdout().split()
  modules = source.startswith('sched/example/') ? example_modules : []
  executable(source.split('.')[0].replace('/', '-'), source, modules, dependencies: test_support,
    link_args: source in with_stand_ins ? ['-Wl,--allow-multiple-definition'] : [])
endforeach

# For tests/e2e/test_dra_selectors.py.
if import('fs').is_dir('features/dra')
  executable('evaluate-selectors', 'features/dra/evaluate_selectors.c', dependencies: kerf_core)
endif
