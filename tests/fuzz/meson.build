foreach name : [
  'dump',
  'grpc',
  'json',
  'objects',
  'tables',
  'text',
  'usage',
  'yaml',
]
  executable('fuzz_' + name, 'fuzz_' + name + '.c', dependencies: kerf_core,
    c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
endforeach

executable('fuzz_limits', 'fuzz_limits.c', limiter_grant, '../../sim/models.c',
  include_directories: nvidia_include, c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
