protoc = find_program('protoc-c')
deviceplugin = custom_target(input: 'api/deviceplugin/deviceplugin.proto',
  output: ['deviceplugin.pb-c.c', 'deviceplugin.pb-c.h'],
  command: [protoc, '--proto_path', meson.current_source_dir() / 'api/deviceplugin',
            '--c_out', '@OUTDIR@', '@PLAINNAME@'])

metadata = custom_target(input: 'kube/metadata.proto',
  output: ['metadata.pb-c.c', 'metadata.pb-c.h'],
  command: [protoc, '--proto_path', meson.current_source_dir() / 'kube',
            '--c_out', '@OUTDIR@', '@PLAINNAME@'])

# The Makefile has this read again when a folder changes.
kerf_sources = files(run_command('sh', '-c', 'cd "$0" && find * -name "*.c" ! -path main.c | sort',
  meson.current_source_dir(), check: true).stdout().split())

kerf_libraries = [dependency('threads'), cc.find_library('m')]
foreach name : ['jansson', 'yajl', 'yaml-0.1', 'libevent_core', 'libevent_extra',
                'libevent_openssl', 'openssl', 'libcurl', 'libnghttp2', 'libprotobuf-c']
  kerf_libraries += dependency(name, include_type: 'system')
endforeach
# base/hash.c compiles xxHash in, so only its header is needed.
xxhash = dependency('libxxhash', version: '>=0.8', include_type: 'system')
kerf_libraries += xxhash.partial_dependency(compile_args: true)

kerf_headers = declare_dependency(sources: [deviceplugin[1], metadata[1]], dependencies: kerf_libraries,
  include_directories: include_directories('.', '../include'),
  compile_args: '-DKERF_VERSION="@0@"'.format(meson.project_version()))

# Everything but main(), for the program, the unit tests and the fuzz targets.
kerf_core = declare_dependency(dependencies: kerf_headers,
  link_with: static_library('kerf', kerf_sources, deviceplugin[0], metadata[0], dependencies: kerf_headers,
    c_args: sanitized ? ['-fsanitize=fuzzer-no-link'] : []))
