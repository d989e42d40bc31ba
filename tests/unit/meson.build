test_support = declare_dependency(dependencies: [kerf_core, dependency('cmocka')],
  link_with: static_library('support', 'support.c', dependencies: kerf_headers))

foreach name : [
  'admit',
  'base',
  'fit',
  'kube',
  'ledger',
  'model',
  'net',
  'owner',
  'preempt',
  'review',
  'settings',
  'waste',
]
  executable('test_' + name, 'test_' + name + '.c', dependencies: test_support)
endforeach
