project('kerf', 'c', version: files('VERSION'), license: 'Apache-2.0', meson_version: '>=1.0',
  default_options: ['c_std=gnu17', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized',
                    'b_pie=true'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-fstack-protector-strong', '-Wshadow', '-Wformat=2',
  '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wvla', '-Wundef', '-Wwrite-strings',
  '-Wpointer-arith', language: 'c')
add_project_link_arguments('-Wl,-z,relro,-z,now', language: 'c')

# The sanitized build (clang) also holds the unit tests and the fuzz targets.
sanitized = get_option('b_sanitize') != 'none'
if sanitized
  add_project_arguments('-fno-sanitize-recover=all', language: 'c')
endif

nvidia_include = include_directories('include')
subdir('limiter')
shared_library('kerf-limit', limiter_sources, include_directories: nvidia_include,
  gnu_symbol_visibility: 'hidden', c_args: limiter_args, link_args: limiter_link_args)
# It runs on the node, whose C library is not the image's. Sanitizers cannot be linked statically.
executable('kerf-cdi-hook', 'hook/main.c', pie: sanitized, link_args: sanitized ? [] : ['-static'],
  dependencies: dependency('jansson', static: not sanitized, include_type: 'system'))
subdir('sim')

subdir('src')
executable('kerf', 'src/main.c', dependencies: kerf_core)
if import('fs').is_dir('src/features/partition')
  executable('bench-plan', 'bench/plan.c', dependencies: kerf_core)
endif
if import('fs').is_dir('src/features/defrag')
  executable('bench-defrag', 'bench/defrag.c', dependencies: kerf_core)
endif

subdir('tests/storm')
if sanitized
  # Each of about 150 programs links the whole library, which takes GNU ld most of the build's time.
  quick_linker = declare_dependency(link_args: cc.get_supported_link_arguments('-fuse-ld=lld'))
  subdir('tests/unit')
  subdir('tests/fuzz')
endif
