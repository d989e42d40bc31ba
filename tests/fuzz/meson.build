foreach name : [
  'dump',
  'grpc',
  'json',
  'objects',
  'tables',
  'text',
  'yaml',
]
  executable('fuzz_' + name, 'fuzz_' + name + '.c', dependencies: kerf_core,
    c_args: '-fsanitize=fuzzer', link_args: '-fsanitize=fuzzer')
endforeach
