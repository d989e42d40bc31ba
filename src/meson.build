protoc = find_program('protoc-c')
deviceplugin = custom_target(input: 'agent/deviceplugin.proto',
  output: ['deviceplugin.pb-c.c', 'deviceplugin.pb-c.h'],
  command: [protoc, '--proto_path', meson.current_source_dir() / 'agent', '--c_out', '@OUTDIR@',
            '@PLAINNAME@'])

kerf_sources = files(
  'base/buf.c', 'base/error.c', 'base/file.c', 'base/flags.c', 'base/json.c', 'base/log.c',
  'base/metrics.c', 'base/quantity.c', 'base/text.c', 'base/util.c', 'base/yaml.c',
  'net/certificate.c', 'net/grpc_client.c', 'net/grpc_link.c', 'net/grpc_server.c',
  'net/http_client.c', 'net/http_server.c', 'net/loop.c', 'net/probes.c',
  'kube/client.c', 'kube/config.c', 'kube/event.c', 'kube/lease.c', 'kube/list.c', 'kube/queue.c',
  'kube/watch.c',
  'model/card.c', 'model/grant.c', 'model/host.c', 'model/memo.c', 'model/mix.c', 'model/rules.c',
  'model/spaces.c', 'model/ledger.c', 'model/offer.c', 'model/pod.c',
  'model/request.c', 'model/settings.c', 'model/settings_table.c', 'model/wishes.c',
  'plan/admit.c', 'plan/fit.c', 'plan/place.c', 'plan/preempt.c', 'plan/review.c',
  'plan/order.c', 'plan/topology.c', 'plan/waste.c',
  'simulate/csv.c', 'simulate/documents.c', 'simulate/dump.c', 'simulate/plot.c',
  'simulate/replay.c', 'simulate/report.c', 'simulate/tables.c', 'simulate/workload.c',
  'device/gpus.c', 'device/nvml.c',
  'control/bind.c', 'control/evict.c', 'control/filter.c',
  'control/control.c', 'control/extender.c', 'control/retry.c', 'control/serving_cert.c',
  'control/sync.c', 'control/webhook.c',
  'agent/agent.c', 'agent/cdi.c', 'agent/checkpoint.c', 'agent/edits.c', 'agent/inject.c',
  'agent/inventory.c', 'agent/links.c',
  'agent/lookup.c', 'agent/plugin.c', 'agent/residents.c', 'agent/sharing.c',
  'agent/store.c', 'agent/contention.c', 'agent/owner.c', 'agent/usage.c', 'agent/usage_file.c',
  'agent/usage_metrics.c',
  'cli/agent.c', 'cli/commands.c', 'cli/control.c', 'cli/scheduler_config.c', 'cli/settings.c',
  'cli/simulate.c',
)

kerf_libraries = [dependency('threads'), cc.find_library('m')]
foreach name : ['jansson', 'yajl', 'yaml-0.1', 'libevent_core', 'libevent_extra',
                'libevent_openssl', 'openssl', 'libcurl', 'libnghttp2', 'libprotobuf-c']
  kerf_libraries += dependency(name, include_type: 'system')
endforeach

kerf_headers = declare_dependency(sources: deviceplugin[1], dependencies: kerf_libraries,
  include_directories: include_directories('.', '../include'),
  compile_args: '-DKERF_VERSION="@0@"'.format(meson.project_version()))

# Everything but main(), for the program, the unit tests and the fuzz targets.
kerf_core = declare_dependency(dependencies: kerf_headers,
  link_with: static_library('kerf', kerf_sources, deviceplugin[0], dependencies: kerf_headers,
    c_args: sanitized ? ['-fsanitize=fuzzer-no-link'] : []))
