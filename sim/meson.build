# Simulated NVIDIA hardware, behind the vendor's own libraries. See docs/simulator.md.

sim_machine = static_library('machine', 'instances.c', 'machine.c', 'models.c', 'mps.c',
  'timeline.c',
  include_directories: nvidia_include, gnu_symbol_visibility: 'hidden', pic: true)

# Like the real libraries, these call their own functions directly, never through a preloaded hook.
foreach name, sources : {
  'nvidia-ml': files('nvml.c', 'nvml_mig.c'),
  'cuda': files('cuda/context.c', 'cuda/core.c', 'cuda/graph.c', 'cuda/kernel.c', 'cuda/lookup.c',
                'cuda/memory.c', 'cuda/place.c', 'cuda/pool.c', 'cuda/stream.c'),
}
  shared_library(name, sources, soversion: '1', link_with: sim_machine,
    include_directories: nvidia_include, gnu_symbol_visibility: 'hidden',
    link_args: ['-Wl,-Bsymbolic', '-Wl,-z,nodelete'])
endforeach

executable('kerf-sim', 'kerf-sim.c', link_with: sim_machine, include_directories: nvidia_include)
executable('nvidia-cuda-mps-control', 'mps-control.c', link_with: sim_machine,
  include_directories: nvidia_include)
executable('gpu-probe', 'gpu-probe.c', 'client.c', include_directories: nvidia_include)
