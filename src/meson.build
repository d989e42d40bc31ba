protoc = find_program('protoc-c')
message_sources = []
message_headers = []
foreach folder, name : {'api/deviceplugin': 'deviceplugin', 'api/dra': 'dra', 'kube': 'metadata'}
  messages = custom_target(input: folder / name + '.proto',
    output: [name + '.pb-c.c', name + '.pb-c.h'],
    command: [protoc, '--proto_path', meson.current_source_dir() / folder,
              '--c_out', '@OUTDIR@', '@PLAINNAME@'])
  message_sources += messages[0]
  message_headers += messages[1]
endforeach

# The Makefile has this read again when a folder changes.
kerf_sources = files(run_command('sh', '-c', 'cd "$0" && find * -name "*.c" ! -path main.c | sort',
  meson.current_source_dir(), check: true).stdout().split())

page_files = files(run_command('sh', '-c', 'cd "$0" && find cmd/ui/page -type f ! -name ".*" | sort',
  meson.current_source_dir(), check: true).stdout().split())
page_source = custom_target(input: page_files, output: 'page_files.c', capture: true,
  command: [find_program('../scripts/embed'), '@INPUT@'])

kerf_libraries = [dependency('threads'), cc.find_library('m')]
foreach name : ['jansson', 'yajl', 'yaml-0.1', 'libevent_core', 'libevent_extra',
                'libevent_openssl', 'openssl', 'libcurl', 'libnghttp2', 'libprotobuf-c']
  kerf_libraries += dependency(name, include_type: 'system')
endforeach
# base/hash.c compiles xxHash in, so only its header is needed.
xxhash = dependency('libxxhash', version: '>=0.8', include_type: 'system')
kerf_libraries += xxhash.partial_dependency(compile_args: true)

kerf_headers = declare_dependency(sources: message_headers, dependencies: kerf_libraries,
  include_directories: include_directories('.', '../include'),
  compile_args: '-DKERF_VERSION="@0@"'.format(meson.project_version()))

# Everything but main(), for the program, the unit tests and the fuzz targets.
kerf_core = declare_dependency(dependencies: kerf_headers,
  link_with: static_library('kerf', kerf_sources, message_sources, page_source,
    dependencies: kerf_headers, c_args: sanitized ? ['-fsanitize=fuzzer-no-link'] : []))
